import struct
from pathlib import Path

import numpy as np
import pytest

from darknetpy.converters.forks import vocabulary
from darknetpy.layers.base import LAYERS
from darknetpy.layers.net import NetOptions
from darknetpy.layers.options import Dialect, keys_of
from tests.converters.darknet.converting import (
    CONV,
    DETECTORS,
    DOWN,
    FEEDER,
    NET,
    YOLO,
    assert_same_output,
    converted,
    refusal,
    write_model,
)
from tests.nets import values_of

PJ, AB, HANK = "pjreddie", "alexeyab", "hank-ai"
SEQUENCE = "inputs=5 time_steps=3"
LINEAR = "conv filters=4 activation=linear"

# name: source dialect, target, layers, the result's kinds if they differ, [net]
REWRITES = {
    "several sources": (AB, PJ, [CONV, CONV, CONV, "shortcut from=-2,0 activation=relu", "route layers=3,-4"], 6),
    "strided 1x1": (AB, PJ, [CONV, f"{LINEAR} stride=2", "route layers=1", "upsample", "route layers=-1,0"], 6),
    "equal strides": (AB, PJ, [f"{CONV} stride_x=2 stride_y=2", "maxpool stride=3 stride_x=2 stride_y=2"], 2),
    "shared weights": (AB, PJ, [CONV, CONV, f"{CONV} share_index=1", f"{CONV} share_index=-1"], 4),
    "xnor groups": (AB, PJ, [CONV, f"{CONV} xnor=1 groups=2"], 2),
    "empty": (AB, HANK, [CONV, "empty", CONV], 3),
    "larger source": (PJ, AB, [CONV, DOWN, "shortcut from=-2 activation=leaky", "route layers=2,1"], 7),
    "narrower source": (PJ, HANK, [CONV, "conv filters=2", CONV, "shortcut from=1"], 6),
    "batchnorm": (PJ, AB, [CONV, "batchnorm"], 2),
    "per_layer": (AB, HANK, [CONV, CONV, "shortcut from=-2 weights_type=per_layer"], 3),
    "crnn": (AB, PJ, ["crnn output=3 hidden=2 padding=1 batch_normalize=1"], 1, f"{NET} time_steps=2"),
    "crnn back": (PJ, AB, ["crnn output_filters=3 hidden_filters=2"], 1, f"{NET} time_steps=2"),
    "gates": (AB, PJ, ["lstm output=4 batch_normalize=1", "gru output=3"], 2, SEQUENCE),
    "gates back": (PJ, AB, ["gru output=3", "lstm output=4", "rnn output=3 hidden=9"], 3, SEQUENCE),
    "own names": (AB, PJ, ["conv activation=identity", "conv activation=sigmoid", "conv activation=revleaky"], 3),
    "own input": (AB, PJ, [CONV, "route layers=0"], 3, f"{NET} input_padding=2 input_scale=2,3,4 input_shift=-1"),
    "own softmax": (AB, HANK, ["conn output=4 activation=softmax", "cost type=cross_entropy_multiclass"], 2),
    "connections": (AB, PJ, ["conv filters=2 connections=0,2"], 1),
    "subsampling": (AB, AB, [CONV, "local_avgpool size=2 stride=2 trainable=1 activation=tanh", "route layers=1"], 4),
    "caffe's pools": (AB, HANK, [CONV, "pooling size=3 stride=2", "pooling pool=ave size=3 stride=2"], 3),
    "caffe's padding": (AB, PJ, ["pooling size=3 stride=2 padding=1", "pooling pool=ave global_pooling=1"], 2),
    "caffe's sums": (AB, AB, [CONV, "scale", "eltwise from=0", "eltwise from=1 operation=prod"], 4),
    "caffe's windows": (AB, AB, ["conv size_x=3 size_y=3 dilation=2 padding_x=2 padding_y=2"], 1),
    "caffe's ending": (
        AB,
        PJ,
        ["conv activation=relu negative_slope=.1", "flatten", "conn output=3", "softmax_loss"],
        4,
    ),
    "caffe's sharing": (AB, HANK, [CONV, CONV, f"{CONV} weights_from=1 biases_from=0"], 3),
}


@pytest.mark.parametrize("name", REWRITES)
def test_a_rewrite_keeps_the_output_there_and_back(name):
    dialect, fork, layers, count, *net = REWRITES[name]
    source = write_model(*layers, net=net[0] if net else NET, dialect=dialect)
    there = converted("--to", fork, "--dialect", dialect)
    assert len(there.kinds) == count
    assert_same_output(source, there.net)
    for kind, section in zip(["net", *there.kinds], there.sections, strict=True):
        assert {line.key for line in section.entries()} <= {*vocabulary.KEYS[Dialect(fork)][kind], "dialect"}
    if name != "per_layer":
        assert_same_output(source, converted("--to", dialect, model=["out"], out="back").net)


