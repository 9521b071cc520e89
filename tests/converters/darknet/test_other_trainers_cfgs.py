"""Activations' other names and anchors of 0, as the cfgs of other trainers have them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from darknetpy import Trainer
from tests.converters.darknet.converting import DOWN, FEEDER, NET, assert_same_output, converted, refusal, write_model
from tests.nets import inputs_for, network_of


@pytest.mark.parametrize(
    ("names", "function"),
    [
        ("silu SiLU", lambda x: x / (1 + np.exp(-x))),
        ("none None identity", lambda x: x),
        ("h_swish hswish Hardswish hard_swish", lambda x: x * np.clip(x + 3, 0, 6) / 6),
        ("h_sigmoid hsigmoid hardsigmoid hard_sigmoid", lambda x: np.clip(x + 3, 0, 6) / 6),
    ],
)
def test_each_name_gives_its_function(names, function, device):
    for name in names.split():
        net = network_of(f"activation activation={name}", device=device)
        x = 3 * inputs_for(net.model)
        assert_allclose(net.forward(x), function(x), atol=1e-5)


def test_a_fork_gets_the_names_that_it_knows():
    names = {"silu": "swish", "None": "linear", "sigmoid": "logistic", "hardtanh": "hardtan", "hardmish": "hard_mish"}
    source = write_model(*(f"conv filters=4 activation={name}" for name in names))
    result = converted("--to", "alexeyab")
    assert [section.get("activation") for section in result.sections[1:]] == list(names.values())
    assert_same_output(source, result.net)
    write_model("conv activation=h_swish")
    assert "alexeyab has no activation=hard_swish" in refusal("--to", "alexeyab")


@pytest.mark.parametrize("anchors", ["0,3,4,4", "0,0,0,2"])
@pytest.mark.parametrize(
    "head",
    [
        "yolo",
        "yolo iou_loss=ciou iou_thresh=0.2",
        "yolo new_coords=1",
        "Gaussian_yolo",
        "region softmax=1 bias_match=1",
    ],
)
def test_an_anchor_of_zero_trains(head, anchors):
    prediction_layer = (
        f"conv filters={22 if 'Gaussian' in head else 14} activation={'logistic' if 'new' in head else 'linear'}"
    )
    net = network_of(
        DOWN, prediction_layer, f"{head} classes=2 num=2 anchors={anchors}", net=f"{NET} learning_rate=0.0001"
    )
    trainer, x = Trainer(net), inputs_for(net.model, 1)
    losses = [trainer.step(x, [[(0, 0.5, 0.5, 0.01, 0.1), (1, 0.2, 0.2, 0.3, 0.3)]]) for _ in range(5)]
    assert losses[-1] < losses[0]
    assert net.store.is_finite()


@pytest.mark.parametrize("target", ["pjreddie", "yolov2"])
def test_an_anchor_of_zero_converts(target):
    write_model(DOWN, FEEDER, "yolo classes=2 num=2 mask=0,1 anchors=0,3,16,16")
    anchors = converted("--to", target).net.model.layers[-1].anchors
    assert_allclose(anchors, np.divide((0, 3, 16, 16), 2 if target == "yolov2" else 1), atol=0.002)
