import numpy as np
import pytest

from darknetpy import DarknetError
from darknetpy.formats.cfg import MAX_SECTIONS, parse_cfg, read_cfg

TEXT = """# about
[net]
width = 8  # pixels
; height=4
batch=1
batch=2

# the first layer
[ Convolutional ] # 0
\tfilters=3
size=
"""


def outline(cfg):
    return [(section.name, [(entry.key, entry.value) for entry in section.entries()]) for section in cfg.sections]


def test_values_and_their_lines():
    net, layer = parse_cfg(TEXT, "a.cfg").sections
    assert (net.get("width"), net.get("height"), net.get("batch"), net.line_of("batch")) == ("8", None, "1", 5)
    assert (layer.name, layer.get("filters"), layer.get("size")) == ("convolutional", "3", None)
    assert layer.line_of("size") == layer.line == 9


def test_edits_keep_the_rest_and_leave_the_original_alone():
    cfg = parse_cfg(TEXT, "a.cfg")
    edited = cfg.copy()
    edited.sections[0].set("batch", "16")
    edited.sections[0].set("hue", ".1")
    edited.sections[1].remove("size")
    assert edited.text() == TEXT.replace("batch=1\nbatch=2\n", "batch=16\nhue=.1\n").replace("size=\n", "")
    assert (edited.sections[0].line_of("batch"), cfg.text()) == (5, TEXT)


@pytest.mark.parametrize(("key", "value"), [("a", "1\n[yolo]"), ("a", "1 # b"), ("[a]", "1"), ("a=b", "1"), ("", "1")])
def test_an_edit_cannot_become_other_lines(key, value):
    with pytest.raises(DarknetError, match="cannot be a line"):
        parse_cfg(TEXT, "a.cfg").sections[0].set(key, value)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", " \t\n", "\n\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_files_as_editors_save_them(ending, encoding, tmp_path):
    (tmp_path / "a.cfg").write_bytes(TEXT.replace("\n", ending).rstrip().encode(encoding))
    assert outline(read_cfg(tmp_path / "a.cfg")) == outline(parse_cfg(TEXT, "a.cfg"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n\n<!DOCTYPE html>\n<html>", "HTML page, not a cfg file; download the raw file"),
        (b"# nothing\n", "is empty"),
        (b"classes=3\n[net]", r"a\.cfg:1: 'classes=3' is outside any section"),
        (b"\n[conv]\n", r"a\.cfg:2: the first section is \[conv\]"),
        (b"[net]\n[conv\n", r"a\.cfg:2: .* is not a section header"),
        (b"[net]\n\x1b[2Ja=1\n", r"a\.cfg:2: '\\x1b.* unprintable"),
        ("[net]".encode("utf-16"), "not UTF-8"),
        (b"[net]\n" + b"[max]\n" * MAX_SECTIONS, f"{MAX_SECTIONS} sections at most"),
        (b"#" * 2**21, "1 MB at most"),
    ],
    ids=lambda value: value[:12],
)
def test_what_is_no_cfg(content, message, tmp_path):
    (tmp_path / "a.cfg").write_bytes(content)
    with pytest.raises(DarknetError, match=message):
        read_cfg(tmp_path / "a.cfg")


def test_any_text_round_trips_or_is_refused():
    rng, accepted = np.random.default_rng(0), 0
    pieces = ["[max]", "\n", "\n", "\n", "a", "=", "1", ",", " ", "\t", "#", ";", "[", "]", "é", "\u00a0", "\x00"]
    for _ in range(500):
        text = "[net]\n" + "".join(pieces[i] for i in rng.integers(len(pieces), size=12)) + "\n"
        try:
            cfg = parse_cfg(text, "a.cfg")
        except DarknetError as error:
            assert str(error).startswith("a.cfg:") and str(error).isprintable()
        else:
            accepted += 1
            assert cfg.text() == text
    assert 100 < accepted < 500
