"""Which files a second scan examines again."""

import os

import pytest
from PIL import Image

from darknetpy.data import cache, scan
from darknetpy.data.datasets.duplicates import content_digests
from darknetpy.data.datasets.sample import Sample
from darknetpy.data.images import ImageReader


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "cache_folder", lambda: tmp_path / "cache")
    monkeypatch.setattr(scan, "MIN_REMEMBERED", 2)
    monkeypatch.setattr(scan, "SETTLED_SECONDS", -60)
    paths = [tmp_path / f"{number}.png" for number in range(40)]
    for number, path in enumerate(paths):
        Image.new("RGB", (8, 8), (number, 0, 0)).save(path)
    return paths


def examined(paths, question="size"):
    """The files that a scan opens. Its answers must be right either way."""
    opened = []

    def size(path):
        opened.append(path)
        return len(path.read_bytes()).to_bytes(4, "little")

    assert scan.scan(question, paths, size, 4, threads=3) == [p.stat().st_size.to_bytes(4, "little") for p in paths]
    return set(opened)


def test_only_new_and_changed_files_are_examined_again(files):
    assert examined(files[:-1]) == set(files[:-1])
    files[3].write_bytes(b"shorter")
    os.utime(files[5], (1e9, 1e9))
    assert examined(files) == {files[3], files[5], files[-1]}
    assert not examined(files[::-2]) and not examined(files)
    assert examined(files, "another question") == set(files)


def test_a_file_that_was_just_written_is_not_trusted(files, monkeypatch):
    monkeypatch.setattr(scan, "SETTLED_SECONDS", 3600)
    assert examined(files) == examined(files) == set(files)


def test_a_damaged_or_unwritable_cache_only_costs_time(files, tmp_path, monkeypatch):
    monkeypatch.setattr("darknetpy.formats.atomic.SECONDS_TO_WAIT", 0)
    examined(files)
    (table,) = (tmp_path / "cache/scans").iterdir()
    table.write_bytes(table.read_bytes()[:-1] + b"\xff")
    assert examined(files) == set(files)
    table.unlink()
    table.mkdir()
    assert examined(files) == set(files)


def test_remembered_digests_are_those_of_the_files(files, monkeypatch):
    samples = [Sample(path) for path in (*files, files[0].with_name("missing.png"))]
    first, second = content_digests(samples), content_digests(samples)
    monkeypatch.setattr(scan, "MIN_REMEMBERED", 1000)
    assert first == second == content_digests(samples) and len(set(first)) == 41


def test_a_second_run_decodes_only_the_broken_image_and_caches_the_rest_as_they_are_used(files, caplog):
    files[7].write_bytes(b"")
    samples = [Sample(path) for path in files]
    first, second = (cache.ImageCache(samples, ImageReader(), 1 << 20, threads=2) for _ in range(2))
    assert first.samples == second.samples == samples[:7] + samples[8:]
    assert caplog.text.count("7.png") == 2
    assert first.has_all and not second.has_all
    assert [second[sample].pixels[0, 0, 0] for sample in second.samples] == [*range(7), *range(8, 40)]
    assert second.has_all
