"""Loading and saving .weights files."""

import logging
import struct
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from darknetpy import DarknetError, Trainer
from darknetpy.network import weights
from darknetpy.network.network import Network
from tests.nets import INPUT, inputs_for, model_of, network_of, values_of

LAYERS = ("conv filters=2 size=3 batch_normalize=1", "max", "connected output=3", "softmax")
FIRST_LAYER, TOTAL = 4 * 2 + 2 * 36, 4 * 2 + 2 * 36 + 3 + 3 * 16
MODERN = struct.pack("<3iQ", 0, 2, 5, 640)


def detector(classes):
    anchors = f"classes={classes} num=3 anchors=1,1,2,2,3,3"
    first = (f"conv filters={2 * (5 + classes)}", f"yolo mask=0,1 {anchors}")
    return (
        "conv filters=7",
        *first,
        "route layers=0",
        "conv filters=9",
        f"conv filters={5 + classes}",
        f"yolo mask=2 {anchors}",
    )


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.weights"


def write(path, count=TOTAL, header=MODERN):
    path.write_bytes(header + np.arange(1, count + 1, dtype="<f4").tobytes())
    return path


def opened(path, *layers):
    return Network(model_of(*layers or LAYERS), path, device="reference")


@pytest.mark.parametrize(
    ("header", "transposed"),
    [
        (MODERN, False),
        (struct.pack("<3iQ", 0, 2, 0, 640), False),
        (struct.pack("<4i", 0, 1, 0, 640), False),
        (struct.pack("<3fi", 0.001, 0.9, 0.0005, 640), True),
        (struct.pack("<3fi", 0.0001, 0.9, 0.0005, 640), True),
    ],
    ids=["alexeyab", "pjreddie", "32-bit", "2015", "2015 at a rate that Darknet misreads"],
)
def test_every_header(header, transposed, path):
    net, original = opened(write(path, header=header)), path.read_bytes()
    stored = np.arange(TOTAL - 48, TOTAL) + 1
    assert net.seen == 640
    assert_array_equal(values_of(net, 2)["weights"], stored.reshape(16, 3).T if transposed else stored.reshape(3, 16))
    net.save(path)
    assert path.read_bytes() == original
    net.seen = 2**40
    net.save(path)
    assert opened(path).seen == 2**40
    assert_array_equal(values_of(opened(path), 2)["weights"], values_of(net, 2)["weights"])


@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (MODERN[:18], "only 18 bytes"),
        (MODERN, "holds 0 .* ends in layer 0"),
        (b"\n<!DOCTYPE html><html>", "HTML page, not a weights file; download the raw file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"[net]\nwidth=416\nheight=416\n", "text, not weights"),
        (
            MODERN + bytes(4 * TOTAL - 6),
            rf"\({20 + 4 * TOTAL} bytes\).*\({14 + 4 * TOTAL} bytes\).* layer 2 \[connected\]",
        ),
        (MODERN + bytes(4 * TOTAL + 4), f"needs {TOTAL} values .* holds {TOTAL + 1} .* too long"),
    ],
    ids=lambda value: value[:12],
)
def test_files_that_are_refused_change_nothing(content, message, partial, path):
    net = network_of(*LAYERS)
    before = net.forward(inputs_for(net.model))
    path.write_bytes(content)
    with pytest.raises(DarknetError, match=f"net.weights: .*{message}"):
        net.load_weights(path, partial)
    assert_array_equal(net.forward(inputs_for(net.model)), before)


def test_a_missing_file(path):
    with pytest.raises(DarknetError, match="cannot read the weights file"):
        opened(path)


def test_a_file_of_any_length_loads_or_is_refused(path):
    net, whole, accepted = network_of(*LAYERS), write(path).read_bytes(), []
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size])
        try:
            net.load_weights(path, partial=True)
        except DarknetError:
            continue
        accepted.append(size)
    assert accepted == [20 + 4 * (FIRST_LAYER + 17 * classes) for classes in range(4)]


