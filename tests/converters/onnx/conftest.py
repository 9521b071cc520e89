import pytest

from tests.converters.onnx.cases import TREE


@pytest.fixture
def tree(tmp_path, monkeypatch):
    (tmp_path / "tree").write_text("".join(f"n{node} {parent}\n" for node, parent in enumerate(TREE)))
    monkeypatch.chdir(tmp_path)
