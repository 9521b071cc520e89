import pytest

from darknetpy.zoo import imports


@pytest.fixture(autouse=True)
def empty_cache_of_imports(tmp_path, monkeypatch):
    monkeypatch.setattr(imports, "cache_folder", lambda: tmp_path / "cache")
