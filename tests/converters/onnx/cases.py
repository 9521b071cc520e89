"""Nets that cover every rule and decoder, and the measure that runtimes are held to."""

import numpy as np

import darknetpy
from darknetpy.data.images import read_image
from darknetpy.data.transforms.resize import resize_to_input
from tests.layers.test_gradients import NETS
from tests.test_conformance import ROOT, error, open_case, read_floats, read_json

LIMIT = 2e-4
RECURRENT = ("rnn", "crnn", "gru", "lstm")
CASES = sorted(path for path in (ROOT / "forward").iterdir() if path.name not in RECURRENT)
ANCHORS = "num=2 anchors=1,2,3,1.5"
TREE = (-1, -1, 0, 0, 0, 1, 2, 2, 6, 8, 8)
LAYER_NETS = [
    *(layers for layers in NETS if not layers[0].startswith(RECURRENT)),
    ["dropout"],
    ["conv filters=3 size=3 pad=1 xnor=1"],
    ["crop crop_height=3 crop_width=3"],
    ["maxpool size=2 stride=4 padding=3"],
    ["local_avgpool size=2 stride=4 padding=3"],
    ["lrn size=9 alpha=0.01 kappa=2"],
    ["conv filters=3 stride=2", "upsample", "shortcut from=0 alpha=0.5 beta=2"],
    ["local_response size=3 alpha=0.5 beta=-0.5"],
    ["pooling pool=ave size=3 stride=2"],
    ["softmax_loss axis=2"],
    ["logistic"],
    ["connected output=6", "softmax groups=2 temperature=3", "cost"],
    ["connected output=11", "softmax tree=tree"],
]
HEAD_NETS = [
    ["conv filters=7 activation=linear", "anchor_free classes=3"],
    *(
        [
            f"conv filters={count} activation=linear",
            "conv filters=3 activation=linear",
            f"anchor_free classes=3 boxes_from=0 {keys}",
        ]
        for count, keys in (
            (4, "box_code=distance"),
            (20, "box_code=distribution"),
            (5, "box_code=centre objectness=1"),
        )
    ),
    ["conv filters=16 activation=linear", f"yolo classes=3 {ANCHORS} scale_x_y=1.2"],
    ["conv filters=8 activation=logistic", f"yolo classes=3 {ANCHORS} mask=1 new_coords=1 scale_x_y=2"],
    [
        "conv filters=6",
        f"yolo classes=1 {ANCHORS} mask=1",
        "conv filters=9 stride=2",
        f"yolo classes=4 {ANCHORS} mask=0",
    ],
    *(
        ["conv filters=22 activation=linear", f"Gaussian_yolo classes=2 {ANCHORS} yolo_point={point}"]
        for point in ("center", "left_top", "right_bottom")
    ),
    *(
        ["conv filters=32 activation=linear", f"region classes=11 {ANCHORS} {keys}"]
        for keys in ("softmax=0", "softmax=1", "softmax=1 classfix=-1", "tree=tree")
    ),
    *(
        ["connected output=117 activation=linear", f"detection classes=3 side=3 num=2 coords=4 {keys}"]
        for keys in ("sqrt=0", "sqrt=1 softmax=1")
    ),
]


def assert_same(found, expected):
    assert [y.shape for y in found] == [y.shape for y in expected]
    assert max(map(error, found, expected)) <= LIMIT


def real_models(real):
    """Each with a batch of two photographs."""
    cfgs = sorted((real / "darknet-models").glob("*/*.cfg"))
    assert len(cfgs) >= 7
    for cfg in cfgs:
        net = darknetpy.load(cfg, *cfg.parent.glob("*.weights"), *cfg.parent.glob("*.backup"))
        x = np.empty((2, *net.model.input_shape), np.float32)
        for row, name in zip(x, ("dog.jpg", "scream.jpg"), strict=True):
            resize_to_input(read_image(real / "darknet-models/images" / name), row, net.model.resize_mode)
        yield net, x


def conformance_case(folder):
    """The net, its input, and the outputs that C Darknet gives."""
    case, net, x = open_case(folder, "reference")
    if net.model.is_detector:
        boxes = read_json(folder, "boxes")["boxes"]
        expected = [
            np.reshape([box[key] for box in boxes], (len(x), len(boxes) // len(x), -1)) for key in ("box", "scores")
        ]
    else:
        expected = [read_floats(folder / "output.f32").reshape(case["output_shape"])]
    return net, x, expected
