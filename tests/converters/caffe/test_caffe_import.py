"""What an import makes of phases, data layers, losses and shared blobs."""

import h5py
import numpy as np
import pytest

import darknetpy
from darknetpy.converters.caffe.importing import import_model
from darknetpy.formats.caffe.schema import array_to_blob
from tests.converters.caffe.caffe_nets import assert_close, imported, in_opencv, layer, noise, source, write_net

CONV = "num_output: 4 kernel_size: 3"
TRAIN, TEST = (f"include {{ phase: {phase} }}" for phase in ("TRAIN", "TEST"))
CLASSIFIER = layer("Convolution", "conv", "data", CONV) + layer("InnerProduct", "ip", "conv", "num_output: 5")


def data(settings, phase, batch):
    more = f'top: "label" transform_param {{ {settings} }} {phase}'
    return layer("Data", "data", "", f"batch_size: {batch}", more)


def convert(folder, text, dims=None, **flags):
    return imported(*write_net(folder, text, dims)[:2], folder, **flags)


def kinds(net):
    return [each.kind for each in net.model.layers]


def test_a_block_becomes_one_section_with_its_names_and_multipliers(tmp_path):
    text = (
        source(1, 3, 8, 8)
        + layer("Convolution", "c\\n[net]", "data", CONV, "param { lr_mult: 2 } param { decay_mult: 0 }", top="x")
        + layer("BatchNorm", "bn", "x", top="x")
        + layer("Scale", "gain", "x", "bias_term: true", "param { lr_mult: 3 } param { decay_mult: 0 }", top="x")
        + layer("ReLU", "relu", "x", "negative_slope: 0.1", top="x")
    )
    net, _ = convert(tmp_path, text)
    (conv,) = net.model.layers
    assert (conv.batch_normalize, conv.activation, conv.lr_mult, conv.decay_mult) == (1, "leaky", (2, 1, 3), (1, 0))
    assert "# layer 0: c\\n[net], bn, gain, relu\n# caffe blobs: weights - - - - scales biases" in net.model.cfg.text()


def test_both_phases_become_one_net_that_trains(tmp_path):
    text = (
        data("scale: 0.5 mean_value: 10 mirror: true", TRAIN, 6)
        + data("scale: 0.5 mean_value: 10", TEST, 50)
        + CLASSIFIER
        + layer("Dropout", "drop", "ip", more=TRAIN, top="ip")
        + layer("Accuracy", "accuracy", "ip label", more=TEST)
        + layer("SoftmaxWithLoss", "loss", "ip label", more=TRAIN)
        + layer("InnerProduct", "aux", "conv", "num_output: 5", TRAIN)
        + layer("SoftmaxWithLoss", "aux_loss", "aux label", more=f"loss_weight: 0.3 {TRAIN}")
    )
    net, _ = convert(tmp_path, text, dims=(1, 3, 8, 8))
    options = net.model.options
    assert (options.batch, options.flip, options.input_scale, options.input_shift) == (6, True, (127.5,), (-5,))
    assert kinds(net) == ["convolutional", "connected", "dropout", "softmax", "route", "connected", "softmax", "route"]
    assert [net.model.layers[index].loss_weight for index in net.model.heads] == [1, 0.3]
    assert (net.model.input_shape, net.model.layers[-1].layers) == ((3, 8, 8), (-4,))
    trainer, x = darknetpy.Trainer(net), noise(6, 3, 8, 8) / 100
    losses = [trainer.step(x, [0] * 6) for _ in range(20)]
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize("first", [layer("Convolution", "conv", "data", CONV), layer("TanH", "tanh")])
def test_flags_prepare_the_pixels(tmp_path, first):
    prototxt, caffemodel, _ = write_net(tmp_path, source(2, 3, 5, 6) + first)
    net, _ = imported(prototxt, caffemodel, tmp_path, scale=0.01, mean=(10, 100, 200), bgr=True)
    x = noise(2, 3, 5, 6)
    pixels = (255 * x[:, ::-1] - np.reshape([10, 100, 200], (3, 1, 1))) * 0.01
    assert_close(net.forward(x), in_opencv(prototxt, caffemodel, pixels))


def test_a_mean_image_gives_the_size_and_the_means(tmp_path):
    image = np.broadcast_to(np.reshape([1.0, 2, 3], (1, 3, 1, 1)), (1, 3, 6, 9))
    (tmp_path / "mean.binaryproto").write_bytes(array_to_blob(image).SerializeToString())
    net, report = convert(tmp_path, data('mean_file: "far/mean.binaryproto"', "", 2) + CLASSIFIER, dims=image.shape)
    assert (net.model.input_shape, net.model.options.input_shift) == ((3, 6, 9), (-1, -2, -3))
    assert [change.affects for change in report.changes] == ["inference"]


def test_shared_blobs_are_stored_once_and_read_from_hdf5(tmp_path):
    shared, square = 'param { name: "w" } param { name: "b" }', "num_output: 3 kernel_size: 1"
    text = (
        source(2, 3, 1, 1)
        + layer("Convolution", "a/1x1", "data", square, shared)
        + layer("Convolution", "b", "a/1x1", square, shared)
        + layer("InnerProduct", "c", "b", "num_output: 3", 'param { name: "v" }')
        + layer("InnerProduct", "d", "c", "num_output: 3", 'param { name: "v" }')
    )
    prototxt, caffemodel, blobs = write_net(tmp_path, text)
    with h5py.File(tmp_path / "net.h5", "w") as file:
        for name, position in [("a/1x1", 0), ("a/1x1", 1), ("c", 0), ("c", 1), ("d", 1)]:
            file[f"data/{name}/{position}"] = blobs[name][position]
    net, _ = imported(prototxt, tmp_path / "net.h5", tmp_path)
    assert [len(params) for params in net.model.params] == [2, 0, 2, 1]
    assert_close(net.forward(noise(2, 3, 1, 1)), in_opencv(prototxt, caffemodel, noise(2, 3, 1, 1)))


def test_a_loss_between_two_computed_blobs_and_a_weight_on_a_plain_layer(tmp_path):
    text = (
        source(4, 6)
        + layer("InnerProduct", "code", "data", "num_output: 6", "loss_weight: 0.25")
        + layer("EuclideanLoss", "loss", "code data", more="loss_weight: 2")
    )
    net, _ = convert(tmp_path, text)
    x = noise(4, 6)
    y = net.forward(x).reshape(4, 6)
    expected = 0.25 * y.sum() + 2 * ((y - x) ** 2).sum() / (2 * 4)
    assert darknetpy.Trainer(net).step(x, [0] * 4) == pytest.approx(expected, rel=1e-4)


def test_dropout_spares_the_other_readers_of_its_bottom(tmp_path):
    text = (
        source(1, 64)
        + layer("TanH", "a")
        + layer("Dropout", "b", "a")
        + layer("Eltwise", "c", "a b", "coeff: 1 coeff: 0", "loss_weight: 1")
    )
    net, _ = convert(tmp_path, text)
    assert darknetpy.Trainer(net).step(noise(1, 64), [0]) == pytest.approx(np.tanh(noise(1, 64)).sum(), rel=1e-4)


def test_a_prototxt_alone_gives_a_cfg_to_train(tmp_path):
    prototxt, _, _ = write_net(tmp_path, source(1, 3, 8, 8) + CLASSIFIER + layer("Softmax", "prob", "ip"))
    import_model(prototxt, None, tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["model.cfg"]
    darknetpy.load(tmp_path / "out/model.cfg").model.check_trainable()
