"""Which files a second scan examines again."""

import hashlib
import os

import pytest
from PIL import Image

from darknetpy.data import cache, probe, scan
from darknetpy.data.datasets.sample import Sample, readable_samples
from darknetpy.data.images import ImageReader
from darknetpy.data.probe import ImageFacts
from darknetpy.errors import DarknetError


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "cache_folder", lambda: tmp_path / "cache")
    monkeypatch.setattr(scan, "MIN_REMEMBERED", 2)
    monkeypatch.setattr(scan, "SETTLED_SECONDS", -60)
    monkeypatch.setattr(scan, "_MIN_THREADED_BYTES", 0)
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

    assert scan.scan(question, paths, size) == [p.stat().st_size.to_bytes(4, "little") for p in paths]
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


def probed(paths):
    (facts := ImageFacts()).probe(paths)
    return [Sample(path, facts=facts[path]) for path in paths]


def test_a_second_probe_gives_the_same_facts_and_reads_only_the_broken_images(files, monkeypatch):
    files[7].write_bytes(b"")
    first, read, facts_of = probed(files), [], probe._facts_of
    monkeypatch.setattr(probe, "_facts_of", lambda content: read.append(content) or facts_of(content))
    assert [each.facts[:-1] for each in probed(files)] == [each.facts[:-1] for each in first] and read == [b""]
    assert [each.digest for each in first] == [hashlib.sha256(file.read_bytes()).digest() for file in files]


def test_undecodable_images_are_left_out_with_one_warning(files, caplog):
    files[0].write_bytes(b"")
    files[1].write_bytes(files[1].read_bytes()[:50])
    samples = probed(files)
    assert readable_samples(samples) == samples[2:]
    (warning,) = caplog.messages
    assert warning.startswith("2 image(s)") and "0.png" in warning and "1.png" in warning
    with pytest.raises(DarknetError, match="none of the 2 images can be decoded"):
        readable_samples(samples[:2])


def test_images_enter_the_cache_as_they_are_used(files):
    images = cache.ImageCache(samples := probed(files), ImageReader(), 1 << 20)
    assert not images.has_all
    assert [images[sample].pixels[0, 0, 0] for sample in samples] == list(range(40)) and images.has_all
