"""What building a model accepts, warns of and refuses."""

import re

import numpy as np
import pytest

from darknetpy import DarknetError
from darknetpy.formats.cfg import parse_cfg
from darknetpy.graph.graph import Shape
from darknetpy.layers.base import LAYERS
from darknetpy.layers.heads.base import Head
from darknetpy.layers.options import choices_of, keys_of
from darknetpy.network.model import build_model
from tests.nets import INPUT, cfg_text, inputs_for, model_of, network_of

ERRORS = [  # the layers, the text of the line that the message must name, and part of the message
    (["conv activation=laeky"], "activation=laeky", "unknown activation 'laeky'; the nearest known name is leaky"),
    (["upsampel"], "[upsampel]", "the nearest known one is [upsample]"),
    (["conv_lstm"], "[conv_lstm]", "is not implemented"),
    (["conv coordconv=1"], "coordconv=1", "coordconv changes the result and is not implemented"),
    (["conv filters=many"], "filters=many", "must be a number"),
    (["conv filters=0"], "filters=0", "must be at least 1"),
    (["conv filters=" + "9" * 5000], "filters=" + "9" * 5000, "must be at most"),
    (["upsample scale=1e999"], "scale=1e999", "must be at most"),
    (["conv filters=3 groups=2"], "groups=2", "must divide"),
    (["conv size=5"], "size=5", "does not fit its 6x4x4 input"),
    (["conv size=3 dilation=2"], "dilation=2", "odd size with pad=1"),
    (["conv filters=2", "conv filters=2 share_index=0"], "share_index=0", "not a convolution with weights of shape"),
    (["max", "conv share_index=0"], "share_index=0", "not a convolution"),
    (["conv filters=4", "conv filters=4 batch_normalize=1 share_index=0"], "share_index=0", "no batch norm to share"),
    (["deconv padding=3"], "padding=3", "leaves no output"),
    (["local size=5 pad=1"], "pad=1", "needs size=3"),
    (["max size=2 padding=4"], "padding=4", "only padding"),
    (["max maxpool_depth=1 out_channels=5"], "out_channels=5", "must not exceed its 4"),
    (["max", "route"], "[route]", "names no layers"),
    (["max", "route layers=,"], "layers=,", "lists nothing"),
    (["max", "route layers=1"], "layers=1", "not an earlier layer"),
    (["max", "route layers=-2"], "layers=-2", "not an earlier layer"),
    (["max", "route layers=0 groups=3"], "groups=3", "must divide"),
    (["max", "route layers=0 groups=2 group_id=2"], "group_id=2", "must be below"),
    (["max", "shortcut"], "[shortcut]", "names no layer"),
    (["max", "max stride_x=2", "shortcut from=0"], "from=0", "different aspect ratios"),
    (["max", "max stride=2", "shortcut from=0 weights_type=per_layer"], "from=0", "unequal size"),
    (["max", "shortcut from=0,0 alpha=2"], "from=0,0", "one source"),
    (["max", "conv", "sam from=0"], "from=0", "must give 6x4x4, not 6x4x1"),
    (["max", "max", "scale_channels from=0"], "from=0", "must give 1x1x4"),
    (["upsample stride=0"], "stride=0", "must not be 0"),
    (["reorg3d stride=4"], "stride=4", "does not divide"),
    (["conv filters=3", "reorg stride=2"], "stride=2", "multiple of 4 channels"),
    (["crop crop_width=7"], "crop_width=7", "is larger than"),
    (["crnn size=3"], "size=3", "must keep its size"),
    (["conv filters=255", "yolo classes=3 num=3 anchors=1,1,2,2,3,3"], "filters=255", "set filters=24"),
    (["conv filters=2000000000"], "[conv]", "the limit is 2,147,483,647"),
    (["connected output=20000000"], "[connected]", "the limit is 1,073,741,824"),
]


@pytest.mark.parametrize(("layers", "line", "message"), ERRORS, ids=[layers[-1][:40] for layers, *_ in ERRORS])
def test_errors_name_the_line_and_the_cause(layers, line, message):
    number = cfg_text(*layers).split("\n").index(line) + 1
    with pytest.raises(DarknetError, match=f"^net.cfg:{number}: .*{re.escape(message)}"):
        model_of(*layers)


@pytest.mark.parametrize(
    ("layers", "net", "message"),
    [
        ([], INPUT, "has no layers"),
        (["max"], "width=4 channels=3", "gives no height"),
        (["max", "net"], INPUT, "may only be the first section"),
        (["max"], f"{INPUT} policy=stpes", "nearest known name is steps"),
        (["max"], f"{INPUT} dialect=caffe", "net.cfg:5: unknown dialect"),
        (["lstm", "lstm"], "inputs=1 time_steps=4096", "over 200,000 operations"),
    ],
)
def test_errors_in_the_whole_net(layers, net, message):
    with pytest.raises(DarknetError, match=message):
        model_of(*layers, net=net)


@pytest.mark.parametrize(("stride", "sizes"), [(2, "100x48 or 102x48"), (3, "99x48 or 102x48"), (8, "96x48 or 104x48")])
def test_a_route_of_unequal_maps_suggests_sizes_from_the_nets_stride(stride, sizes):
    layers = ("max", f"max stride={stride}", f"upsample stride={stride}", "route layers=0,2", "conv")
    with pytest.raises(DarknetError, match=rf"layer 3 \[route\].* 101x48x3 and 10.x48x3.* is {stride},.* {sizes}$"):
        model_of(*layers, net="width=101 height=48 channels=3")


