import random

import pytest

from darknetpy.errors import DarknetError
from darknetpy.formats.datafile import read_data_file
from darknetpy.formats.names import read_names, write_names


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "file").write_bytes(text.encode())
        return tmp_path / "file"

    return save


def test_settings_survive_any_spacing_case_and_comments(saved):
    rng = random.Random(0)
    settings = {"classes": "3", "train": "C:\\My Drive\\#1\\a=b.txt", "valid": "v.txt", "backup": "b/"}
    for _ in range(100):
        lines = ["# note", "; note", "", "test ="]
        for key, value in settings.items():
            key, pad = rng.choice([key, key.upper()]), rng.choice(["", " ", "\t "])
            lines.append(f"{pad}{key}{pad}{rng.choice('=:')}{pad}{value}{rng.choice([pad, ' # why'])}")
        rng.shuffle(lines)
        data = read_data_file(saved(rng.choice(["", "\ufeff"]) + rng.choice(["\n", "\r\n"]).join(lines)))
        assert data.classes == 3
        assert {key: entry.text for key, entry in data.paths.items()} == {"train": settings["train"], "valid": "v.txt"}
        assert "v.txt" in lines[data.paths["valid"].line - 1]


def test_unknown_and_repeated_keys_get_warnings(saved, caplog):
    assert read_data_file(saved("train = a\ntrain = b\nvaild = c")).paths == {"train": ("a", 1)}
    assert "file:2: train (line 1): this key is given twice" in caplog.text
    assert "file:3: 'vaild': this key is unknown and is ignored; did you mean valid?" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n[net]", "file:2: expected `key = value`"),
        ("classes = two", "file:1: classes must be a whole number"),
        ("classes = 0", "whole number"),
        ("#" * (2 << 20), "1 MB at most"),
    ],
    ids=["cfg", "word", "zero", "large"],
)
def test_bad_data_files(saved, text, message):
    with pytest.raises(DarknetError, match=message):
        read_data_file(saved(text))


def test_a_blank_line_among_names_is_pointed_out(saved, caplog):
    assert read_names(saved("a\n\n \n")) == ("a",)
    assert not caplog.text
    assert read_names(saved("a\n\nb")) == ("a", "b")
    assert "file:2: skipped 1 blank line" in caplog.text


@pytest.mark.parametrize(("text", "message"), [(" \n", "no class names"), ("\n<!DOCTYPE html>", "HTML page")])
def test_bad_names_files(saved, text, message):
    with pytest.raises(DarknetError, match=message):
        read_names(saved(text))


def test_written_names_keep_their_places(tmp_path):
    write_names(tmp_path / "x.names", ["猫", "two\nlines", "# 3"])
    assert read_names(tmp_path / "x.names") == ("猫", "two lines", "# 3")
