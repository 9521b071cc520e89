"""A model sees in use what it saw in training."""

import json
import logging

import numpy as np
import pytest
from PIL import Image

from darknetpy import DarknetError
from darknetpy.converters.onnx.metadata import describe
from darknetpy.data.drawing import label_sheet
from darknetpy.inference.load import Net
from darknetpy.inference.predictor import Predictor
from darknetpy.inference.results import results_of
from darknetpy.network.inputs import preprocess
from darknetpy.network.model_files import find_cfg
from darknetpy.network.network import Network
from darknetpy.training.batches import InputSizes, open_loader
from darknetpy.training.distributed.communicator import Ranks
from darknetpy.training.recipe.mirroring import sided_name
from tests.nets import cfg_text, model_of
from tests.training.tiny import prepared, write_cfg

NET = "width=16 height=16 channels=3 batch=2 max_crop=16 flip=0 shuffle=0"
LAYERS = ("connected output=2 activation=linear", "softmax")
RNG = np.random.default_rng(0)
THERMAL = np.arange(7000, 7256, dtype=np.uint16).reshape(16, 16)
SKETCH = np.dstack([np.zeros((16, 16, 3)), 255 * np.tri(16)]).astype(np.uint8)


def recipe_for(folder, pixels, valid=None, keys="", suffix="png", overrides=None):
    for split, each in (("train", pixels), ("valid", pixels[::-1] if valid is None else valid)):
        for name in ("cat", "dog"):
            (folder / "data" / split / name).mkdir(parents=True)
            Image.fromarray(each).save(folder / "data" / split / name / f"0.{suffix}")
    (folder / "net.cfg").write_text(cfg_text(*LAYERS, net=f"{NET} {keys}"))
    return prepared(folder / "net.cfg", folder / "data", overrides or {}, max_batches=1)


def in_training(recipe):
    with open_loader(recipe.dataset.split("train"), InputSizes(recipe.model, 0), 0, Ranks()) as loader:
        return next(loader).x[0].copy()


def in_use(model, source):
    preprocess(model, source, out := np.empty(model.input_shape, np.float32))
    return out


@pytest.mark.parametrize(
    ("pixels", "suffix"),
    [
        (RNG.integers(0, 256, (50, 50, 3), np.uint8), "png"),
        (RNG.integers(0, 256, (203, 203, 3), np.uint8), "png"),
        (RNG.integers(0, 256, (203, 203, 3), np.uint8), "jpg"),
        (RNG.integers(7000, 7600, (99, 99), np.uint16), "png"),
        (THERMAL / np.float32(100), "tif"),
        (SKETCH, "png"),
    ],
    ids=["three times", "large", "large jpeg", "large 16-bit", "float", "transparent"],
)
def test_use_and_training_feed_the_same_pixels(tmp_path, pixels, suffix):
    recipe = recipe_for(tmp_path, pixels, suffix=suffix)
    trained_on, path = in_training(recipe), recipe.dataset.split("train")[0].image
    assert np.ptp(trained_on) > 0.1
    for source in [path] if suffix == "jpg" else [path, pixels, Image.fromarray(pixels)]:
        np.testing.assert_allclose(in_use(recipe.model, source), trained_on, atol=1e-4)


def test_without_the_key_nothing_is_smoothed(tmp_path):
    pixels = RNG.integers(0, 256, (241, 241, 3), np.uint8)
    expected = pixels[::16, ::16].transpose(2, 0, 1) / 255
    np.testing.assert_allclose(in_use(model_of(*LAYERS, net=NET), pixels), expected, atol=1e-6)
    assert in_training(recipe_for(tmp_path, pixels, keys="antialias=0")).std() > 0.2


def test_the_key_leaves_a_small_image_as_it_was():
    pixels = RNG.integers(0, 256, (47, 60, 3), np.uint8)
    np.testing.assert_array_equal(*(in_use(model_of(*LAYERS, net=f"{NET} antialias={on}"), pixels) for on in (0, 1)))


def test_the_range_comes_from_the_training_split_and_is_exported(tmp_path):
    model = recipe_for(tmp_path, THERMAL, valid=THERMAL * 2).model
    assert "pixel_range=7000,7255\n" in model.cfg.text()
    facts = describe(Network(model))
    assert [json.loads(facts[key]) for key in ("pixel_range", "antialias_min_side")] == [[7000, 7255], 24]


def test_keys_that_the_cfg_has_are_kept(tmp_path):
    assert recipe_for(tmp_path / "a", THERMAL, keys="pixel_range=0,9000").model.options.pixel_range == (0, 9000)
    assert not recipe_for(tmp_path / "b", SKETCH, keys="blend_alpha=0").model.options.blend_alpha


