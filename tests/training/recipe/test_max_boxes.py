import pytest
from PIL import Image

from darknetpy.network.model_files import find_cfg
from darknetpy.training.batches import InputSizes, open_loader
from darknetpy.training.distributed.communicator import Ranks
from tests.training.tiny import prepared

STILL = {"net.width": 64, "net.height": 64, "net.batch": 2, "net.subdivisions": 1, "yolo.jitter": 0, "yolo.random": 0}


@pytest.mark.parametrize(
    ("boxes", "overrides", "limit", "trained_on"),
    [
        (250, {}, 250, {250}),
        (250, {"net.mixup": 1}, 500, {250, 500}),
        (250, {"yolo.max": 7}, 7, {7}),
        (5, {}, 200, {5}),
    ],
)
def test_max_is_raised_to_keep_every_box_unless_it_was_given(tmp_path, caplog, boxes, overrides, limit, trained_on):
    for number in range(5):
        Image.new("L", (64, 64), number).save(tmp_path / f"{number}.png")
        (tmp_path / f"{number}.txt").write_text("".join(f"0 {0.3 + i / 1000} .5 .2 .2\n" for i in range(boxes)))
    recipe = prepared(find_cfg("yolov3-tiny"), tmp_path, STILL | overrides, max_batches=1)
    assert [head.max for head in recipe.model.detector_heads.values()] == [limit, limit]
    assert ("leaves out" in caplog.text) == (limit < boxes)
    with open_loader(recipe.dataset.split("train"), InputSizes(recipe.model, 0), 0, Ranks()) as loader:
        assert {len(truth) for _ in range(6) for truth in next(loader).targets} == trained_on
