"""ONNX rules for the elementwise activations."""

from collections.abc import Callable

import numpy as np

from darknetpy.converters.onnx.builder import Value
from darknetpy.converters.onnx.rules import Call, rule
from darknetpy.graph.ops import Activate, Activation, LeakyRelu, PRelu


def _three_slopes(x: Value, low: float, high: float, inside: float, outside: float) -> Value:
    return x.op("Clip", low, high) * (inside - outside) + x * outside


def _stair(x: Value) -> Value:
    steps = (x * 0.5).op("Floor")
    return steps + (x - steps * 2 - 1).op("Relu")


FUNCTIONS: dict[Activation, Callable[[Value], Value]] = {
    Activation.LINEAR: lambda x: x,
    Activation.RELU: lambda x: x.op("Relu"),
    Activation.LEAKY: lambda x: x.op("LeakyRelu", alpha=0.1),
    Activation.RELIE: lambda x: x.op("LeakyRelu", alpha=0.01),
    Activation.RAMP: lambda x: x.op("Relu") + x * 0.1,
    Activation.RELU6: lambda x: x.op("Clip", 0, 6),
    Activation.HARDTAN: lambda x: x.op("Clip", -1, 1),
    Activation.LHTAN: lambda x: _three_slopes(x, 0, 1, inside=1, outside=0.001),
    Activation.PLSE: lambda x: _three_slopes(x, -4, 4, inside=0.125, outside=0.01) + 0.5,
    Activation.STAIR: _stair,
    Activation.LOGISTIC: lambda x: x.op("Sigmoid"),
    Activation.LOGGY: lambda x: (x * 0.5).op("Tanh"),
    Activation.TANH: lambda x: x.op("Tanh"),
    Activation.ELU: lambda x: x.op("Elu", alpha=1.0),
    Activation.SELU: lambda x: x.op("Selu", alpha=1.6732, gamma=1.0507),
    Activation.GELU: lambda x: x * ((x * (x * x * 0.035677 + 0.797885)).op("Tanh") * 0.5 + 0.5),
    Activation.SWISH: lambda x: x * x.op("Sigmoid"),
    Activation.MISH: lambda x: x * x.op("Softplus").op("Tanh"),
    Activation.HARD_MISH: lambda x: x * x.op("HardSigmoid", alpha=0.5, beta=1.0),
    Activation.HARD_SIGMOID: lambda x: x.op("HardSigmoid", alpha=1 / 6, beta=0.5),
    Activation.HARD_SWISH: lambda x: x * x.op("HardSigmoid", alpha=1 / 6, beta=0.5),
}


@rule(Activate)
def activate(op: Activate, call: Call) -> Value:
    return FUNCTIONS[op.kind](call.x)


@rule(LeakyRelu)
def leaky_relu(op: LeakyRelu, call: Call) -> Value:
    return call.x.op("LeakyRelu", alpha=float(op.slope))


@rule(PRelu)
def prelu(op: PRelu, call: Call) -> Value:
    return call.x.op("PRelu", np.broadcast_to(call.params[0], call.shape.c)[:, None, None])
