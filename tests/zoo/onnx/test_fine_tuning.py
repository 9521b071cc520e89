"""Training an imported net keeps what it has learned."""

import pytest

import darknetpy
from darknetpy.converters.onnx.verify import own_outputs
from darknetpy.training.recipe.unfolding import folded_norms, put_back_batch_norm
from tests.training.tiny import last_net, write_squares
from tests.zoo.onnx import graphs
from tests.zoo.onnx.test_importing import X, close

NAMES = "{0: 'blue', 1: 'cat', 2: 'dog', 3: 'red'}"


def test_batch_norm_is_put_back_without_changing_the_outputs(tmp_path):
    net = darknetpy.load(graphs.anchor_free(tmp_path / "a.onnx", areas=1), precision="float32")
    before = net.run_heads(X)
    assert len(folded_norms(net)) > 10
    put_back_batch_norm(net, [X[:1], X[1:]])
    assert not folded_norms(net)
    for found, expected in zip(net.run_heads(X), before, strict=True):
        close(found, expected)
    raw = net.model.trace(len(X))
    convolution, norm = raw.graph.nodes[:2]
    raw.graph.outputs.append(convolution.output)
    (program := net.store.compile(raw.graph)).forward(X)
    close(net.store.read(norm.params[3]), program.output(convolution.output).var(axis=(0, 2, 3)), 1e-3)


def test_a_run_starts_with_the_boxes_and_the_classes_of_the_same_name(tmp_path, caplog):
    path, data = graphs.anchor_free(tmp_path / "a.onnx", classes=4, names=NAMES, license="MIT"), tmp_path / "data"
    caplog.set_level("INFO")
    keys = {"net.learning_rate": 0}
    run = darknetpy.train(
        path, write_squares(data, classifier=False), out=tmp_path / "run", max_batches=1, overrides=keys
    )
    net = last_net(run.path)
    net.load_weights(run.path / "best.weights")
    assert net.names == ("red", "green", "blue") and "states this licence" in caplog.text
    theirs = darknetpy.load(path)
    for ours, other in zip(net.model.heads, theirs.model.heads, strict=True):
        for found, expected in zip(net.model.params[ours - 1], theirs.model.params[other - 1], strict=True):
            close(net.store.read(found)[[0, 2]], theirs.store.read(expected)[[3, 0]], 1e-3)


@pytest.mark.parametrize(("names", "rate"), [(NAMES, 0.0001), ("['a', 'b', 'c', 'd']", 0.0003)])
def test_the_rate_follows_the_share_of_new_classes(tmp_path, names, rate):
    path, data = graphs.anchor_free(tmp_path / "a.onnx", classes=4, names=names), tmp_path / "data"
    run = darknetpy.train(path, write_squares(data, classifier=False), out=tmp_path / "run", max_batches=1)
    assert last_net(run.path).model.options.learning_rate == rate


@pytest.mark.parametrize("make", [lambda path: graphs.anchor_free(path, areas=4), graphs.anchored])
def test_a_run_resumes_bit_for_bit_and_survives_export_and_import(tmp_path, make):
    path, data = make(tmp_path / "a.onnx"), write_squares(tmp_path / "data", classifier=False)

    def stop(progress):
        raise KeyboardInterrupt

    run = darknetpy.train(path, data, out=tmp_path / "whole", max_batches=6)
    with pytest.raises(KeyboardInterrupt):
        darknetpy.train(path, data, out=tmp_path / "cut", max_batches=6, progress=stop)
    darknetpy.train(resume=tmp_path / "cut")
    assert (tmp_path / "cut/last.weights").read_bytes() == (run.path / "last.weights").read_bytes()

    (file,) = darknetpy.convert(run, run.path / "last.weights", to="onnx", out=tmp_path / "out")
    trained, again = last_net(run.path), darknetpy.load(file, precision="float32")
    for found, expected in zip(own_outputs(again, X), own_outputs(trained, X), strict=True):
        close(found, expected)
    image = next(data.glob("valid/*.png"))
    assert again.names == trained.names
    assert again.detect(image, 0.05)[0].box == pytest.approx(trained.detect(image, 0.05)[0].box, abs=0.01)
