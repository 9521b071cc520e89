import threading
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from PIL import Image

from darknetpy.data.cache import ImageCache
from darknetpy.data.datasets.sample import Sample
from darknetpy.data.images import ImageReader
from darknetpy.data.loader import Loader, LoaderResources
from darknetpy.data.transforms.config import AugmentationConfig
from darknetpy.data.transforms.multiscale import scaled_size, square_classifier_size, square_detector_size
from darknetpy.errors import DarknetError
from tests.data.files import png, write

SHAPE = (3, 48, 64)
EVERYTHING = AugmentationConfig(
    flip=True, hue=0.1, saturation=0.75, exposure=1.5, jitter=0.3, resize=1.5, mosaic=True, blur=5, gaussian_noise=9
)


@pytest.fixture
def marked(tmp_path):
    """Black images of different shapes, each with one small rectangle in the channel of its class."""
    samples = []
    for channel, (height, width) in enumerate([(80, 120), (120, 60), (60, 60)]):
        pixels = np.zeros((height, width, 3), np.uint8)
        pixels[height // 10 : height * 4 // 10, width * 5 // 10 : width * 9 // 10, channel] = 255
        Image.fromarray(pixels).save(tmp_path / f"{channel}.png")
        samples.append(Sample(tmp_path / f"{channel}.png", np.array([[channel, 0.7, 0.25, 0.4, 0.3]], np.float32)))
    return samples


@pytest.fixture
def plain(tmp_path):
    """A red, a green and a blue image for a classifier."""
    write(tmp_path, {f"{label}.png": png(tuple(255 * (c == label) for c in range(3))) for label in range(3)})
    return [Sample(tmp_path / f"{label}.png", label=label) for label in range(3)]


def draw(samples, settings, count, *, shape=SHAPE, batch=4, seed=0, **options):
    with Loader(samples, settings, shape=shape, batch=batch, classes=3, seed=seed, **options) as loader:
        return list(islice(((i.copy(), t) for x, truths in loader for i, t in zip(x, truths, strict=True)), count))


@pytest.mark.parametrize("resources", [LoaderResources(0, 3), LoaderResources(1 << 20, 9, shares_cores=False)])
def test_threads_and_the_cache_do_not_change_the_batches(marked, resources):
    expected, found = draw(marked, EVERYTHING, 40), draw(marked, EVERYTHING, 40, resources=resources)
    for (x, boxes), (other_x, other_boxes) in zip(expected, found, strict=True):
        np.testing.assert_array_equal(x, other_x)
        np.testing.assert_array_equal(boxes, other_boxes)


def boxes_of(drawn):
    return np.concatenate([boxes for _, boxes in drawn])


def covered(boxes, margin):
    """Which pixels of each channel lie in a box of that class, grown by `margin`."""
    mask = np.zeros(SHAPE, bool)
    rows, columns = np.mgrid[: SHAPE[1], : SHAPE[2]] + 0.5
    for channel, x, y, w, h in boxes * (1, 64, 48, 64, 48):
        mask[int(channel)] |= (abs(columns - x) < w / 2 + margin) & (abs(rows - y) < h / 2 + margin)
    return mask


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"jitter": 0.3},
        {"jitter": 0.9, "resize": 3},
        {"jitter": 0.2, "resize": 1.5, "letter_box": True},
        {"jitter": 0.3, "whole_image": True},
        {"jitter": 0.3, "resize": 1.5, "mosaic": True},
        {"mosaic": True, "letter_box": True},
        {"jitter": 0.2, "mixup": True},
    ],
    ids=str,
)
def test_boxes_stay_on_their_objects(marked, options):
    drawn = draw(marked, AugmentationConfig(flip=True, **options), 80)
    for image, boxes in drawn:
        lit = image - image.min(axis=0) > 0.3 if not options.get("mixup") else image > 0.3
        assert lit[covered(boxes, -1)].all()
        stray = lit & ~covered(boxes, 1)
        assert not (stray[:, 2:, 2:] & stray[:, :-2, :-2] & stray[:, 1:-1, 1:-1]).any()  # slivers have no box
        assert boxes.dtype == np.float32 and (boxes[:, 3:] * (64, 48) > 0.999).all()
        assert (abs(boxes[:, 1:3] - 0.5) + boxes[:, 3:] / 2 < 0.5001).all()
    assert len(boxes_of(drawn)) > 40
    assert (max(len(boxes) for _, boxes in drawn) > 1) == ("mosaic" in options or "mixup" in options)