def test_a_backbone_is_only_for_training(path, caplog):
    write(path, FIRST_LAYER)
    with pytest.raises(DarknetError, match="backbone of 1 layers"):
        opened(path)
    net = network_of(*LAYERS)
    head = values_of(net, 2)["weights"]
    with caplog.at_level(logging.INFO, "darknetpy"):
        net.load_weights(path, partial=True)
    assert "first 1 of 4 layers" in caplog.text and net.seen == 0
    assert_array_equal(values_of(net, 0)["biases"], [1, 2])
    assert_array_equal(values_of(net, 2)["weights"], head)


@pytest.mark.parametrize("classes", [1, 2, 80])
def test_fine_tuning_keeps_all_but_the_class_filters(classes, path, device):
    source, net = network_of(*detector(classes), seed=1), network_of(*detector(3), device=device)
    source.save(path)
    with pytest.raises(DarknetError, match=rf"needs \d+ values .* with {classes} classes instead of 3"):
        net.load_weights(path)
    fresh = values_of(net, 1)["weights"].reshape(2, 8, -1)
    net.load_weights(path, partial=True)
    for layer in (0, 4):
        assert_array_equal(values_of(net, layer)["weights"], values_of(source, layer)["weights"])
    got, trained = (values_of(each, 1)["weights"].reshape(2, -1, 7) for each in (net, source))
    assert_array_equal(got[:, :5], trained[:, :5])
    assert_array_equal(got[:, 5:], fresh[:, 5:])


