"""Anchors, classes by name, the fast recipe and patience."""

from pathlib import Path

import numpy as np
import pytest

import darknetpy
from darknetpy import DarknetError
from darknetpy.data.datasets.dataset import open_dataset
from darknetpy.formats.cfg import read_cfg
from darknetpy.network.model import build_model
from darknetpy.network.model_files import BUNDLED
from darknetpy.training.batches import InputSizes, open_loader
from darknetpy.training.distributed.communicator import Ranks
from darknetpy.training.recipe.anchors import adapt_anchors, anchor_fit
from darknetpy.training.recipe.box_stats import seen_boxes
from darknetpy.training.recipe.editor import CfgEditor
from tests.training.tiny import HEADS, NET, last_net, metrics, prepared, write_cfg


def refitted(name, sizes):
    cfg = read_cfg(BUNDLED / f"{name}.cfg")
    adapt_anchors(editor := CfgEditor(cfg), sizes)
    return editor.model, editor.notes


@pytest.mark.parametrize("name", ["yolov2-tiny", "yolov3-tiny", "yolov4-tiny"])
def test_anchors_change_only_where_they_fit_badly(name):
    rng = np.random.default_rng(0)
    assert refitted(name, rng.uniform(60, 200, (500, 2)))[1] == []
    poles = rng.uniform([4, 100], [12, 300], (500, 2))
    model, notes = refitted(name, poles)
    assert anchor_fit(model, poles).mean_iou > 0.7 and "mean IoU with the boxes" in notes[-1]
    heads = sorted(model.detector_heads, key=lambda index: -model.shapes[index].w)
    areas = [head.anchor_sizes[own].prod() for head in map(model.layers.__getitem__, heads) for own in head.own_anchors]
    assert areas == sorted(areas) and len(areas) in (5, 6)


def test_boxes_whose_best_anchor_is_in_no_mask_count_as_unlearned():
    smallest = np.array([[10.0, 14.0]] * 3)  # the stock yolov4-tiny leaves anchor 0 out
    assert anchor_fit(build_model(read_cfg(BUNDLED / "yolov4-tiny.cfg")), smallest) == (0, 1)
    assert anchor_fit(refitted("yolov4-tiny", smallest)[0], smallest) == (1, 0)


def test_new_anchors_are_saved_unless_the_user_sets_them(tmp_path, boxes):
    cfg = write_cfg(tmp_path)
    cfg.write_text(cfg.read_text().replace("anchors=12,12", "anchors=2,30"))
    assert "anchors=12,12" in prepared(cfg, boxes, {}).model.cfg.text()
    assert "anchors=3,30" in prepared(cfg, boxes, {"yolo.anchors": "3,30"}).model.cfg.text()


def test_a_letterbox_shrinks_the_boxes(tmp_path, boxes):
    model = build_model(read_cfg(write_cfg(tmp_path, net=NET + "letter_box=1\n")))
    assert seen_boxes(model, open_dataset(boxes).split("train")).size[0] == pytest.approx([12, 9.6])


@pytest.mark.parametrize("head", ["yolo", "softmax"])
@pytest.mark.parametrize("theirs", [["cat", "BLUE", "dog", "red"], ["cat", "red", "blue"]])
def test_classes_keep_their_weights_by_name(tmp_path, boxes, folders, run, head, theirs):
    cfg, skipped = write_cfg(tmp_path, head), 5 * (head == "yolo")
    text = cfg.read_text().replace("=85", f"={5 + len(theirs)}").replace("=80", f"={len(theirs)}")
    (tmp_path / "old.cfg").write_text(text.replace("filters=10", f"filters={len(theirs)}"))
    old = darknetpy.load(tmp_path / "old.cfg", seed=5)
    old.seen = 1
    old.save(tmp_path / "old.weights")
    (tmp_path / "coco.names").write_text("\n".join(theirs))
    data, frozen = boxes if skipped else folders, {"net.learning_rate": 0}
    new = darknetpy.load(
        darknetpy.train(cfg, data, weights=tmp_path / "old.weights", out=run, max_batches=1, overrides=frozen)
    )

    def rows(net):
        filters = net.store.read(next(param for param in net.model.params[3] if param.name == "weights"))
        return filters.reshape(len(filters), -1)

    came_from = [next((i for i, row in enumerate(rows(old)) if (row == ours).all()), None) for ours in rows(new)]
    folded = [name.lower() for name in theirs]
    assert came_from == [*range(skipped), *(skipped + folded.index(n) if n in folded else None for n in new.names)]
    assert (run / "model.cfg").read_text().startswith("# 2 of 3 classes are in 'coco.names'")


