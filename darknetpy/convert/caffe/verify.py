"""Runs the Caffe net and the files that were written for it on the same input."""

from pathlib import Path

import numpy as np

from darknetpy.convert.caffe.inputs import Preparation
from darknetpy.convert.caffe.interpreter import run_caffe
from darknetpy.convert.caffe.translation import Translation
from darknetpy.convert.report import Verification, verify_outputs
from darknetpy.network.model import Model
from darknetpy.network.network import Network

TOLERANCE = 1e-3
MAX_VALUES = 1 << 28  # in one blob


def verify_import(translation: Translation, preparation: Preparation, model: Model, weights: Path) -> Verification:
    wiring, (batch, *sides) = translation.wiring, translation.dims
    if all(step.layer.type != "Reshape" for step in wiring.steps):  # only its shape can spell out the batch
        batch = min(batch, 2)
    if batch * max(blob.held.size for blob in translation.blobs.values()) > MAX_VALUES:
        raise wiring.source.error(f"a blob would hold over {MAX_VALUES:,} values; declare a smaller input or batch")
    # A saturated softmax hides errors, so what it reads is compared too.
    ends = [step for step in wiring.steps if not step.output.readers or step.output is wiring.output]
    logits = [step.inputs[0] for step in ends if step.layer.type.startswith("Softmax")]
    values = [value for value in (*(step.output for step in ends), *logits) if value is not wiring.input]

    x = np.random.default_rng(0).random((batch, *sides), np.float32)
    mean = np.array(preparation.mean, np.float32).reshape(-1, *[1] * (x.ndim - 2))
    prepared = (255 * (x[:, ::-1] if preparation.bgr else x) - mean) * preparation.scale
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