@pytest.mark.parametrize(
    "ending",
    [
        lambda classes: (f"conv filters={classes} batch_normalize=1", "avgpool", "softmax", "cost"),
        lambda classes: (f"connected output={4 * (classes + 5)}", f"detection side=2 coords=4 classes={classes}"),
    ],
    ids=["classifier", "yolov1"],
)
def test_fine_tuning_starts_only_the_class_scores_anew(ending, path):
    source, net = network_of("conv filters=7", *ending(10), seed=1), network_of("conv filters=7", *ending(3))
    source.save(path)
    fresh = values_of(net, 1)["weights"]
    net.load_weights(path, partial=True)
    assert_array_equal(values_of(net, 0)["weights"], values_of(source, 0)["weights"])
    scores = 4 * 3 if net.model.is_detector else 3  # YOLOv1's boxes follow its four cells' class scores.
    found, theirs = (values_of(each, 1)["weights"] for each in (net, source))
    assert_array_equal(found[:scores], fresh[:scores])
    assert_array_equal(found[scores:], theirs[scores // 3 * 10 :])


def test_flipped_filters_are_stored_transposed(path):
    net, original = opened(write(path, 2 + 8), "conv filters=2 flipped=1"), path.read_bytes()
    assert_array_equal(values_of(net, 0)["weights"].reshape(2, 4), [[3, 5, 7, 9], [4, 6, 8, 10]])
    net.save(path)
    assert path.read_bytes() == original


@pytest.mark.parametrize(("key", "count"), [("dontload=1", 0), ("dontloadscales=1", 10), ("numload=1", 8)])
def test_absent_arrays_consume_no_bytes_but_are_saved(key, count, path):
    layers = (f"conv filters=2 batch_normalize=1 {key}", "conv filters=1")
    net = opened(write(path, count + 3), *layers)
    assert values_of(net, 1)["biases"] == count + 1
    assert values_of(net, 0)["scales"][1] == 1
    net.save(path)
    assert path.stat().st_size == 20 + 4 * (16 + 3)
    assert_array_equal(values_of(opened(path, *layers), 0)["weights"], values_of(net, 0)["weights"])


def test_training_honours_dontload_in_a_file_that_has_the_layer(path):
    net = network_of("conv filters=1", "conv filters=1 dontload=1")
    fresh = values_of(net, 1)["biases"]
    net.load_weights(write(path, 5 + 2), partial=True)
    assert (values_of(net, 0)["biases"], values_of(net, 1)["biases"]) == (1, fresh)


def test_dontsave_leaves_a_layer_out(path):
    network_of("conv filters=2 dontsave=1", "conv filters=1").save(path)
    assert path.stat().st_size == 20 + 4 * 3


@pytest.mark.parametrize(
    ("layer", "revision", "order"),
    [
        ("lstm", 0, "wi wf wo wg ui uf uo ug"),
        ("lstm", 5, "wf wi wg wo uf ui ug uo"),
        ("gru", 0, "wz wr wh uz ur uh"),
        ("gru", 5, "uz ur uh wz wr wh"),
    ],
)
def test_the_header_tells_the_order_of_gates(layer, revision, order, path):
    write(path, 2 * len(order.split()), struct.pack("<3iQ", 0, 2, revision, 0))
    values = values_of(Network(model_of(layer, net="inputs=1"), path, device="reference"), 0)
    assert [values[f"{name}.biases"][0] for name in order.split()] == list(range(1, len(values), 2))


def test_weights_that_diverged_give_a_warning(path, caplog):
    path.write_bytes(MODERN + np.full(TOTAL, np.nan, "<f4").tobytes())
    opened(path)
    assert "2 layer(s), first layer 0, hold NaN" in caplog.text


def test_opencv_reads_what_we_train(path, device):
    cv2 = pytest.importorskip("cv2")
    conv = "convolutional filters=8 size=3 stride=1 pad=1"
    layers = (
        f"{conv} batch_normalize=1 activation=leaky",
        f"{conv} activation=mish",
        "connected output=3 activation=linear",
    )
    net = network_of(*layers, "softmax", net=f"{INPUT} batch=2", device=device)
    x = inputs_for(net.model)
    Trainer(net).step(x, [0, 2])
    net.save(path)
    path.with_suffix(".cfg").write_text(net.model.cfg.text())
    theirs = cv2.dnn.readNetFromDarknet(str(path.with_suffix(".cfg")), str(path))
    theirs.setInput(x)
    assert theirs.forward() == pytest.approx(net.forward(x), abs=1e-3)


ODD_LAYERS = (
    *("conv filters=150 size=3 pad=1", "conv filters=150 groups=150 size=3 pad=1", "conv filters=105 groups=3"),
    *("local filters=5 size=1", "deconv filters=7 size=2", "connected output=83", "softmax"),
)


@pytest.mark.parametrize("slab", [1, 1000])
def test_slabs_of_any_size_give_the_same_parameters(device, slab, path, monkeypatch):
    model = model_of(*ODD_LAYERS)
    Network(model, device="reference").save(path)
    monkeypatch.setattr(weights, "_SLAB_VALUES", slab)
    for net in (Network(model, device=device), Network(model, path, device=device, seed=1)):
        net.save(copy := path.with_name("copy.weights"))
        assert copy.read_bytes() == path.read_bytes()


def test_a_large_layer_is_never_held_twice(path):
    model = model_of("connected output=2000", "connected output=2000")
    Network(model).save(path)
    for file in (None, path):
        tracemalloc.start()
        Network(model, file)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 1.25 * path.stat().st_size


@pytest.mark.parametrize("first", [-1, 2])
def test_rows_outside_a_parameter_are_refused(device, first):
    net = network_of("connected output=3", device=device)
    param = net.model.params[0][0]
    with pytest.raises(ValueError, match="has 3 rows, so 2 do not fit"):
        net.store.write(param, np.ones((2, *param.shape[1:])), rows=range(first, first + 2))


@pytest.mark.parametrize("rows", [None, range(1), range(3)])
def test_an_array_must_fill_the_rows_that_it_is_written_to(device, rows):
    net = network_of("connected output=3", device=device)
    for param in net.model.params[0]:
        before = net.store.read(param)
        with pytest.raises(ValueError, match="cannot reshape"):
            net.store.write(param, np.ones((2, *param.shape[1:])), rows=rows)
        assert_array_equal(net.store.read(param), before)
