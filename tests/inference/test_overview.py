"""The second pass, over a shrunken input, which finds large objects."""

import numpy as np
import pytest

from darknetpy.converters.onnx.verify import own_outputs
from darknetpy.network.overview import overview_of
from darknetpy.zoo import imports
from tests.nets import network_of
from tests.zoo.onnx.test_importing import close, exported_and_loaded


def red_cell_finder(keys):
    """Its boxes are its cells of 8 pixels, and it scores a cell that is all red."""
    layers = "conv filters=5 size=8 stride=8 activation=linear", "anchor_free classes=1"
    net = network_of(*layers, net=f"width=96 height=72 channels=3 {keys}")
    biases, weights = net.model.params[0]
    values = np.zeros(weights.shape)
    values[4, 0] = 1
    net.store.write(weights, values)
    net.store.write(biases, np.array([*[np.log(0.5)] * 4, -60]))
    return net


@pytest.mark.parametrize(
    ("keys", "large"),
    [("", 0), ("overview=3", 1), ("overview=3 overview_from=23", 1), ("overview=3 overview_from=25", 0)],
)
def test_it_adds_the_large_boxes_in_their_place(keys, large):
    image = np.zeros((72, 96, 3), np.uint8)
    image[24:48, 48:72, 0] = 255
    boxes = [each.box for each in red_cell_finder(keys).detect(image)]
    assert len(boxes) == 9 + large
    assert [box for box in boxes if box[2] > 9] == [pytest.approx((48, 24, 24, 24), abs=1e-3)] * large


def test_it_averages_whole_blocks_and_pads_to_the_stride():
    x = np.random.default_rng(0).random((2, 3, 72, 96), np.float32)
    small = overview_of(red_cell_finder("overview=5").model, 72, 96).of(x)
    assert small.shape == (2, 3, 32, 32) and (small[:, :, 14:] == 0.5).all() and (small[..., 19:] == 0.5).all()
    close(small[..., :14, :19], x[..., :70, :95].reshape(2, 3, 14, 5, 19, 5).mean(axis=(3, 5)), 1e-6)


def test_an_export_has_it_with_one_copy_of_the_weights_and_is_imported_again(tmp_path, monkeypatch):
    monkeypatch.setattr(imports, "cache_folder", lambda: tmp_path / "cache")
    layers = "conv filters=64 size=8 stride=8 activation=leaky", "conv filters=6 activation=linear"
    keys = "width=96 height=64 channels=3 overview=3 overview_from=40"
    net = network_of(*layers, "anchor_free classes=2", net=keys)
    again, x = exported_and_loaded(net, tmp_path), np.random.default_rng(0).random((1, 3, 64, 96), np.float32)
    assert (tmp_path / "out/model.onnx").stat().st_size < 1.5 * (tmp_path / "a.weights").stat().st_size
    assert (again.model.options.overview, again.model.options.overview_from) == (3, 40)
    for found, expected in zip(own_outputs(again, x), own_outputs(net, x), strict=True):
        assert found.shape[1] == 12 * 8 + 4 * 4
        close(found, expected)
