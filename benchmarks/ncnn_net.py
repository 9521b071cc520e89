"""Writes a TorchNet in ncnn's .param and .bin formats, fusing batch norm, bias and activation as ncnnoptimize does."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from torch_net import TorchNet

from darknetpy.graph import ops
from darknetpy.graph.graph import Node

MAGIC = 7767517
ACTIVATIONS = {"relu": "9=1", "leaky": "9=2 -23310=1,0.1", "mish": "9=5"}


@dataclass
class Line:
    kind: str
    inputs: list[str]
    outputs: list[str]
    settings: str = ""


def _kind_and_settings(node: Node) -> tuple[str, str]:
    match op := node.op:
        case ops.Convolution():
            window = f"1={op.size[0]} 3={op.stride[0]} 4={op.padding[0]}"
            settings = f"0={op.filters} {window} 5=1 6={node.params[0].size}"
            return ("ConvolutionDepthWise", f"{settings} 7={op.groups}") if op.groups > 1 else ("Convolution", settings)
        case ops.Dense():
            return "InnerProduct", f"0={op.outputs} 1=1 2={node.params[0].size}"
        case ops.Pool(average=False):
            return "Pooling", f"0=0 1={op.size[0]} 2={op.stride[0]} 5=2"
        case ops.Slice(axis=1):
            return "Crop", f"-23309=1,{op.start} -23310=1,{op.start + op.count} -23311=1,0"
        case ops.Upsample():
            return "Interp", f"0=1 1={op.stride}.0 2={op.stride}.0"
    return {ops.Concat(): ("Concat", "0=0"), ops.Add(): ("Eltwise", "0=1")}[op]


def _with_splits(lines: list[Line]) -> list[Line]:
    """Insert Split layers, because ncnn allows only one reader per blob."""
    readers, served, result = Counter(blob for line in lines for blob in line.inputs), Counter(), []
    for line in lines:
        for index, blob in enumerate(line.inputs):
            if readers[blob] > 1:
                line.inputs[index] = f"{blob}_{served[blob]}"
                served[blob] += 1
        result.append(line)
        if readers[blob := line.outputs[0]] > 1:
            result.append(Line("Split", [blob], [f"{blob}_{copy}" for copy in range(readers[blob])]))
    return result


def write_ncnn(net: TorchNet, param: Path, weights: Path) -> list[str]:
    """Write both files, and return the names of the outputs. The input is named "x"."""
    lines, blobs = [Line("Input", [], ["x"])], {net.source: "x"}
    with weights.open("wb") as file:
        for node, part in zip(net.nodes, net.parts, strict=True):
            if isinstance(node.op, ops.Activate):
                lines[-1].settings += " " + ACTIVATIONS[node.op.kind]
            elif not isinstance(node.op, ops.BatchNorm | ops.Bias):
                kind, settings = _kind_and_settings(node)
                lines.append(Line(kind, [blobs[tensor] for tensor in node.inputs], [f"b{len(lines)}"], settings))
                if node.params:  # a tag that means float32, the weights, then zero biases
                    values = next(part.parameters()).detach().numpy()
                    file.write(bytes(4) + values.tobytes() + bytes(4 * len(values)))
            blobs[node.output] = lines[-1].outputs[0]
    lines = _with_splits(lines)
    rows = [
        " ".join([line.kind, f"l{index}", f"{len(line.inputs)} {len(line.outputs)}", *line.inputs, *line.outputs])
        + f" {line.settings}\n"
        for index, line in enumerate(lines)
    ]
    param.write_text(f"{MAGIC}\n{len(lines)} {sum(len(line.outputs) for line in lines)}\n" + "".join(rows))
    return [blobs[tensor] for tensor in net.results]