@pytest.mark.parametrize(
    ("layer", "channels", "warning"),
    [
        ("conv filtres=3", 1, ":6: [conv] has no key 'filtres', so it is ignored; the nearest known key is filters"),
        ("conv filtres=3", 1, "the nearest known key is filters"),
        ("conv filters=3 size=1 filters=5", 3, ":8: filters is given twice; line 6 wins"),
        ("conv filters", 1, ":6: filters has no value"),
        ("conv filters=2.9", 2, "is read as 2"),
        ("conv filters=1e1", 1, "is read as 1"),
        ("upsample scale=0,5", 4, "is read as 0"),
        ("route layers=0,0,", 8, "stray comma"),
        ("crop saturation=1.5", 4, "[crop] ignores saturation"),
    ],
)
def test_warnings(layer, channels, warning, caplog):
    layers = ["max", layer] if layer.startswith("route") else [layer]
    assert model_of(*layers).shapes[-1].c == channels
    (message,) = caplog.messages
    assert warning in message


def test_a_repeated_warning_is_given_once_and_later_graphs_give_none(caplog):
    model_of(*["max pad=1"] * 5).trace(2, training=True)
    (message,) = caplog.messages
    assert message.endswith("(5 times, first on lines 6, 8, 10)")


def test_harmless_text_gives_no_warning(caplog):
    text = cfg_text("CONV filters=3.0 binary=0 bin_output=1 activation=leaky#x", "route layers=-1#a,b")
    model = build_model(parse_cfg(text, "net.cfg"))
    assert (model.layers[0].activation, model.shapes[1].c, caplog.messages) == ("leaky", 3, [])


@pytest.mark.parametrize(
    ("net", "layer"), [("adversarial_lr=1", "max"), ("", "dropout dropblock=1"), ("", "max clip=1")]
)
def test_unimplemented_training_keys_stop_only_training(net, layer):
    model = model_of(layer, "softmax", net=f"{INPUT} {net}")
    with pytest.raises(DarknetError, match="changes training and is not implemented"):
        model.check_trainable()


def test_the_cfg_records_its_dialect():
    model = model_of("conv batch_normalize=1", "dropout", dialect="pjreddie")
    again = build_model(parse_cfg(model.cfg.text(), "saved.cfg"))
    assert (again.options, again.layers) == (model.options, model.layers)
    assert not build_model(model.cfg, "alexeyab").options.letter_box
    assert model_of("max", dialect="alexeyab").cfg.text() == cfg_text("max")


def test_shapes_parameters_and_flops():
    model = model_of("conv filters=6 size=3 groups=2 batch_normalize=1", "max stride=2", "connected output=5", "soft")
    assert model.shapes == (Shape(6, 2, 4), Shape(6, 1, 2), Shape(5, 1, 1), Shape(5, 1, 1))
    assert [sum(param.size for param in params) for params in model.params] == [4 * 6 + 6 * 18, 0, 5 + 60, 0]
    assert model.flops == (2 * 48 * 18, 0, 120, 0)
    assert (model.heads, model.classes, model.is_detector, model.prediction_layer(3)) == ((3,), 5, False, 2)
    assert model.accepts(4, 5) and not model.accepts(8, 8) and not model.accepts(2, 2)


def random_layer(rng):
    kind = rng.choice(sorted(name for name, layer in LAYERS.items() if not issubclass(layer, Head)))
    keys = []
    for name, key in keys_of(LAYERS[kind]).items():
        if name in ("from", "layers") or (name == "share_index" and rng.random() < 0.1):
            keys.append(f"{name}={rng.integers(-2, 1)}" + ",-1" * (name == "layers" and rng.random() < 0.5))
        elif name != "share_index" and rng.random() < 0.25:
            keys.append(f"{name}={rng.choice(choices_of(key) or [0, 1, 1, 2, 2, 3, 4])}")
    return " ".join([kind, *keys])


def test_a_random_net_is_refused_or_runs_alike_on_both_back_ends():
    rng, built = np.random.default_rng(0), 0
    for _ in range(500):
        layers = ("conv filters=4", random_layer(rng), random_layer(rng), "cost")
        try:
            model = model_of(*layers)
        except DarknetError as error:
            assert re.match(r"net\.cfg:\d+: ", str(error))
            continue
        built += 1
        x, nets = inputs_for(model), [network_of(*layers, device=device) for device in ("cpu", "reference")]
        got, expected = (net.forward(x) for net in nets)
        assert expected.shape in ((2, *model.shapes[-1]), (2, model.classes))
        np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-3, err_msg=str(layers))
        got, expected = (net.accumulate_gradients(x, [0, 0], np.random.default_rng(0)) for net in nets)
        assert got == pytest.approx(expected, rel=1e-2, nan_ok=True), layers
    assert built > 100


def test_letter_case_changes_nothing(caplog):
    text = "[net]\nwidth=8\nheight=8\nchannels=3\nB1=0.5\npolicy=poly\ndialect=pjreddie\n"
    text += "[convolutional]\nfilters=5\nactivation=leaky\n"
    clean, *others = (build_model(parse_cfg(each, "a.cfg")) for each in (text, text.upper(), text.lower()))
    assert clean.options.B1 == 0.5
    assert [(model.options, model.layers) for model in others] == [(clean.options, clean.layers)] * 2
    assert not caplog.records
