import csv
import gzip
import struct

import numpy as np
import pytest

import darknetpy
from darknetpy import DarknetError
from darknetpy.data.datasets.dataset import open_dataset
from darknetpy.data.datasets.holdout import with_validation_split
from darknetpy.data.datasets.split_record import SplitRecord
from darknetpy.data.loader import Loader
from darknetpy.data.transforms.config import AugmentationConfig
from darknetpy.formats.idx import read_idx


def idx_bytes(array):
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.astype("u1").tobytes()


def bars(count):
    """Class n is a bright bar in row 8 n."""
    labels = np.arange(count) % 3
    images = np.random.default_rng(count).integers(0, 60, (count, 28, 28))
    images[np.arange(count), 8 * labels + 4] = 255
    return images, labels


def write_set(folder, pattern="{}-{}-idx{}-ubyte", pack=bytes, splits=(("train", 48), ("t10k", 12))):
    for split, count in splits:
        for kind, array in zip(("images", "labels"), bars(count), strict=True):
            (folder / pattern.format(split, kind, array.ndim)).write_bytes(pack(idx_bytes(array)))
    return folder


@pytest.mark.parametrize(
    ("pattern", "pack"),
    [
        ("{}-{}-idx{}-ubyte", bytes),
        ("{}-{}.idx{}-ubyte", bytes),
        ("{}-{}-idx{}-ubyte.gz", gzip.compress),
        ("{}-{}-idx{}-ubyte.gz", bytes),
        ("EMNIST-digits-{}-{}-IDX{}-ubyte.GZ", gzip.compress),
    ],
)
def test_names_and_packing(tmp_path, pattern, pack):
    data = open_dataset(write_set(tmp_path, pattern, pack), classification=True)
    assert data.names == ("0", "1", "2")
    for split, count in (("train", 48), ("test", 12)):
        images, labels = bars(count)
        np.testing.assert_array_equal([sample.pixels[..., 0] for sample in data.split(split)], images)
        assert [sample.label for sample in data.split(split)] == labels.tolist()
    assert len(data.split("all")) == 60


def test_names_file_and_held_out_images(tmp_path):
    (write_set(tmp_path, splits=[("train", 30)]) / "bars.names").write_text("top\nmiddle\nlow\n")
    data = with_validation_split(open_dataset(tmp_path, classification=True))
    assert (data.names, len(data.split("train")), len(data.split("valid"))) == (("top", "middle", "low"), 24, 6)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no file of labels"),
        (b"", "not an IDX file"),
        (b"<html>", "HTML page, not an IDX file"),
        (idx_bytes(np.zeros(47)), "48 images, but .* 47 labels"),
        (idx_bytes(np.zeros(48))[:-1], "promises 48 bytes, and 47 follow"),
        (idx_bytes(np.zeros(48)) + b"x", "and more follow"),
        (gzip.compress(idx_bytes(np.zeros(48)), mtime=0)[:-9], "cut off"),
        (b"\0\0\x08\x01\xff\xff\xff\xff", "at most"),
    ],
)
def test_bad_labels(tmp_path, content, message):
    labels = write_set(tmp_path) / "train-labels-idx1-ubyte"
    labels.unlink() if content is None else labels.write_bytes(content)
    with pytest.raises(DarknetError, match=message):
        open_dataset(tmp_path, classification=True)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_any_damage_is_read_or_named(tmp_path, pack):
    rng, path, refused = np.random.default_rng(0), tmp_path / "file", 0
    for _ in range(300):
        array = rng.integers(0, 256, rng.integers(1, 4, 3))
        content = bytearray(pack(idx_bytes(array)))
        path.write_bytes(content)
        np.testing.assert_array_equal(read_idx(path, (3,)), array)
        content[rng.integers(len(content))] = rng.integers(256)
        path.write_bytes(content[: rng.integers(2 * len(content))])
        try:
            assert read_idx(path, (3,)).shape == array.shape
        except DarknetError as error:
            refused += str(error).startswith(str(path))
    assert refused > 150


def test_the_test_images_never_choose_weights_and_are_scored_by_default(tmp_path):
    run = darknetpy.train("lenet5", write_set(tmp_path), max_batches=1, out=tmp_path / "run")
    record, data = SplitRecord.read(run.path / "splits.npz"), open_dataset(tmp_path, classification=True)
    assert len(record.among(data.split("train"), "valid")) == len(record.valid) == 9
    assert not record.among(data.split("test"), "valid")
    assert darknetpy.evaluate(darknetpy.load(run), tmp_path).images == 12


def test_a_detector_is_refused(tmp_path):
    with pytest.raises(DarknetError, match="hold no boxes"):
        open_dataset(write_set(tmp_path))


@pytest.mark.parametrize("shuffle", [False, True])
def test_images_that_need_no_augmenting_come_as_from_the_augmenter(tmp_path, shuffle):
    samples, batches = open_dataset(write_set(tmp_path), classification=True).split("train"), []
    for settings in (AugmentationConfig(), AugmentationConfig(hue=0.1)):  # hue changes no grey image
        with Loader(samples, settings, shape=(1, 28, 28), batch=9, classes=3, seed=1, start=44, shuffle=shuffle) as it:
            batches.append(next(it))
    np.testing.assert_allclose(batches[0].x, batches[1].x, atol=1e-6)
    assert batches[0].targets == batches[1].targets
    assert (batches[0].targets == [2, 0, 1] * 3) != shuffle


def test_lenet_learns_and_is_validated_after_each_epoch(tmp_path):
    run = darknetpy.train("lenet5", write_set(tmp_path), epochs=5, overrides={"net.batch": 16}, out=tmp_path / "run")
    with (run.path / "metrics.csv").open() as file:
        assert [int(row["update"]) for row in csv.DictReader(file) if row["top1"]] == [3, 5, 8, 10, 13]
    assert darknetpy.evaluate(darknetpy.load(run), tmp_path, "test").top1 == 1