def test_flip_mirrors_about_half(marked):
    counts = Counter(boxes_of(draw(marked, AugmentationConfig(flip=True), 200))[:, 1].astype(float).round(4))
    assert counts.keys() == {0.3, 0.7} and 75 < counts[0.3] < 125


@pytest.mark.parametrize(
    ("options", "narrowest", "widest"),
    [({"jitter": 0.1}, 1 / 1.2, 1 / 0.8), ({"resize": 1.1}, 1 / 1.1, 1.1), ({"resize": 0.5}, 0.5, 1)],
)
def test_objects_are_scaled_over_the_whole_range(marked, options, narrowest, widest):
    scales = boxes_of(draw(marked, AugmentationConfig(**options), 400))[:, 3] / 0.4
    assert narrowest <= scales.min() < narrowest * 1.06 and widest / 1.06 < scales.max() <= widest


def test_letter_box_keeps_the_aspect_and_pads_with_the_mean(marked):
    ((image, boxes),) = draw(marked[2:], AugmentationConfig(letter_box=True), 1)
    np.testing.assert_allclose(boxes, [[2, 0.65, 0.25, 0.3, 0.3]], atol=1e-6)
    np.testing.assert_allclose(image[:, 20, 0], [0, 0, 0.12], atol=1e-6)


def test_whole_image_cuts_nothing_off_and_pads_with_grey(marked):
    for image, boxes in draw(marked[1:2], AugmentationConfig(whole_image=True), 10):
        np.testing.assert_allclose(boxes[0, 3:], [0.4 * 24 / 64, 0.3], atol=1e-6)
        assert (image == 0.5).all(axis=(0, 1)).sum() == 40


def test_max_boxes_keeps_a_random_choice(marked):
    crowded = Sample(marked[0].image, np.concatenate([sample.boxes for sample in marked]))
    drawn = draw([crowded], AugmentationConfig(max_boxes=2), 30)
    assert {tuple(sorted(boxes[:, 0])) for _, boxes in drawn} == {(0, 1), (0, 2), (1, 2)}


@pytest.mark.parametrize("limit", [0.75, 4 / 3])
def test_a_colour_limit_below_one_means_its_reciprocal(tmp_path, limit):
    sample = Sample(write(tmp_path, {"a.png": png((102, 51, 51))}) / "a.png")
    drawn = draw([sample], AugmentationConfig(saturation=limit, exposure=limit), 200, shape=(3, 2, 2))
    red, green = np.array([image[:2, 0, 0] for image, _ in drawn]).T
    for factors in (red / 0.4, (1 - green / red) / 0.5):
        assert 0.75 <= factors.min() < 0.77 and 1.3 < factors.max() <= 4 / 3


def test_one_channel_is_grey_and_ignores_hue_and_saturation(plain):
    for image, _ in draw(plain[:1], AugmentationConfig(hue=0.5, saturation=2), 5, shape=(1, 4, 4)):
        np.testing.assert_allclose(image, 76 / 255, atol=1e-6)


def test_blur_of_one_spares_the_boxes(marked):
    ((sharp, boxes),) = draw(marked[:1], AugmentationConfig(), 1)
    images = [image for image, _ in draw(marked[:1], AugmentationConfig(blur=1), 60)]
    inside = covered(boxes, -0.5)
    assert all(np.array_equal(image[inside], sharp[inside]) for image in images)
    assert 30 < sum(not np.array_equal(image, sharp) for image in images) < 50


def test_noise_is_in_8_bit_levels_on_half_of_the_images(tmp_path):
    sample = Sample(write(tmp_path, {"a.png": png((128, 128, 128))}) / "a.png")
    counts = Counter(
        round(float(image.std()) * 255) for image, _ in draw([sample], AugmentationConfig(gaussian_noise=8), 60)
    )
    assert counts.keys() == {0, 8} and 20 < counts[8] < 40


@pytest.mark.parametrize("mix", ["mixup", "cutmix", "mosaic"])
def test_mixed_targets_are_the_shares_of_the_picture(plain, mix):
    drawn = draw(plain, AugmentationConfig(**{mix: True}), 40)
    for image, target in drawn:
        np.testing.assert_allclose(target, image.mean(axis=(1, 2)), atol=1e-4)
    assert 8 < sum(target.max() < 0.99 for _, target in drawn) < 28


def test_label_smoothing(plain):
    ((_, target),) = draw(plain[1:2], AugmentationConfig(label_smooth_eps=0.1), 1)
    np.testing.assert_allclose(target, [0.05, 0.9, 0.05], atol=1e-6)


