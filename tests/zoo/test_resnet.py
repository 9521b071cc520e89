"""[net] pretrained=resnet18: the import of timm's weights, and training from them."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save

import darknetpy
from darknetpy import clock
from darknetpy.errors import DarknetError
from darknetpy.formats.cfg import parse_cfg
from darknetpy.layers import net as net_section
from darknetpy.network.model import build_model
from darknetpy.network.model_files import BUNDLED
from darknetpy.zoo import resnet
from darknetpy.zoo.catalog import BACKBONES, NONE
from darknetpy.zoo.download import fetch
from darknetpy.zoo.resnet import backbone_for
from tests.training.tiny import last_net, write_squares

CLASSIFIER = (BUNDLED / "resnet18-classifier.cfg").read_text()
STEM = CLASSIFIER[: CLASSIFIER.index("[maxpool]")].replace("=128", "=32").replace("=160", "=32")
TINY = STEM + "stopbackward=1\n[avgpool]\n[connected]\noutput=3\nactivation=linear\n[softmax]\n"
TIMM = json.loads(Path(__file__).with_name("timm_resnet18.json").read_text())  # from benchmarks/timm_outputs.py


def model_of(text):
    return build_model(parse_cfg(text, Path("net.cfg")))


@pytest.fixture(scope="module")
def timm_file():
    """The real weights. This is the only download that the tests make."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "0")
        try:
            return fetch(BACKBONES["resnet18"])
        except DarknetError as error:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))


@pytest.fixture
def timm_weights(timm_file, cache):
    """Start from a cache that holds only the download, so that the conversion is run."""
    cache.mkdir(parents=True)
    (cache / BACKBONES["resnet18"].file).symlink_to(timm_file)
    return load_file(timm_file)


@pytest.mark.parametrize(("output", "end"), [("layer1", 8), ("layer2", 16), ("layer3", 24), ("layer4", 32), ("fc", 34)])
def test_the_import_computes_what_timm_does(timm_weights, tmp_path, output, end):
    cfg = parse_cfg(CLASSIFIER.replace("output=10", "output=1000"), tmp_path / "net.cfg")
    del cfg.sections[end + 1 :]
    cfg.sections[0].set("height", str(TIMM["shape"][2]))
    cfg.sections[0].set("width", str(TIMM["shape"][3]))
    cfg.path.write_text(cfg.text())
    net = darknetpy.load(cfg.path, device="reference")
    net.load_weights(backbone_for(net.model), partial=True)
    if output == "fc":
        for param in net.model.params[-1]:
            net.store.write(param, timm_weights["fc.weight" if param.name == "weights" else "fc.bias"])
    y = net.forward(np.random.RandomState(TIMM["seed"]).rand(*TIMM["shape"]).astype(np.float32))
    expected = TIMM[output]
    assert list(y.shape) == expected["shape"]
    np.testing.assert_allclose(y.flat[expected["indices"]], expected["values"], atol=1e-4, rtol=1e-4)
    assert y.mean() == pytest.approx(expected["mean"], rel=1e-4)


@pytest.mark.parametrize(
    ("old", "new", "shared"),
    [
        ("stopbackward=1", "", 32),
        ("layers=-2", "layers=7", 32),
        ("[net]", "[net]\ndialect=pjreddie", 32),
        ("padding=2", "padding=1", 1),
        ("activation=linear", "activation=leaky", 3),
        ("from=-3", "from=-2", 4),
        ("filters=512\nsize=1", "filters=512\nsize=3", 24),
        ("filters=256", "dontload=1\nfilters=256", 16),
    ],
)
def test_the_backbone_ends_at_the_first_layer_that_differs(timm_weights, old, new, shared):
    assert backbone_for(model_of(CLASSIFIER.replace(old, new, 1))).name == f"resnet18.conv.{shared}"


