"""Which weights a run keeps as its best when it validates on a subset."""

import json

import pytest

from darknetpy.training.validation import Validator


@pytest.mark.parametrize(("images", "final_score", "best_step"), [(4, 0.6, 6), (4, 0.5, 3), (9, 0.6, 3)])
def test_a_lucky_score_on_a_subset_does_not_displace_the_final_weights(
    train, monkeypatch, images, final_score, best_step
):
    def scores(validator):
        validator.images = images  # of 9
        return [{3: 0.7, 6: final_score}[validator.net.seen // 8], 0]

    monkeypatch.setattr(Validator, "scores", scores)
    run = train(epochs=2, overrides={"net.batch": 8})
    assert json.loads((run.path / "run.json").read_text())["best_update"] == best_step
