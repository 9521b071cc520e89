"""C Darknet's numbers, on every back end. conformance/README.md describes the cases and their error measures."""

import json
from math import prod
from pathlib import Path

import numpy as np
import pytest

import darknetpy
from darknetpy.backends.reference.store import ReferenceStore
from darknetpy.formats.cfg import read_cfg
from darknetpy.graph.graph import Graph, Tensor
from darknetpy.layers.base import Context
from darknetpy.layers.heads.base import LossContext
from darknetpy.network.model import build_model

ROOT = Path(__file__).parent / "conformance"


def each(pattern):
    folders = sorted(path.parent for path in ROOT.glob(pattern))
    assert folders
    return pytest.mark.parametrize("folder", folders, ids=[folder.name for folder in folders])


def read_json(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


def read_floats(path, offset=0):
    return np.fromfile(path, "<f4", offset=offset)


def open_case(folder, device):
    case = read_json(folder, "case")
    net = darknetpy.load(folder / "net.cfg", folder / "net.weights", device=device)
    return case, net, read_floats(folder / "input.f32").reshape(case["input_shape"])


def read_targets(folder):
    return [
        image["class"] if "class" in image else [[box[key] for key in ("class", *"xywh")] for box in image["boxes"]]
        for image in read_json(folder, "labels")["images"]
    ]


def error(got, expected):
    return np.abs(np.ravel(got) - np.ravel(expected)).max() / np.abs(expected).max()


@each("forward/*/case.json")
def test_output(folder, device):
    case, net, x = open_case(folder, device)
    assert [shape.size for shape in net.model.shapes] == [prod(layer["shape"]) for layer in case["layers"]]
    y = net.forward(x)
    assert (y.shape, y.dtype) == (tuple(case["output_shape"]), np.float32)
    assert error(y, read_floats(folder / "output.f32")) <= case["tolerance"]["output"]


@each("forward/*/case.json")
def test_saving_gives_the_same_bytes(folder, device, tmp_path):
    case, net, _ = open_case(folder, device)
    net.save(tmp_path / "saved.weights")
    assert net.seen == case["weights"]["seen"]
    assert (tmp_path / "saved.weights").read_bytes() == (folder / "net.weights").read_bytes()


@each("forward/*/boxes.json")
def test_boxes(folder, device):
    case, net, x = open_case(folder, device)
    expected = read_json(folder, "boxes")["boxes"]
    heads = zip(net.model.detector_heads.values(), net.run_heads(x), strict=True)
    found = [head.decode(output, x.shape[2:], -1.0) for head, output in heads]
    images, _, scores, boxes = (np.concatenate(field) for field in zip(*found, strict=True))
    order = np.argsort(images, kind="stable")
    assert error(scores[order], [box["scores"] for box in expected]) <= case["tolerance"]["boxes"]
    assert error(boxes[order][:: net.model.classes], [box["box"] for box in expected]) <= case["tolerance"]["boxes"]


@each("train/*/case.json")
def test_updates(folder, device, tmp_path):
    case, net, x = open_case(folder, device)
    trainer, targets = darknetpy.Trainer(net), read_targets(folder)
    initial = read_floats(folder / "net.weights", case["weights"]["header_bytes"])
    for update, loss in enumerate(case["loss"], 1):
        assert trainer.step(x, targets) == pytest.approx(loss, rel=case["tolerance"]["loss"])
        if (name := f"after{update}") not in case["seen_after"]:
            continue
        assert net.seen == case["seen_after"][name]
        net.save(tmp_path / "saved.weights")
        got, expected = (read_floats(path, 20) for path in (tmp_path / "saved.weights", folder / f"{name}.weights"))
        for tensor in case["weights"]["tensors"]:
            part = slice(tensor["offset"], tensor["offset"] + prod(tensor["shape"]))
            distance, moved = (np.linalg.norm((values - expected)[part]) for values in (got, initial))
            assert distance <= case["tolerance"][name] * moved, tensor


def heads_share(folder, name, head):
    return read_floats(folder / f"{name}.f32")[head["offset"] :][: prod(head["shape"])].reshape(head["shape"])


@each("train/*/case.json")
def test_head_inputs(folder, device):
    case, net, x = open_case(folder, device)
    trace = net.model.trace(net.model.options.mini_batch, training=True)
    inputs = [trace.outputs[head["layer"] - 1] for head in case["heads"]]
    trace.graph.outputs += [tensor for tensor in inputs if tensor not in trace.graph.outputs]
    program, got = net.store.compile(trace.graph), {tensor: [] for tensor in inputs}
    for part in np.split(x, net.model.options.subdivisions):
        program.forward(part)
        for tensor in inputs:
            got[tensor].append(program.copy_output(tensor).ravel())
    flat = np.concatenate([part for parts in got.values() for part in parts])
    assert error(flat, read_floats(folder / "head_input.f32")) <= case["tolerance"]["head_input"]


def head_output(model, index, x):
    """Run one head alone."""
    graph = Graph(Tensor(len(x), model.shapes[index - 1]), training=True, layer=index)
    context = Context(
        graph, model.options, model.tracer.sources, model.layers, [graph.input], model.params, graph.input
    )
    graph.outputs.append(model.layers[index].forward(context))
    program = ReferenceStore(graph).compile(graph)
    program.forward(x.reshape(len(x), *graph.input.shape))
    return program.output(graph.outputs[0])


@each("train/*/case.json")
def test_head_deltas(folder):
    case, model = read_json(folder, "case"), build_model(read_cfg(folder / "net.cfg"))
    targets, size, deltas = read_targets(folder), model.options.mini_batch, []
    for head in case["heads"]:
        output = head_output(model, head["layer"], heads_share(folder, "head_input", head))
        for end in range(size, len(targets) + 1, size):
            context = LossContext(case["weights"]["seen"] + end, model.input_shape[1:], np.random.default_rng(0))
            _, gradient = model.layers[head["layer"]].loss(output[end - size : end], targets[end - size : end], context)
            deltas.append(-gradient.ravel())
    assert error(np.concatenate(deltas), read_floats(folder / "head_delta.f32")) <= case["tolerance"]["head_delta"]
