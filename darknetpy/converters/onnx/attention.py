"""The ONNX rule for attention."""

from darknetpy.converters.onnx.builder import Value
from darknetpy.converters.onnx.rules import Call, rule
from darknetpy.graph.ops import Attention


@rule(Attention)
def attention(op: Attention, call: Call) -> Value:
    keys, pixels = op.heads * op.key_size, call.x.pixels(call.shape, parts=op.areas)

    def rows(start: int, stop: int) -> Value:
        size = (stop - start) // op.heads
        by_area = call.x.slice(1, start, stop).reshape(op.heads, size, op.areas, pixels).transpose(0, 3, 1, 4, 2)
        return by_area.reshape(op.heads, pixels, size)

    scores = (rows(0, keys) * op.key_size**-0.5).op("MatMul", rows(keys, 2 * keys).transpose(0, 1, 3, 2))
    mixed = scores.op("Softmax", axis=3).op("MatMul", rows(2 * keys, call.shape.c))
    by_area = mixed.reshape(op.areas, op.heads, pixels, call.output.c // op.heads)
    sides = (call.x.lengths(2, 4),) if call.x.builder.takes_smaller_inputs else call.output[1:]
    return by_area.transpose(0, 2, 4, 1, 3).reshape(call.output.c, *sides)