REFUSALS = [
    (AB, PJ, [CONV, "conv activation=mish"], "activation=mish", "alexeyab"),
    (AB, PJ, [CONV, "route layers=-1 groups=2"], "groups=2", "retrain"),
    (AB, PJ, [f"{CONV} dilation=2"], "dilation=2", "retrain"),
    (AB, PJ, [f"{CONV} stride_x=2"], "stride_x=2", "one stride"),
    (AB, PJ, [f"{DOWN} antialiasing=1"], "antialiasing=1", "retrain"),
    (AB, PJ, ["conv padding=1"], "padding=1", "retrain"),
    (AB, PJ, [FEEDER, f"{YOLO} mask=0,1 scale_x_y=1.1"], "scale_x_y=1.1", "--to yolov3"),
    (AB, PJ, [CONV, "reorg3d stride=2"], "[reorg3d]", "[reorg]"),
    (AB, PJ, [CONV, "batchnorm"], "[batchnorm]", "--fold-batchnorm"),
    (AB, PJ, ["rnn output=3 hidden=2"], "hidden=2", "equal to output"),
    (AB, PJ, [FEEDER, "region classes=2 num=2 anchors=1,1,2,2 softmax=0"], "softmax=0", "retrain"),
    (AB, PJ, ["pooling pool=ave size=2 stride=2"], "[pooling]", "onnx"),
    (AB, AB, ["pooling pool=ave size=3 padding=1"], "[pooling]", "onnx"),
    (AB, AB, ["conv activation=relu negative_slope=0.3"], "negative_slope=0.3", "onnx"),
    (AB, AB, ["conv size_x=3"], "size_x=3", "square"),
    (PJ, AB, [CONV, CONV, "shortcut from=0 alpha=2"], "alpha=2", "pjreddie"),
    (PJ, AB, [DOWN, "upsample", "shortcut from=0"], "from=0", "pjreddie"),
    (PJ, AB, ["gru output=2 tanh=1"], "tanh=1", "retrain"),
    (PJ, AB, [CONV, "deconv"], "[deconv]", "pjreddie"),
    (HANK, AB, [CONV, CONV, "shortcut from=0 weights_type=per_feature"], "weights_type=per_feature", "hank-ai"),
    (AB, HANK, [CONV, "reorg stride=2"], "[reorg]", "[reorg3d]"),
    (AB, HANK, DETECTORS["yolov1"], "[detection]", "--to yolov3"),
]


@pytest.mark.parametrize(("dialect", "fork", "layers", "culprit", "way_out"), REFUSALS)
def test_a_refusal_gives_the_line_and_a_way_out(dialect, fork, layers, culprit, way_out):
    write_model(*layers, dialect=dialect)
    line = Path("net.cfg").read_text().splitlines().index(culprit) + 1
    message = refusal("--to", fork, "--dialect", dialect)
    assert f"Error: net.cfg:{line}: " in message
    assert way_out in message.partition(";")[2]


def test_a_meaning_that_moves_into_the_weights_needs_them():
    write_model(CONV, net=f"{NET} input_scale=2")
    assert "give the weights" in refusal("--to", PJ, model=["net.cfg"])


def test_hank_ai_needs_sides_that_32_divides():
    write_model(*DETECTORS["yolov2"], net="width=32 height=40 channels=3")
    assert "--size 32x64" in refusal("--to", HANK)
    assert converted("--to", HANK, "--size", "32x64").net.model.input_shape == (3, 64, 32)


@pytest.mark.parametrize(("dialect", "fork"), [(PJ, AB), (AB, PJ)])
def test_quiet_channels_keep_their_gain(dialect, fork):
    source = write_model(CONV, dialect=dialect)
    (variance,) = (param for param in source.model.params[0] if param.name == "rolling_variance")
    source.store.write(variance, np.float32([0, 1e-7, 2e-5, 1]))
    source.save("net.weights")
    result = converted("--to", fork, "--dialect", dialect).net
    x = np.random.default_rng(0).random((1, 3, 32, 32), np.float32)
    for found, expected in zip(result.forward(x)[0], source.forward(x)[0], strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5 * abs(expected).max())
    assert (values_of(result, 0)["rolling_variance"] >= 0).all()