@pytest.mark.parametrize(
    ("pixels", "stated", "expected"),
    [
        (THERMAL + 13000, "7000,7255", (20000, 20255)),
        (THERMAL - 100, "7000,7255", (6900, 7155)),
        ((THERMAL - 7000) * 200 + 9000, "7000,7255", (0, 65535)),
        ((THERMAL - 7000) * 200 + 9000, "8000,61000", (8000, 61000)),
        (THERMAL, "7000.4,7254.6", (7000.4, 7254.6)),
    ],
    ids=["above", "below", "full range", "wide but inside", "within a grey level"],
)
def test_a_range_that_clips_the_new_data_is_measured_again(tmp_path, pixels, stated, expected):
    recipe = recipe_for(tmp_path, pixels, keys=f"pixel_range={stated}")
    assert recipe.model.options.pixel_range == expected
    assert np.ptp(in_training(recipe)) > 0.7


def test_a_range_given_with_set_may_clip(tmp_path):
    recipe = recipe_for(tmp_path, THERMAL, overrides={"net.pixel_range": "7100,7200"})
    assert recipe.model.options.pixel_range == (7100, 7200)


def test_only_real_transparency_is_blended(tmp_path):
    assert recipe_for(tmp_path / "a", SKETCH).model.options.blend_alpha
    assert not recipe_for(tmp_path / "b", SKETCH | 255).model.options.blend_alpha


@pytest.mark.parametrize("text", ["5", "9,1", "1,1", "1,2,3"])
def test_a_bad_range_is_refused(text):
    with pytest.raises(DarknetError, match="pixel_range needs two numbers"):
        model_of(*LAYERS, net=f"{NET} pixel_range={text}")


@pytest.mark.parametrize("pixels", [THERMAL, SKETCH], ids=["thermal", "transparent"])
def test_drawings_show_the_image(tmp_path, pixels):
    recipe = recipe_for(tmp_path, pixels.repeat(8, axis=0).repeat(8, axis=1))
    sample = recipe.dataset.split("train")[0]
    (result,) = results_of(Predictor(Net(model_of(*LAYERS, net=NET))), [sample.image], draws=True)
    for drawn in (result.image, label_sheet([sample], ["cat", "dog"])):
        assert np.ptp(np.asarray(drawn.resize((16, 16)))[5:15, 1:15]) > 120


SIDED = """left left_turn turnRight TURN-LEFT keepright lefthand 7 seven A q speed_limit_30 stop30 clockwise
anti-clockwise east NorthWest eastbound arrows bluearrow → letter_b sign_A a_upper hand_L Ж links"""
UNSIDED = """bright copyright upright leftover cleft yeast breast sparrow narrow wheelbarrow t-shirt x-ray stone
tennis cup class_0 n01440764 person traffic_light"""


def test_which_names_show_a_side():
    assert [name for name in SIDED.split() if not sided_name(["cat", name])] == []
    assert sided_name(UNSIDED.split()) is None


@pytest.mark.parametrize(
    ("cfg", "names", "options", "flip"),
    [
        ("bundled", "left right", {}, False),
        ("bundled", "0 1", {}, False),
        ("bundled", "cat dog", {}, True),
        ("bundled", "", {}, False),
        ("bundled", "left right", {"overrides": {"net.flip": 1}}, True),
        ("own", "left right", {}, False),
        ("own", "cat dog", {}, True),
        ("an earlier run's", "left right", {}, False),
        ("flip=1", "left right", {}, True),
        ("flip=1", "left right", {"recipe": "fast"}, False),
    ],
)
def test_which_detectors_mirror(tmp_path, cfg, names, options, flip):
    (data := tmp_path / "data").mkdir()
    for number in range(4):
        Image.new("L", (8, 8), number).save(data / f"{number}.png")
        (data / f"{number}.txt").write_text(f"{number % 2} 0.5 0.5 0.5 0.5\n")
    if names:
        (data / "obj.names").write_text("\n".join(names.split()))
    path = find_cfg("yolov3-tiny") if cfg == "bundled" else write_cfg(tmp_path)
    if cfg == "flip=1":
        path.write_text(path.read_text().replace("[net]", "[net]\nflip=1"))
    if cfg == "an earlier run's":
        (data / "obj.names").write_text("cat\ndog")
        path.write_text(prepared(find_cfg("yolov3-tiny"), data, {}, max_batches=1).model.cfg.text())
        (data / "obj.names").write_text("\n".join(names.split()))
    assert prepared(path, data, **options, max_batches=1).model.options.flip == flip


def test_our_classifiers_do_not_mirror_and_a_run_says_so(tmp_path, caplog):
    recipe_for(tmp_path, SKETCH)
    for path, fast in [("classifier-tiny", None), ("lenet5", None), (write_cfg(tmp_path, "softmax"), "fast")]:
        recipe = prepared(find_cfg(path), tmp_path / "data", {}, max_batches=1, recipe=fast)
        assert not recipe.model.options.flip
    with caplog.at_level(logging.INFO, "darknetpy"):
        in_training(recipe)
    assert caplog.messages[-1] == "Augmentation: flip=0 (no mirroring), min_crop=32, max_crop=64"
