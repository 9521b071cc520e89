import struct
from pathlib import Path

import numpy as np
import pytest

from tests.converters.darknet.converting import (
    CONV,
    DETECTORS,
    FEEDER,
    NET,
    YOLO,
    assert_same_output,
    converted,
    refusal,
    write_model,
)
from tests.nets import cfg_text, values_of

CFG = ["net.cfg"]


def as_of(day, *layers, net=NET, dialect="pjreddie"):
    Path("net.cfg").write_text(cfg_text(*layers, net=net))
    return "--to", "alexeyab", "--dialect", dialect, "--as-of", day


def test_a_cfg_of_2014_gets_a_net_section(real):
    result = converted("--to", "pjreddie", model=[real / "user-files/pjreddie--darknet/nist.cfg"])
    assert result.net.model.input_shape == (1, 28, 28)
    assert result.net.model.shapes[3] == (50, 4, 4)


def test_weights_inside_a_cfg_are_refused():
    Path("net.cfg").write_text("[conn]\ninput=2\noutput=1\ndata=1,2,3\n")
    assert "net.cfg:4: weights inside" in refusal("--to", "alexeyab", model=CFG)


def test_weights_of_2015_are_transposed_back():
    source = write_model("conn output=3", net="inputs=5")
    arrays = values_of(source, 0)
    header = struct.pack("<3fi", 0.0001, 0.9, 0.0005, 77)
    Path("net.weights").write_bytes(header + arrays["biases"].tobytes() + arrays["weights"].T.tobytes())
    result = converted("--to", "alexeyab")
    assert Path("out/model.weights").read_bytes()[:20] == struct.pack("<3iQ", 0, 2, 5, 77)
    assert "--dialect pjreddie" in result.printed
    assert_same_output(source, result.net)


def test_the_heads_of_2015():
    Path("net.cfg").write_text(cfg_text("conn output=48", "region classes=2 side=2 num=2 coords=4", net=NET))
    assert converted("--to", "pjreddie", model=CFG).kinds[-1] == "detection"
    Path("net.cfg").write_text(cfg_text("conn output=48", "detection coords=4 joint=1", net=NET))
    assert "early 2015" in refusal("--to", "pjreddie", model=CFG)


def test_new_coords_after_a_linear_layer():
    source = write_model(FEEDER, f"{YOLO} mask=0,1 new_coords=1")
    x = np.ones((1, 3, 32, 32), np.float32)
    expected = 1 / (1 + np.exp(-source.forward(x)))
    np.testing.assert_allclose(converted("--to", "hank-ai").net.forward(x), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("pool", "side", "then"),
    [
        ("size=2 stride=2", 7, 3),
        ("size=2 stride=1", 7, 7),
        ("size=2 stride=2 padding=1", 8, 5),
        ("size=3 stride=2", 8, 5),
        ("size=5 stride=1", 8, None),
    ],
)
def test_maxpool_padding_once_counted_one_side(pool, side, then):
    flags = as_of("2017-06-01", f"maxpool {pool}", net=f"width={side} height={side} channels=1")
    if then is None:
        assert "12x12, which no padding gives" in refusal(*flags, model=CFG)
    else:
        assert converted(*flags, model=CFG).net.model.shapes[-1] == (1, then, then)


def test_a_detector_of_early_2017_is_stretched():
    flags = as_of("2017-01-01", *DETECTORS["yolov2"], net=f"{NET} burn_in=10")
    options = converted(*flags, model=CFG).net.model.options
    assert (options.letter_box, options.power, options.burn_in) == (False, 1, 0)


def test_softmax_once_had_no_loss():
    for day, noloss in (("2017-12-25", True), ("2017-12-26", False)):
        assert converted(*as_of(day, "softmax", "cost"), model=CFG, out=day).net.model.layers[0].noloss == noloss


def test_cls_normalizer_once_weighed_objectness():
    flags = as_of("2020-05-01", FEEDER, f"{YOLO} mask=0,1 cls_normalizer=0.5", dialect="alexeyab")
    head = converted(*flags, model=CFG).net.model.layers[-1]
    assert (head.obj_normalizer, head.cls_normalizer) == (0.5, 1)


@pytest.mark.parametrize(
    ("day", "layers", "words"),
    [
        ("2016-01-01", ["conv size=2 pad=1"], "pad=1 then"),
        ("2016-10-01", DETECTORS["yolov2"], "decoded boxes"),
        ("2016-10-01", [CONV, "maxpool stride=2"], "short-lived formula"),
    ],
)
def test_what_cannot_be_said_today(day, layers, words):
    assert words in refusal(*as_of(day, *layers), model=CFG)
