"""`train DATA` with no cfg. These runs start from random weights, so that they need no download."""

import re
import shutil
import signal

import numpy as np
import pytest
from PIL import Image

import darknetpy
from darknetpy import DarknetError
from darknetpy.converters.conversion import Request, convert
from darknetpy.converters.onnx.verify import own_outputs, run_file
from darknetpy.data.datasets.dataset import open_dataset
from darknetpy.network.model_files import BUNDLED
from darknetpy.training.batches import InputSizes, open_loader
from darknetpy.training.distributed.communicator import Ranks
from darknetpy.training.launch import Launcher
from darknetpy.training.recipe.check import check
from darknetpy.training.recipe.defaults import default_cfg
from tests.data.files import pair, write
from tests.training.tiny import prepared


def test_the_dataset_decides_between_detector_and_classifier(boxes, folders, tmp_path):
    for kind in ("names", "labels"):
        files = {"obj.data": f"train=a.txt\n{kind}=b.txt\n", "a.txt": "cat.jpg", "b.txt": "cat\ndog"}
        write(tmp_path / kind, files | pair("cat"))
    for data in (boxes, tmp_path / "names", tmp_path / "names/obj.data"):
        assert default_cfg(open_dataset(data, classification=None)).stem == "resnet18-detector"
    for data in (folders, tmp_path / "labels", tmp_path / "labels/obj.data"):
        assert default_cfg(open_dataset(data, classification=None)).stem == "resnet18-classifier"


def test_a_longer_run_gets_mosaics_and_then_a_larger_input(tmp_path):
    for number in range(200):
        (folder := tmp_path / ("train" if number else "valid")).mkdir(exist_ok=True)
        Image.new("L", (640, 640), number).save(folder / f"{number}.jpg")
        (folder / f"{number}.txt").write_text("0 0.5 0.5 0.08 0.08")
    limits = {"max_batches": 500}, {"max_batches": 2000}, {"max_batches": 9000}, {"minutes": 0.5}, {"minutes": 15}
    found = [prepared(None, tmp_path, recipe=None, **limit).model.options for limit in limits]
    assert [(each.mosaic, each.width) for each in found] == [(0, 512), (1, 512), (1, 608), (0, 512), (1, 608)]
    assert not prepared(None, tmp_path, {"net.max_batches": 500}, recipe=None).model.options.mosaic
    assert [each.learning_rate for each in found] == pytest.approx([0.001, 0.001, 0.00058, 0.001, 0.0005])
    by_core = [prepared(None, tmp_path, recipe=None, minutes=0.5, bfloat16=each) for each in (False, True)]
    assert [each.model.options.mosaic for each in by_core] == [0, 1]
    assert found[0].average_from == np.ceil(10 * 199 * (512 / 160) ** 2 / 8)


def test_a_model_or_unlabelled_images_are_no_dataset(folders, tmp_path):
    for model in ("yolov4-tiny", BUNDLED / "yolov4-tiny.cfg"):
        with pytest.raises(DarknetError, match="this is a model, not a dataset"):
            darknetpy.train(model)
    with pytest.raises(DarknetError, match=r"neither boxes nor two classes|one folder"):
        darknetpy.train(shutil.copytree(folders / "train/red", tmp_path / "photos"), out=tmp_path / "run")


@pytest.mark.parametrize(
    ("sizes", "box", "expected"),
    [
        ([(400, 300)], 0.03, (576, 448, 160)),  # small objects, for which an image is enlarged by half at most
        ([(1600, 1200)], 0.03, (640, 480, 160)),
        ([(1600, 1200), (1200, 1600)], 0.03, (640, 640, 160)),
        ([(1200, 1600)], 0.8, (192, 224, 224)),  # large objects need few pixels, and the whole image
    ],
)
def test_sizes_follow_the_images_and_their_objects(tmp_path, sizes, box, expected):
    for number in range(4):
        (folder := tmp_path / ("train" if number < 2 else "valid")).mkdir(exist_ok=True)
        Image.new("L", sizes[number % len(sizes)], 60 * number).save(folder / f"{number}.jpg")
        (folder / f"{number}.txt").write_text(f"0 0.5 0.5 {box} {box}")
    options = check(tmp_path).model.options
    assert (options.width, options.height, options.train_crop) == expected
    assert check(tmp_path, overrides={"net.width": 96, "net.height": 96}).model.options.train_crop == 96


@pytest.mark.parametrize(
    ("sides", "zoom", "width"), [((0.03, 0.03), 1.2, 576), ((0.02, 0.06), 1.5, 576), ((0.02, 0.9), 2.0, 384)]
)
def test_zoom_follows_the_range_of_sizes_and_large_objects_prevent_enlarging(tmp_path, sides, zoom, width):
    for number in range(4):
        (folder := tmp_path / ("train" if number < 2 else "valid")).mkdir(exist_ok=True)
        Image.new("L", (400, 400), 60 * number).save(folder / f"{number}.jpg")
        boxes = [*[sides[0]] * 3, *[sides[1]] * 2]
        (folder / f"{number}.txt").write_text("".join(f"0 0.5{n} 0.5 {side} {side}\n" for n, side in enumerate(boxes)))
    model = prepared(None, tmp_path, recipe=None, max_batches=10).model
    assert ({head.resize for head in model.detector_heads.values()}, model.options.width) == ({zoom}, width)


