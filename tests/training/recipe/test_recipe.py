"""Fitting a cfg to the data, the limit and the machine."""

from pathlib import Path

import pytest

from darknetpy import DarknetError
from darknetpy.formats.cfg import read_cfg
from darknetpy.network.memory import training_bytes
from darknetpy.network.model import build_model
from darknetpy.network.model_files import BUNDLED
from darknetpy.training.batches import InputSizes, augmentation_of
from darknetpy.training.recipe import adapt
from darknetpy.training.request import TrainRequest
from tests.training.tiny import NET, prepared, write_cfg


@pytest.mark.parametrize(
    ("head", "change"),
    [("yolo", "filters=8, was 85"), ("region", "filters=8, was 25"), ("detection", "output=637, was 1470")],
)
def test_a_detector_is_sized_to_the_classes(tmp_path, boxes, head, change):
    recipe = prepared(write_cfg(tmp_path, head), boxes)
    assert recipe.model.classes == 3
    assert [note for note in recipe.notes if change in note]
    assert len(recipe.notes) == 3


def test_filters_that_were_forgotten_are_set(tmp_path, boxes):
    cfg = write_cfg(tmp_path)
    cfg.write_text(cfg.read_text().replace("classes=80", "classes=3"))
    assert prepared(cfg, boxes).notes[:-1] == ["line 33: [convolutional] filters=8, was 85"]


def test_a_classifier_is_sized_to_the_classes(tmp_path, folders):
    assert prepared(write_cfg(tmp_path, "softmax"), folders).model.classes == 3


def test_a_saved_cfg_needs_no_more_fitting(tmp_path, boxes):
    saved = tmp_path / "model.cfg"
    saved.write_text(prepared(write_cfg(tmp_path), boxes, max_batches=50, dialect="pjreddie").model.cfg.text())
    again = prepared(saved, boxes)
    assert (again.notes, again.model.options.max_batches, again.model.options.dialect) == ([], 50, "pjreddie")


def test_a_batch_of_one_is_raised_unless_the_user_asks_for_it(tmp_path, boxes):
    cfg = write_cfg(tmp_path, net=NET.replace("batch=4", "batch=1"))
    recipe = prepared(cfg, boxes)
    assert recipe.model.options.batch == 8
    assert "--set net.batch=N" in recipe.notes[-1]
    assert prepared(cfg, boxes, {"net.batch": 1}).model.options.batch == 1


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [({"net.batch": 6}, (6, 6)), ({"net.batch": 40}, (40, 10)), ({"net.subdivisions": 5}, (65, 5))],
)
def test_subdivisions_end_up_dividing_the_batch(tmp_path, boxes, overrides, expected):
    cfg = write_cfg(tmp_path, net=NET.replace("batch=4", "batch=64\nsubdivisions=16"))
    options = prepared(cfg, boxes, overrides).model.options
    assert (options.batch, options.subdivisions) == expected


def test_subdivisions_are_raised_to_fit_the_memory(tmp_path, boxes):
    cfg = write_cfg(tmp_path, net=NET.replace("batch=4", "batch=64"))
    room_for_20 = training_bytes(prepared(cfg, boxes).model, 20) / adapt.MEMORY_FRACTION
    assert prepared(cfg, boxes, memory=room_for_20).model.options.subdivisions == 4
    assert prepared(cfg, boxes, {"net.subdivisions": 2}, memory=room_for_20).model.options.subdivisions == 2


def test_epochs_become_updates_and_the_schedule_follows(tmp_path, boxes):
    steps = "burn_in=100\npolicy=steps\nsteps=800,900\nscales=.1,.1\nmax_batches=1000"
    cfg = write_cfg(tmp_path, net=NET.replace("max_batches=6", steps))
    options = prepared(cfg, boxes, epochs=10).model.options
    assert (options.max_batches, options.burn_in, options.steps) == (60, 6, (48, 54))
    assert prepared(cfg, boxes, {"net.burn_in": 20}, epochs=10).model.options.burn_in == 20


