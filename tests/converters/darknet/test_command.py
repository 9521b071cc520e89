import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from darknetpy.converters import forks, yolo_versions
from tests.converters.darknet.converting import (
    CONV,
    DETECTORS,
    assert_same_output,
    converted,
    refusal,
    run,
    write_model,
)
from tests.nets import values_of

MODEL = ("net.cfg", "net.weights")


@pytest.fixture(autouse=True)
def source(in_an_empty_folder):
    return write_model(*DETECTORS["yolov2"])


@pytest.mark.parametrize("name", ["model.cfg", "model.weights", "model.names"])
def test_nothing_is_overwritten_or_left_to_pass_for_part_of_the_result(name):
    Path("out").mkdir()
    Path("out", name).write_text("mine")
    done = run("net.cfg", "--to", "pjreddie", "--out", "out")
    assert (done.exit_code, "overwrites nothing" in done.stderr) == (1, True)
    assert [(path.name, path.read_text()) for path in Path("out").iterdir()] == [(name, "mine")]


def test_out_may_hold_other_files_but_not_be_one():
    converted("--to", "pjreddie", out=".")
    assert sorted(path.name for path in Path().iterdir()) == ["model.cfg", "model.weights", *MODEL]
    assert "not a folder" in run(*MODEL, "--to", "pjreddie", "--out", "net.cfg/deep").stderr


def test_a_run_folder_brings_its_best_weights_and_its_names(source):
    Path("run").mkdir()
    Path("net.cfg").rename("run/model.cfg")
    Path("net.weights").rename("run/best.weights")
    Path("run/model.names").write_text("cat\ndog\n")
    result = converted("--to", "hank-ai", model=["run"])
    assert result.net.names == ("cat", "dog")
    np.testing.assert_equal(values_of(result.net, 0), values_of(source, 0))
    assert converted("--classes", 3, model=["run"], out="three").net.names == ()


def test_names_describe_the_result_and_edits_reach_onnx():
    Path("new.names").write_text("a\nb\nc\n")
    assert "3 names for 2 classes" in refusal("--to", "onnx", "--names", "new.names")
    done = run(*MODEL, "--to", "onnx", "--classes", 3, "--size", "64x32", "--names", "new.names", "--out", "out")
    assert done.exit_code == 0, done.output
    assert [path.name for path in Path("out").iterdir()] == ["model.onnx"]
    model = onnx.load("out/model.onnx")
    assert [side.dim_value for side in model.graph.input[0].type.tensor_type.shape.dim[1:]] == [3, 32, 64]
    assert json.dumps(["a", "b", "c"]) in [entry.value for entry in model.metadata_props]


def test_a_bundled_cfg_is_verified_on_random_weights():
    done = run("classifier-tiny", "--to", "pjreddie", "--out", "out")
    assert "Verified: the outputs" in done.stdout
    assert [path.name for path in Path("out").iterdir()] == ["model.cfg"]


def test_cut_weights_name_the_layer():
    Path("net.weights").write_bytes(Path("net.weights").read_bytes()[:600])
    assert "ends in layer 1 [convolutional]" in refusal("--to", "pjreddie")


@pytest.mark.parametrize(
    "words",
    [
        MODEL,
        ("net.weights", "--to", "onnx"),
        (*MODEL, "--to", "darknetpy"),
        ("net.prototxt", "--to", "onnx"),
        ("net.prototxt", "--to", "darknetpy", "--classes", "2"),
        (*MODEL, "--to", "onnx", "--bgr"),
        (*MODEL, "--to", "alexeyab", "--as-of", "2017-01-01"),
        (*MODEL, "--size", "0x32"),
        (*MODEL, "--layers", "0"),
        ("net.prototxt", "--to", "darknetpy", "--mean", "1,nan"),
    ],
)
def test_bad_usage(words):
    assert "Error: " in refusal(model=words, status=2)


@pytest.mark.parametrize(("model", "layer"), [(MODEL, CONV), (MODEL[:1], CONV), (MODEL, f"{CONV} xnor=1")])
def test_verification_catches_a_slip_at_the_start_of_a_deep_net(model, layer, monkeypatch):
    def swap_filters(draft, fork):
        draft.parts[0].arrays["weights"] = draft.parts[0].arrays["weights"][::-1]

    write_model(*[layer] * 40)
    monkeypatch.setattr(forks.known_bugs, "check", swap_filters)
    assert "the conversion changed the outputs" in refusal("--to", "pjreddie", model=model)


def test_verification_catches_wrong_anchors(monkeypatch):
    monkeypatch.setattr(yolo_versions, "_input_size", lambda draft: np.array([33, 32]))
    assert "the boxes that were kept" in refusal("--to", "yolov3")


def test_a_sign_flipped_by_rounding_does_not_fail_verification(real):
    done = run(real / "stock-cfgs/alexeyab/darknet53_448_xnor.cfg", "--layers", 40, "--fold-batchnorm", "--out", "out")
    assert "Verified: the outputs" in done.stdout


def test_a_caffe_net_is_imported_and_goes_on_to_a_fork(real):
    folder = real / "caffe" / "lenet-v1"
    (weights,) = folder.glob("*.caffemodel")
    imported = converted("--to", "darknetpy", "--scale", 1 / 256, model=[folder / "lenet.prototxt", weights])
    assert_same_output(imported.net, converted("--to", "pjreddie", model=["out"], out="fork").net)