def test_classifier_crops(tmp_path):
    ramps = np.dstack([*np.mgrid[:40, :60][::-1] * 4, np.full((40, 60), 255)]).astype(np.uint8)
    Image.fromarray(ramps).save(tmp_path / "a.png")

    def steps(**options):
        """How far in the image, across and down, a step to the right and a step down in the crop go."""
        drawn = draw([Sample(tmp_path / "a.png", label=0)], AugmentationConfig(**options), 200, shape=(3, 32, 32))
        assert "angle" in options or all(image[2].min() == 1 for image, _ in drawn)
        return np.array([[i[:2, 16, 17] - i[:2, 16, 16], i[:2, 17, 16] - i[:2, 16, 16]] for i, _ in drawn]) * 255 / 4

    def extremes(values):
        return values.min(), values.max()

    np.testing.assert_allclose(extremes(40 / steps(min_crop=40, max_crop=50)[:, 1, 1]), (40, 50), atol=0.01)
    turned, stretched = steps(angle=30), steps(aspect=0.75)
    np.testing.assert_allclose(extremes(np.degrees(np.arctan2(turned[:, 0, 1], turned[:, 0, 0]))), (-30, 30), atol=2)
    np.testing.assert_allclose(extremes(stretched[:, 0, 0] / stretched[:, 1, 1]), (0.75, 4 / 3), atol=0.03)
    np.testing.assert_allclose(extremes(steps(flip=True)[:, 0, 0]), (-1.25, 1.25), atol=1e-3)


def test_each_pass_draws_every_sample_once_in_a_new_order(plain):
    passes = np.reshape([label for _, label in draw(plain, AugmentationConfig(), 60)], (20, 3))
    assert (np.sort(passes) == [0, 1, 2]).all()
    assert len(np.unique(passes, axis=0)) > 3


def test_an_image_depends_only_on_the_seed_and_its_number(marked):
    whole = draw(marked, EVERYTHING, 20)
    for (image, boxes), (again, same_boxes) in zip(
        whole[7:], draw(marked, EVERYTHING, 13, batch=3, start=7), strict=True
    ):
        np.testing.assert_array_equal(image, again)
        np.testing.assert_array_equal(boxes, same_boxes)
    assert not np.array_equal(whole[0][0], draw(marked, EVERYTHING, 1, seed=1)[0][0])


def test_sizes_change_and_buffers_are_reused_but_not_while_lent(marked):
    options = {"shape": SHAPE, "batch": 2, "classes": 3, "seed": 0}
    with Loader(marked, EVERYTHING, **options, size_at=lambda k: (64, 96) if k < 4 else (32, 40)) as loader:
        first = next(loader).x
        kept = first.copy()
        loader.__exit__()  # waits for the batch in the making
        np.testing.assert_array_equal(first, kept)
    with Loader(marked, EVERYTHING, **options, size_at=lambda k: (64, 96) if k < 4 else (32, 40)) as loader:
        batches = [batch.x for batch in islice(loader, 4)]
    assert [x.shape for x in batches] == [(2, 3, 64, 96)] * 2 + [(2, 3, 32, 40)] * 2
    assert np.shares_memory(batches[0], batches[2]) and not np.shares_memory(batches[0], batches[1])
    assert all(x.flags.c_contiguous for x in batches)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("darknetpy-loader")]


def test_images_past_the_budget_are_read_again_and_are_the_same(marked):
    cached, uncached = (ImageCache(marked, ImageReader(3, 30), budget) for budget in (1 << 20, 0))
    first = marked[0]
    np.testing.assert_array_equal(cached[first].pixels, uncached[first].pixels)
    first.image.unlink()
    assert cached[first].pixels.shape == (40, 60, 3)
    with pytest.raises(DarknetError, match=r"0\.png"):
        uncached[first]


def test_scaled_sizes():
    sizes = [scaled_size(update, 3000, 0, height=416, width=416, random=1, stride=32)[0] for update in range(3000)]
    assert set(sizes[:10] + sizes[-100:]) == {608}
    assert set(sizes) == set(range(320, 609, 32))
    assert all(len(set(sizes[start : start + 10])) == 1 for start in range(0, 3000, 10))
    assert scaled_size(0, 3000, 0, height=64, width=128, random=2, stride=16) == (144, 272)


def test_square_sizes():
    sides = [square_detector_size(update, 3000, 0)[0] for update in range(0, 3000, 10)]
    assert set(sides) == set(range(320, 609, 32)) and set(sides[-20:]) == {608}
    assert {square_classifier_size(update, 0)[0] for update in range(0, 8000, 40)} == set(range(128, 449, 32))