def test_overrides_reach_a_kind_of_layer_or_one_layer(tmp_path, boxes):
    overrides = {"conv.learning_rate": 0.5, "1.filters": 24, "yolo.anchors": [7, 9], "net.flip": False}
    model = prepared(write_cfg(tmp_path), boxes, overrides).model
    assert [layer.learning_rate for layer in model.layers] == [0.5, 0.5, 0.5, 0.5, 1]
    assert (model.shapes[1].c, model.layers[-1].anchors, model.options.flip) == (24, (7, 9), False)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"net.bacth": 2}, "nearest known key is batch"),
        ({"region.jitter": 0}, "no section 'region'.*net, convolutional, yolo"),
        ({"9.filters": 1}, "from 0 to 4"),
        ({"net.batch": "many"}, "batch must be a number"),
        ({"net.batch": "2\n[maxpool]"}, "cannot be a line"),
        ({"net.batch": 4, "net.subdivisions": 3}, "does not divide"),
        ({"net.policy": "steps", "net.steps": "1,2,3", "net.scales": 0.1}, "3 steps but 1 scales"),
        ({"net.time_steps": 2}, "darknetpy.Trainer"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, boxes, overrides, message):
    with pytest.raises(DarknetError, match=message):
        prepared(write_cfg(tmp_path), boxes, overrides)


@pytest.mark.parametrize(
    "limit",
    [{"minutes": 0}, {"minutes": float("nan")}, {"max_batches": 1.5}, {"epochs": "2"}, {"epochs": 1, "minutes": 1}],
)
def test_a_limit_must_be_one_positive_number(limit):
    with pytest.raises(DarknetError, match=next(iter(limit))):
        TrainRequest("data", **limit)


def test_augmentation_comes_from_the_net_and_the_last_head(tmp_path, boxes, folders):
    overrides = {"net.mosaic": 1, "net.hue": 0.1, "yolo.resize": 1.5}
    detector = augmentation_of(prepared(write_cfg(tmp_path), boxes, overrides).model)
    assert (detector.mosaic, detector.hue, detector.resize, detector.jitter, detector.flip) == (
        True,
        0.1,
        1.5,
        0.1,
        True,
    )
    assert augmentation_of(prepared(write_cfg(tmp_path), boxes, dialect="pjreddie").model).whole_image
    assert not augmentation_of(prepared(write_cfg(tmp_path, "detection"), boxes, dialect="pjreddie").model).letter_box
    classifier = augmentation_of(prepared(write_cfg(tmp_path, "softmax"), folders, {"net.label_smooth_eps": 0.1}).model)
    assert (classifier.label_smooth_eps, classifier.min_crop, classifier.max_crop) == (0.1, 32, 64)


def test_a_short_run_with_random_is_not_all_at_the_largest_size(boxes):
    sizes = InputSizes(prepared(BUNDLED / "yolov3-tiny.cfg", boxes, {"yolo.random": 1}, max_batches=100).model, seed=0)
    assert sizes.at(0) == sizes.at(99) == sizes.largest() == (608, 608)
    assert len({sizes.at(update) for update in range(100)}) > 3


def test_random_sizes_that_the_net_cannot_take_are_refused_before_training(boxes):
    with pytest.raises(DarknetError, match="resize_step"):
        prepared(BUNDLED / "yolov3-tiny.cfg", boxes, {"yolo.random": 1, "net.resize_step": 16})


@pytest.mark.parametrize("path", sorted(BUNDLED.glob("*.cfg")), ids=lambda path: path.stem)
def test_bundled_cfgs_fit_a_data_set_without_warnings(path, boxes, folders, caplog):
    assert prepared(path, boxes if "yolo" in path.name or "detector" in path.name else folders).model.classes == 3
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize(
    "stock",
    ["pjreddie/yolov1-tiny", "pjreddie/yolov1", "pjreddie/yolov2-tiny", "alexeyab/yolov3-tiny", "alexeyab/yolov4-tiny"],
)
def test_bundled_cfgs_have_the_stock_architectures(real, stock):
    def outline(path):
        graph = build_model(read_cfg(path)).graph
        number = {node.output: index for index, node in enumerate(graph.nodes)}
        return [(node.op, node.params, [number.get(x) for x in node.inputs], node.output.shape) for node in graph.nodes]

    assert outline(BUNDLED / f"{Path(stock).name}.cfg") == outline(real / "stock-cfgs" / f"{stock}.cfg")


def test_an_error_about_an_override_names_the_flag_and_keeps_its_file_and_line(tmp_path, boxes):
    cfg = write_cfg(tmp_path)
    with pytest.raises(DarknetError, match=r"tiny\.cfg:5: .*\(with --set net.batch=many\)$") as refusal:
        prepared(cfg, boxes, {"net.width": 64, "net.batch": "many"})
    assert (refusal.value.path, refusal.value.line) == (cfg, 5)