def test_pjreddies_defaults_are_written_out_and_classified():
    write_model("dropout", *DETECTORS["yolov3"][:4], net=f"{NET} adam=1 mosaic=1", dialect=PJ)
    result = converted("--to", AB, "--dialect", PJ)
    net, dropout, *_, head = result.sections
    assert [net.get(key) for key in ("letter_box", "eps", "mosaic", "dialect")] == ["1", "0.0000001", None, None]
    assert (dropout.get("probability"), head.get("iou_normalizer"), head.get("max")) == ("0.5", "1", "90")
    inference, _, rest = result.printed.partition("only training:")
    assert "letter_box=1 added" in inference
    assert "mosaic=1 removed" in rest
    assert Path("out/model.weights").read_bytes()[:20] == struct.pack("<3iQ", 0, 2, 5, 640)


def test_yolov1_is_stretched_in_both_forks():
    write_model(*DETECTORS["yolov1"], dialect=PJ)
    result = converted("--to", AB, "--dialect", PJ)
    assert result.sections[0].get("letter_box") is None
    assert "affect inference" not in result.printed


def test_what_pjreddie_lacks_is_dropped_and_listed():
    layers = FEEDER + " init_scale=2 lr_mult=2", f"{YOLO} mask=0,1 nms_kind=diounms iou_loss=ciou scale_x_y=1 max=500"
    write_model(*layers, net=f"{NET} policy=sgdr flip=0")
    result = converted("--to", PJ)
    inference, training = result.printed.split("affect nothing:")[0].split("only training:")
    assert all(word in inference for word in ("letterboxed", "nms_kind=diounms"))
    assert all(word in training for word in ("iou_loss=ciou", "max=500", "flip=0", "policy=poly"))
    assert result.net.model.options.dialect == PJ
    assert result.sections[1].get("learning_rate") == "2"
    assert Path("out/model.weights").read_bytes()[:12] == struct.pack("<3i", 0, 2, 0)


MESSY = """\ufeff; top
[NET] # the input
Width = 32
height=32
channels=3
decay=5e-4
decay=1
b1=.8
gamma=2
max_crop=64

# first
[conv]
filters=14.9
activation=LINEAR # plain
colour=blue
size=
[gaussian_yolo]
classes=5
anchors=4,5  8,6,
""".replace("\n", "\r\n")
TIDY = """# top
[net]
# the input
width=32
height=32
channels=3
decay=0.0005

# first
[conv]
filters=14
# plain
activation=linear
[Gaussian_yolo]
classes=5
anchors=4,5
"""


def test_hank_ai_gets_plain_text_with_its_comments_in_order():
    Path("net.cfg").write_bytes(MESSY.encode())
    converted("--to", HANK, model=["net.cfg"])
    assert [path.name for path in Path("out").iterdir()] == ["model.cfg"]
    assert Path("out/model.cfg").read_bytes() == TIDY.encode()


def test_a_clean_model_comes_through_byte_for_byte():
    write_model(text="# mine\n[net]\nwidth = 32\nheight=32\nchannels=3\n\n# one\n[conv]\nbatch_normalize=1\n")
    converted("--to", HANK)
    for suffix in ("cfg", "weights"):
        assert Path(f"out/model.{suffix}").read_bytes() == Path(f"net.{suffix}").read_bytes()


def test_layers_that_the_old_file_lacked_are_in_the_new_one():
    source = write_model(CONV, f"{CONV} dontload=1 dontsave=1", CONV)
    result = converted("--to", AB)
    assert not any(result.sections[2].get(key) for key in ("dontload", "dontsave"))
    np.testing.assert_array_equal(values_of(result.net, 2)["weights"], values_of(source, 2)["weights"])


def test_a_tree_file_travels():
    Path("classes.tree").write_text("a -1\nb -1\nc 0\nd 0\n")
    source = write_model("conn output=4", "softmax tree=classes.tree")
    converted("--to", PJ)
    Path("classes.tree").unlink()
    assert_same_output(source, converted("--to", AB, model=["out"], out="back").net)


@pytest.mark.parametrize("fork", Dialect)
def test_every_key_is_classified(fork):
    """A new key needs a place in vocabulary.py. Until it has one it is refused, with no advice of its own."""
    classified = {"dialect", *vocabulary.TRAINING_ONLY, *vocabulary.PROCESSING, *vocabulary.REMEDIES}
    for kind, options in {"net": NetOptions, **{cls.section_names[0]: cls for cls in LAYERS.values()}}.items():
        if read := vocabulary.KEYS[fork].get(kind):
            keys = keys_of(options)
            assert keys.keys() - read - classified == set(), kind
            assert not [name for name in read & keys.keys() if "own key" in keys[name].option.help], kind