@pytest.mark.parametrize("head", HEADS)
def test_the_fast_recipe_is_ordinary_keys_that_repeat_the_run(tmp_path, boxes, folders, head):
    cfg, data = (
        write_cfg(tmp_path, head, NET + "policy=steps\nsteps=2\nscales=0\n"),
        folders if head == "softmax" else boxes,
    )
    fast = darknetpy.train(cfg, data, out=tmp_path / "a", max_batches=20, recipe="fast", overrides={"net.batch": 6})
    again = darknetpy.train(fast.path / "model.cfg", data, out=tmp_path / "b")
    options = last_net(fast.path).model.options
    assert (options.policy, options.batch, options.max_batches) == ("sgdr", 6, 20)
    assert (fast.path / "last.weights").read_bytes() == (again.path / "last.weights").read_bytes()


def test_the_fast_recipe_shrinks_the_input_only_for_a_short_time_and_large_objects(boxes):
    def size(minutes, overrides=None):
        model = prepared(BUNDLED / "yolov4-tiny.cfg", boxes, overrides or {}, minutes=minutes, recipe="fast").model
        return model.options.width, model.options.height

    assert size(1) == (256, 192)
    assert size(1)[0] < size(60)[0] < 416
    assert size(1000) == (480, 384)  # the cfg's area, in the pictures' shape
    assert size(None) == size(1, {"net.width": 416}) == (416, 416)


def test_the_fast_recipe_weighs_classes_by_their_boxes_and_sizes_the_batch_to_the_time(boxes):
    def fitted(minutes):
        return prepared(BUNDLED / "yolov4-tiny.cfg", boxes, {}, minutes=minutes, recipe="fast")

    short, long = fitted(1), fitted(600)
    counts = np.bincount([int(box[0]) for sample in short.dataset.split("train") for box in sample.boxes])
    assert [head.counters_per_class for head in short.model.detector_heads.values()] == [tuple(counts)] * 2
    assert (short.model.options.batch, long.model.options.batch) == (4, 8)


def test_counters_may_be_set_for_the_datas_classes(boxes):
    model = prepared(BUNDLED / "yolov4-tiny.cfg", boxes, {"yolo.counters_per_class": [1, 2, 4]}, max_batches=1).model
    assert [head.class_weights.tolist() for head in model.detector_heads.values()] == [[4, 2, 1]] * 2


def test_an_unknown_recipe(train):
    with pytest.raises(DarknetError, match="'cfg', 'fast' or 'finetune'"):
        train(recipe="quick")


def test_objectness_starts_at_its_prior(tmp_path):
    cfg = write_cfg(tmp_path)
    cfg.write_text(cfg.read_text() + "object_prior=0.01\n")
    output = darknetpy.load(cfg).forward(np.zeros((1, 3, 32, 32), np.float32))
    assert output[0, 4:6, 0, 0] == pytest.approx([0.01, 0.5])


def test_the_input_grows_to_the_cfgs_size_and_the_mosaic_ends(tmp_path, boxes):
    keys = {"net.grow_from": 0.5, "net.resize_step": 8, "net.mosaic": 1, "net.mosaic_until": 0.5, "yolo.jitter": 0}
    sizes = InputSizes(prepared(write_cfg(tmp_path), boxes, keys, max_batches=20).model, seed=0)
    with open_loader(open_dataset(boxes).split("train"), sizes, 0, Ranks()) as loader:
        seen = [
            (x.shape[-1], {len(truth) for truth in truths}) for (x, truths), _ in zip(loader, range(20), strict=False)
        ]
    assert [side for side, _ in seen] == [16] * 4 + [24] * 7 + [32] * 9
    assert set().union(*(counts for _, counts in seen[:10])) > {1} == set().union(*(counts for _, counts in seen[10:]))


def test_patience_ends_a_run_that_has_stopped_improving(train, run, caplog):
    caplog.set_level("INFO")
    finished = train(epochs=50, overrides={"net.learning_rate": 0, "net.patience": 3})
    assert [row["update"] for row in metrics(run) if row["map50"]] == ["6", "12", "18", "24"]
    assert finished.updates == 24 and "Stopping early" in caplog.text
    assert '"finished": true' in Path(run, "run.json").read_text()