def test_a_net_that_shares_no_layer_is_refused_before_any_download(server):
    with pytest.raises(DarknetError, match=r"net.cfg:9: pretrained=resnet18 fits no layer.*--weights none"):
        backbone_for(model_of(TINY.replace("size=7", "size=5")))
    assert not server.requests


@pytest.fixture
def stem(server, tmp_path):
    """Publishes random weights for ResNet's first layer, and writes tiny.cfg and data/."""
    rng = np.random.default_rng(0)
    tensors = {f"bn1.{name}": rng.random(64, np.float32) for name in ("bias", "weight", "running_mean", "running_var")}
    tensors["conv1.weight"] = rng.normal(0, 0.1, (64, 3, 7, 7)).astype(np.float32)
    server.publish(save(tensors), "resnet18")
    (tmp_path / "tiny.cfg").write_text(TINY)
    write_squares(tmp_path / "data", classifier=True)
    return tensors["conv1.weight"]


def first_weights(net):
    return net.store.read(net.model.params[0][-1])


def train(cli, cfg, out, *words):
    result = cli("train", cfg, "data", "--max-batches", 1, "--device", "reference", "--out", out, *words)
    assert result.exit_code == 0 and "Warning" not in result.stderr, result.stderr
    return last_net(Path(out))


def test_training_starts_from_the_backbone_and_downloads_it_once(cli, server, stem):
    for out, words in (("default", ()), ("asked", ("--weights", "pretrained"))):
        assert np.array_equal(first_weights(train(cli, "tiny.cfg", out, *words)), stem)
    assert server.requests == ["/timm/resnet18.a1_in1k/resolve/main/model.safetensors"]


def test_other_weights_replace_the_backbone(cli, server, stem):
    scratch = train(cli, "tiny.cfg", "scratch", "--weights", "none")
    assert scratch.model.options.pretrained == NONE and not scratch.model.layers[0].stopbackward
    for name in ("own.weights", "none", "pretrained"):  # a file wins over a keyword
        scratch.save(name)
        own = train(cli, "tiny.cfg", f"from-{name}", "--weights", name)
        assert np.array_equal(first_weights(own), first_weights(scratch))
    assert own.model.options.pretrained == "resnet18"
    assert np.array_equal(first_weights(train(cli, "from-pretrained", "further")), first_weights(scratch))
    assert not server.requests


def test_only_training_reads_the_key(cli, server, stem):
    net = darknetpy.load("tiny.cfg", device="reference")
    assert not np.array_equal(first_weights(net), stem)
    with pytest.raises(DarknetError, match="resnet18 is a backbone, only for training"):
        darknetpy.load("tiny.cfg", "pretrained")
    net.save("tiny.weights")
    result = cli("convert", "tiny.cfg", "tiny.weights", "--to", "alexeyab", "--out", "out", "--device", "reference")
    assert result.exit_code == 0 and "pretrained=" not in Path("out/model.cfg").read_text()
    assert not server.requests


def test_the_download_is_not_counted_against_the_time_limit(cli, stem, monkeypatch):
    readings = []

    def watched_fetch(published):
        readings.append(clock.now())
        path = fetch(published)
        readings.append(clock.now())
        return path

    monkeypatch.setattr(resnet, "fetch", watched_fetch)
    train(cli, "tiny.cfg", "run")
    before, after = readings
    assert before == after


def test_a_cut_backbone_file_is_written_again(stem):
    path = backbone_for(model_of(TINY))
    whole = path.read_bytes()
    path.write_bytes(whole[:-4])
    assert backbone_for(model_of(TINY)).read_bytes() == whole


def test_a_cfg_without_the_normalization_is_told_the_values(stem, caplog):
    backbone_for(model_of(TINY.replace("input_shift", "#")))
    assert [record.message.partition("; ")[2] for record in caplog.records if record.levelname == "WARNING"] == [
        "set input_shift=-2.117904,-2.035714,-1.804444"
    ]


def test_the_key_offers_the_catalogs_backbones():
    assert set(net_section.BACKBONES) == {NONE, *BACKBONES}