@pytest.mark.parametrize(
    ("photo", "side", "least_share", "most_share"), [(300, 256, 0.53, 0.85), (176, 192, 0.68, 1.001)]
)
def test_a_classifier_of_photos_trains_on_crops_at_about_the_scale_of_inference(
    photo, side, least_share, most_share, tmp_path
):
    pixels = np.tile(np.arange(256, dtype=np.uint8), (256, 1))
    for number in range(8):
        (folder := tmp_path / ("train" if number < 4 else "valid") / ("cat", "dog")[number % 2]).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(pixels).resize((photo + number, photo)).save(folder / f"{number}.png")
    run = prepared(None, tmp_path, {"net.aspect": 1, "net.exposure": 1}, recipe=None)
    with open_loader(run.dataset.split("train"), InputSizes(run.model, 0), 0, Ranks()) as loader:
        x = next(loader).x
    assert (run.model.input_shape, x.shape) == ((3, side, side), (16, 3, 160, 160))
    shares = np.ptp(x[:, 0, 80], axis=1)  # of the photo's width
    whole = prepared(None, tmp_path, {"net.train_crop": 0}, recipe=None).model.options
    assert (whole.min_crop, whole.max_crop) == (side, side * 5 // 4)
    assert least_share < shares.min() < shares.max() < most_share


@pytest.mark.parametrize("name", ["yolov2-tiny", "yolov3-tiny", "yolov4-tiny", "resnet18-detector"])
def test_an_edited_copy_of_a_bundled_cfg_keeps_the_fast_recipe_until_its_key_is_changed(name, tmp_path, boxes):
    def is_fast(text, **options):
        (cfg := tmp_path / "mine.cfg").write_text(text)
        run = prepared(cfg, boxes, **{"recipe": None} | options)
        assert not run.model.cfg.sections[0].get("recipe")  # The run's own cfg repeats the run.
        return any("the fast recipe" in note for note in run.notes)

    text = re.sub(r"classes=\d+", "classes=3", (BUNDLED / f"{name}.cfg").read_text())
    assert is_fast(text) and not is_fast(text, recipe="cfg") and not is_fast(text.replace("\nrecipe=fast", ""))


def test_weights_from_a_run_with_other_layers_bring_their_cfg(cli, train, boxes, tmp_path):
    earlier = train().path
    result = cli("train", boxes, "--weights", earlier, "--max-batches", 1, "--out", tmp_path / "later")
    assert result.exit_code == 0 and "because the weights were trained with it" in result.stderr, result.stderr
    assert darknetpy.load(tmp_path / "later").model.shapes == darknetpy.load(earlier).model.shapes


def test_a_detectors_run_lends_a_classifier_no_cfg(train, folders):
    assert default_cfg(open_dataset(folders, classification=None), train().path).stem == "resnet18-classifier"


def test_the_command_says_what_it_chose(cli, folders):
    result = cli("train", folders, "--weights", "none", "--max-batches", 1)
    assert result.exit_code == 0 and "Chose the ResNet-18 classifier: 3 classes, 128x128 input" in result.stderr
    assert cli("check", folders).exit_code == 0


def test_the_default_detector_learns_resumes_bit_for_bit_and_exports(boxes, tmp_path, after_update):
    settings = {"weights": "none", "max_batches": 40, "overrides": {"net.batch": 4}}
    whole = darknetpy.train(boxes, out=tmp_path / "whole", **settings)
    assert whole.best_score > 0.5
    after_update(17, lambda trainer: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        darknetpy.train(data=boxes, out=tmp_path / "stopped", **settings)
    Launcher().resume(tmp_path / "stopped")
    assert (tmp_path / "stopped/last.weights").read_bytes() == (whole.path / "last.weights").read_bytes()

    convert(Request(whole.path, target="onnx"), tmp_path / "onnx")
    x = np.random.default_rng(0).random((2, 3, 64, 64), np.float32)
    for ours, theirs in zip(
        own_outputs(darknetpy.load(whole, precision="float32"), x),
        run_file(tmp_path / "onnx/model.onnx", x),
        strict=True,
    ):
        np.testing.assert_allclose(theirs, ours, rtol=1e-3, atol=1e-4)
    convert(Request(whole.path, classes=5), tmp_path / "five")
    assert darknetpy.load(tmp_path / "five").model.classes == 5
    for target in ("yolov3", "alexeyab"):
        with pytest.raises(DarknetError, match="--to onnx"):
            convert(Request(whole.path, target=target), tmp_path / target)
