"""Where a head's gradient is the derivative of some loss, that loss is written out here and differenced."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from darknetpy.backends.reference.store import ReferenceStore
from darknetpy.boxes import IouKind, box_iou, darknet_iou_gradient
from tests.layers.heads.bare import TREE, loss_of, model_of, output_of, write_tree

# One box in cell (row 1, column 2) of a 3x4 grid, which fits the second anchor best.
TRUTH = [[[1, 0.625, 0.5, 0.5, 0.5]]]
KEYS = {"classes": 2, "num": 2, "anchors": (8, 6, 32, 30), "ignore_thresh": 1, "iou_normalizer": 0.5}
TARGET = np.array([0.5, 0.5, np.log(40 / 32), np.log(24 / 30)])
SIZE_WEIGHT = 2 - 0.5 * 0.5


def differences(function, x, step=1e-6):
    steps = np.eye(x.size).reshape(-1, *x.shape) * step
    return np.reshape([(function(x + move) - function(x - move)) / (2 * step) for move in steps], x.shape)


def normal(*shape):
    return np.random.default_rng(0).normal(0, 0.8, shape)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def binary_entropy(target, logit):
    return np.sum(np.logaddexp(0, logit) - target * logit)


def one_at(index, shape):
    values = np.zeros(shape)
    values[index] = 1
    return values


def check(model, x, truths, loss):
    assert_allclose(loss_of(model, x, truths)[1].reshape(x.shape), differences(loss, x), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "keys", "truths", "factor"),
    [
        ("softmax", {}, [4, 0], 1),
        ("softmax", {"temperature": 2.5}, [4, 0], 2.5),
        ("softmax", {}, np.random.default_rng(1).dirichlet(np.ones(6), 2), 1),
        ("softmax", {"groups": 2}, [[0, 1, 0, 1, 0, 0], [0, 0, 1, 0, 0.5, 0.5]], 1),
        ("logistic", {}, [4, np.linspace(0, 1, 6)], 1),
        ("cost", {"scale": 3}, [4, np.linspace(-2, 2, 6)], 1.5),
        ("cost", {"type": "masked"}, [4, [0, -1234, 1, 2, -1234, 0]], 0.5),
        ("cost", {"type": "smooth"}, [4, np.linspace(-3, 3, 6)], 0.5),
        ("cost", {"type": "l1"}, [4, np.linspace(-3, 3, 6)], 1),
    ],
)
def test_the_gradient_is_a_multiple_of_the_costs(name, keys, truths, factor):
    model = model_of(name, keys, (3, 2, 1))
    check(model, normal(2, 3, 2, 1), truths, lambda x: factor * loss_of(model, x, truths)[0])


def test_a_softmax_tree_learns_the_path(tmp_path):
    model, x = model_of("softmax", {"tree": write_tree(tmp_path)}, (len(TREE), 1, 1)), normal(2, len(TREE), 1, 1)

    def loss(x):
        p = output_of(model, x)
        return -np.log(p[0, [8, 2, 0]]).sum() - np.log(p[1, 1]).sum()

    check(model, x, [8, 1], loss)
    assert loss_of(model, x, [8, 1])[0] == pytest.approx(loss(x))


def test_yolo_is_cross_entropy_and_squared_sizes():
    def loss(x):
        t = x.reshape(2, 7, 3, 4)
        slot = t[1, :, 1, 2]
        box = binary_entropy(TARGET[:2], slot[:2]) + np.sum((slot[2:4] - TARGET[2:]) ** 2) / 2
        objectness = binary_entropy(one_at((1, 1, 2), (2, 3, 4)), t[:, 4])
        return 0.5 * SIZE_WEIGHT * box + objectness + binary_entropy(np.array([0, 1]), slot[5:])

    check(model_of("yolo", KEYS, (14, 3, 4)), normal(1, 14, 3, 4), TRUTH, loss)


def test_region_is_squared_error_and_cross_entropy():
    keys = {"classes": 2, "num": 2, "anchors": (0.4, 0.4, 1.6, 1.875), "thresh": 1, "softmax": 1, "bias_match": 1}

    def loss(x):
        t = x.reshape(2, 7, 3, 4)
        slot = t[1, :, 1, 2]
        box = np.sum((np.append(sigmoid(slot[:2]), slot[2:4]) - TARGET) ** 2)
        objectness = np.sum((sigmoid(t[:, 4]) - one_at((1, 1, 2), (2, 3, 4))) ** 2)
        return (box + objectness) / 2 + np.logaddexp(*slot[5:]) - slot[6]

    check(model_of("region", keys, (14, 3, 4)), normal(1, 14, 3, 4), TRUTH, loss)


def test_detection_is_squared_error():
    def loss(x):
        classes, confidences, boxes = np.split(x.ravel(), [8, 12])
        box = np.sum((boxes[12:] - [0.25, 0, 0.5, 0.5]) ** 2)
        return (np.sum((classes[6:] - [0, 1]) ** 2) + np.sum((confidences - [0, 0, 0, 1]) ** 2) + 5 * box) / 2

    model = model_of("detection", {"classes": 2, "side": 2, "coords": 4, "coord_scale": 5}, (28, 1, 1))
    check(model, normal(1, 28, 1, 1), TRUTH, loss)


def test_gaussian_boxes_follow_the_likelihood_with_respect_to_the_output():
    model, x = model_of("Gaussian_yolo", KEYS | {"iou_normalizer": 1}, (22, 3, 4)), normal(1, 22, 3, 4) / 2

    def loss(entries):
        mean, deviation = entries[::2], entries[1::2]
        density = np.exp(-((mean - TARGET) ** 2) / (2 * deviation**2)) / (np.sqrt(2 * np.pi) * (deviation + 0.3))
        return -SIZE_WEIGHT / 2 * np.log(density + 1e-9).sum()

    box = np.s_[0, 11:19, 1, 2]
    assert_allclose(loss_of(model, x, TRUTH)[1][box], differences(loss, output_of(model, x)[box]), atol=1e-5)


@pytest.mark.parametrize("kind", [IouKind.IOU, IouKind.GIOU])
def test_the_ascent_of_overlapping_boxes_is_the_derivative_with_doubled_sizes(kind):
    boxes, truths = np.random.default_rng(0).uniform([0.4, 0.4, 0.3, 0.3], [0.6, 0.6, 0.6, 0.6], (2, 20, 4))
    slopes = differences(lambda boxes: box_iou(boxes, truths, kind).sum(), boxes)
    assert_allclose(darknet_iou_gradient(boxes, truths, kind), slopes * [1, 1, 2, 2], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "keys"),
    [("softmax", {"groups": 2}), ("region", {"classes": 2, "num": 2, "softmax": 1}), ("yolo", KEYS), ("logistic", {})],
)
def test_a_heads_operations_hand_the_gradient_back_unchanged(name, keys):
    trace = model_of(name, keys, (14, 3, 4)).trace(2, training=True)
    trace.graph.input_gradient = True
    program, x = ReferenceStore(trace.graph, float).compile(trace.graph), normal(2, 14, 3, 4)
    program.forward(x)
    program.backward({trace.outputs[-1]: -x.reshape(2, *trace.outputs[-1].shape)})
    assert_allclose(program.input_gradient(), -x)
