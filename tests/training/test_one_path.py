"""`check` and `train` take the same way from a folder to a run, and read each file no more often than they must."""

import io
import logging
import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import darknetpy
from darknetpy.layers.heads.base import best_above
from darknetpy.training.loop import Loop
from tests.training.tiny import write_cfg


@pytest.mark.parametrize("head", ["yolo", "softmax"])
def test_check_and_train_see_the_same_images_classes_and_changes(
    head, boxes, folders, tmp_path, run, caplog, monkeypatch
):
    data, cfg, seen = (
        shutil.copytree(folders if head == "softmax" else boxes, tmp_path / "data"),
        write_cfg(tmp_path, head),
        [],
    )
    training = sorted((data / "train").rglob("*.png"))
    for image in training[:5]:  # These leak into the validation split.
        for file in image.parent.glob(f"{image.stem}.*"):
            shutil.copy(file, data / "valid" / file.relative_to(data / "train"))
    training[-1].write_bytes(b"broken")
    monkeypatch.setattr(
        Loop, "run", lambda loop, dataset, *rest, real=Loop.run: seen.append(dataset) or real(loop, dataset, *rest)
    )
    found = darknetpy.check(cfg, data, overrides={"net.recipe": "fast", "net.max_batches": 2})
    with caplog.at_level(logging.INFO, "darknetpy"):
        darknetpy.train(cfg, data, out=run, overrides={"net.recipe": "fast", "net.max_batches": 2})
    checked, trained = (
        {name: [each.image for each in own] for name, own in it.splits.items()} for it in (found.dataset, *seen)
    )
    assert checked == trained and found.as_json()["splits"]["train"]["images"] == len(trained["train"]) == 18
    assert list(found.dataset.names) == (run / "model.names").read_text().split()
    assert len(found.changes) > 1 and "\n  ".join(found.changes) in caplog.text


@pytest.mark.parametrize("kind", ["boxes", "folders"])
def test_before_the_first_step_each_folder_is_listed_and_each_image_opened_once(kind, request, run, monkeypatch):
    data, counts = request.getfixturevalue(kind), Counter()

    def counting(real):
        def counted(path=".", *arguments, **options):
            if isinstance(path, str | Path) and Path(path).is_relative_to(data):
                counts[Path(path)] += 1
            return real(path, *arguments, **options)

        return counted

    def stop(loop):
        raise InterruptedError

    for module, name in ((io, "open"), (os, "scandir"), (os, "listdir")):
        monkeypatch.setattr(module, name, counting(getattr(module, name)))
    monkeypatch.setattr(Loop, "_step", stop)
    with pytest.raises(InterruptedError):
        darknetpy.train(data, weights="none", out=run)
    monkeypatch.undo()
    assert {counts[path] for path in [data, *data.rglob("*")] if path.suffix != ".names"} == {1}


def test_only_the_best_candidates_reach_nms():
    scores = np.random.default_rng(0).random((3, 4, 5))
    assert sorted(scores[best_above(scores, 0.1, 7)]) == sorted(scores.ravel())[-7:]
    assert np.array_equal(best_above(scores, 0.9, 50), np.nonzero(scores > 0.9))


def test_only_training_needs_a_length(train, tmp_path, boxes):
    assert darknetpy.check(write_cfg(tmp_path), boxes, overrides={"net.max_batches": 0}).ok
    with pytest.raises(darknetpy.DarknetError, match="does not say how long to train"):
        train(overrides={"net.max_batches": 0})
