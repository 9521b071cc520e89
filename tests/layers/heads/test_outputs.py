import numpy as np
import pytest
from numpy.testing import assert_allclose

import darknetpy
from tests.layers.heads import loops
from tests.layers.heads.bare import INPUT_SIZE, TREE, loss_of, model_of, output_of, random_masked_case, write_tree


def tree_case(tmp_path, conditional, dialect):
    model = model_of("region", {"classes": 9, "anchors": (1, 1), "tree": write_tree(tmp_path)}, (14, 1, 1), dialect)
    x = np.append([0, 0, 0, 0, np.log(4)], np.log(conditional)).reshape(1, 14, 1, 1)
    found = model.layers[0].decode(output_of(model, x), INPUT_SIZE, 0.25)
    return dict(zip(found.class_id.tolist(), found.score.round(6).tolist(), strict=True))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("name", ["yolo", "Gaussian_yolo"])
def test_decoding_equals_the_loops(name, seed):
    keys, x = random_masked_case(np.random.default_rng(seed), name)
    model, expected = model_of(name, keys, x.shape[1:]), []
    head, output = model.layers[0], output_of(model, x)
    for image, y in enumerate(output):
        loop = loops.MaskedImage(head, y, pjreddie=False)
        for row, column, anchor, class_id in np.ndindex(3, 5, len(loop.mask), 3):
            v = loop.out[anchor, :, row, column]
            score = v[loop.o] * v[loop.o + 1 + class_id] * (1 - v[1:8:2].mean() if loop.gaussian else 1)
            if score > 0.1:
                expected.append([image, class_id, score, *loop.box(anchor, row, column)])
    assert 0 < len(expected) < 3 * 15 * len(loop.mask) * 3
    assert_allclose(np.column_stack(head.decode(output, INPUT_SIZE, 0.1)), expected, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    ("conditional", "alexeyab", "pjreddie"),
    [
        ([0.9, 0.1, 0.9, 0.05, 0.05, 0.5, 0.5, 0.05, 0.95], {8: 0.7695}, {8: 0.8}),
        ([0.9, 0.1, 0.9, 0.05, 0.05, 0.5, 0.5, 0.3, 0.7], {8: 0.567}, {2: 0.8}),
        ([0.2, 0.8, 0.9, 0.05, 0.05, 0.6, 0.4, 0.3, 0.7], {1: 0.8}, {1: 0.8}),
        ([0.5, 0.5, 0.9, 0.05, 0.05, 0.6, 0.4, 0.3, 0.7], {}, {0: 0.8}),
    ],
)
def test_a_box_in_a_tree_gets_one_node(tmp_path, conditional, alexeyab, pjreddie):
    assert tree_case(tmp_path, conditional, "alexeyab") == alexeyab
    assert tree_case(tmp_path, conditional, "pjreddie") == pjreddie


@pytest.mark.parametrize(
    ("keys", "dialect", "scores"),
    [({}, None, [0.6]), ({}, "pjreddie", [0.2 / (1 + np.exp(-3))]), ({"classfix": -1}, None, [])],
)
def test_region_classes_without_softmax(keys, dialect, scores):
    model = model_of("region", {"classes": 1, "anchors": (1, 1), **keys}, (6, 1, 1), dialect)
    output = output_of(model, np.array([0, 0, 0, 0, -np.log(4), 3]).reshape(1, 6, 1, 1))
    assert_allclose(model.layers[0].decode(output, INPUT_SIZE, 0.1).score, scores)
    assert_allclose(model.layers[0].decode(output, INPUT_SIZE, 0.3).score, [score for score in scores if score > 0.3])


def test_each_group_of_a_tree_is_a_softmax(tmp_path):
    x = np.random.default_rng(0).normal(0, 300, (2, len(TREE), 1, 1))
    y = output_of(model_of("softmax", {"tree": write_tree(tmp_path), "temperature": 200}, x.shape[1:]), x)
    for group in (slice(0, 2), slice(2, 5), slice(5, 7), slice(7, 9)):
        powers = np.exp(x[:, group] / 200)
        assert_allclose(y[:, group], powers / powers.sum(axis=1, keepdims=True))


def test_a_hopeless_guess_has_a_finite_cost_and_noloss_has_none():
    x = np.array([1000, 0], np.float32).reshape(1, 2, 1, 1)
    assert 80 < loss_of(model_of("softmax", {}, (2, 1, 1)), x, [1])[0] < 100
    cost, gradient = loss_of(model_of("softmax", {"noloss": 1}, (2, 1, 1)), x, [1])
    assert (cost, gradient.any()) == (0, False)


def test_region_equals_opencvs_test_data(real, device):
    folder = real / "opencv-layers" / "darknet"
    net, expected = (
        darknetpy.load(folder / "region.cfg", device=device),
        np.load(folder / "region.npy").reshape(845, 25),
    )
    x = np.load(folder / "region.input.npy")
    found = net.model.layers[0].decode(net.forward(x), (416, 416), -1)
    kept = expected[:, 5:] > 0
    assert kept.any()
    assert_allclose(found.box[::20], expected[:, :4], atol=1e-5)
    assert_allclose(found.score.reshape(845, 20)[kept], expected[:, 5:][kept], atol=1e-5)
