"""Verifies an import: runs the Caffe net and the written files on the same random input."""

from pathlib import Path

import numpy as np

from darknetpy.converters.caffe.inputs import Preprocessing
from darknetpy.converters.caffe.interpreter import run_caffe
from darknetpy.converters.caffe.translation import Translation
from darknetpy.converters.report import Verification, verify_outputs
from darknetpy.network.model import Model
from darknetpy.network.network import Network

TOLERANCE = 1e-3
MAX_VALUES = 1 << 28  # in one blob


def verify_import(translation: Translation, preprocessing: Preprocessing, model: Model, weights: Path) -> Verification:
    wiring, (batch, *sides) = translation.wiring, translation.dims
    if all(node.layer.type != "Reshape" for node in wiring.nodes):  # only a Reshape can depend on the batch size
        batch = min(batch, 2)
    if batch * max(blob.nchw.size for blob in translation.blobs.values()) > MAX_VALUES:
        raise wiring.source.error(f"a blob would hold over {MAX_VALUES:,} values; declare a smaller input or batch")
    # A saturated softmax hides errors, so its logits are compared too.
    ends = [node for node in wiring.nodes if not node.output.readers or node.output is wiring.output]
    logits = [node.inputs[0] for node in ends if node.layer.type.startswith("Softmax")]
    values = [value for value in (*(node.output for node in ends), *logits) if value is not wiring.input]

    x = np.random.default_rng(0).random((batch, *sides), np.float32)
    mean = np.array(preprocessing.mean, np.float32).reshape(-1, *[1] * (x.ndim - 2))
    prepared = (255 * (x[:, ::-1] if preprocessing.bgr else x) - mean) * preprocessing.scale
    expected = run_caffe(wiring, translation.arrays.taken, prepared, values)

    trace = model.trace(batch)
    tensors = dict(zip(translation.draft.sections(), trace.outputs, strict=True))
    results = [tensors.get(translation.blobs[value].part, trace.graph.input) for value in values]
    last = [trace.outputs[-1] if value is wiring.output else y for value, y in zip(values, results, strict=True)]
    pairs = [(before, y) for before, y in zip(expected, last, strict=True) if y is not trace.graph.input]
    trace.graph.outputs = list(dict.fromkeys(y for _, y in pairs))
    program = Network(model, weights).store.compile(trace.graph)
    program.forward(x.reshape(batch, *model.input_shape))
    found = [program.copy_output(y) for _, y in pairs]
    return verify_outputs("the outputs", [before for before, _ in pairs], found, TOLERANCE)
