"""Time another framework on a cfg or an ONNX file: peers.py MODEL MODE, with a mode from PEERS. Prints ms per image.

All run on all cores, in float32 unless the mode says otherwise. A cfg stops at the heads' inputs, which is a little
less than darknetpy does, and an ONNX file also decodes its boxes. Freed memory is kept, as a tuned allocator would,
which speeds PyTorch up. A last argument of --frugal turns that off.
"""

import ctypes
import os
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
from ncnn_net import write_ncnn
from timing import TRAINING_BATCH, inference_ms, report, training_ms
from torch_net import TorchNet

from darknetpy.zoo.catalog import is_onnx
from darknetpy.zoo.imports import read_onnx
from darknetpy.zoo.onnx.family import input_shape
from darknetpy.zoo.onnx.source import Source

THREADS = len(os.sched_getaffinity(0))
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def torch_training(net: TorchNet, x: np.ndarray, folder: Path, bfloat16: bool = False, compiled: bool = False) -> float:
    net = net.to(memory_format=torch.channels_last)
    batch = torch.rand(TRAINING_BATCH, *x.shape[1:]).to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(net.parameters(), lr=1e-5, momentum=0.9, weight_decay=5e-4, fused=True)
    forward = torch.compile(net) if compiled else net

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            outputs = forward(batch)
        sum(y.float().square().mean() for y in outputs).backward()
        optimizer.step()

    return training_ms(step)


def _exported(net: TorchNet | Path, x: np.ndarray, folder: Path) -> str:
    if isinstance(net, Path):
        return str(net)
    path = str(folder / "net.onnx")
    torch.onnx.export(net.eval(), torch.from_numpy(x), path, input_names=["x"], dynamo=False)
    return path


def onnx_runtime(net: TorchNet | Path, x: np.ndarray, folder: Path) -> float:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(_exported(net, x, folder), options)
    return inference_ms(lambda: session.run(None, {session.get_inputs()[0].name: x}))


def open_vino(net: TorchNet | Path, x: np.ndarray, folder: Path, precision: str = "f32") -> float:
    sys.modules["openvino_telemetry"], os.environ["NNCF_CI"] = None, "1"  # or they report over the network
    import openvino

    model = openvino.Core().read_model(_exported(net, x, folder))
    if precision == "int8":
        import nncf

        model = nncf.quantize(model, nncf.Dataset([x, x]), subset_size=2)
    settings = {"INFERENCE_PRECISION_HINT": "f32"} if precision == "f32" else {}
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return inference_ms(lambda: request.infer([x]))


def tencent_ncnn(net: TorchNet, x: np.ndarray, folder: Path) -> float:
    import ncnn

    outputs, runner = write_ncnn(net, folder / "net.param", folder / "net.bin"), ncnn.Net()
    runner.opt.num_threads = THREADS
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage", "vulkan_compute"):
        setattr(runner.opt, f"use_{option}", False)
    assert runner.load_param(str(folder / "net.param")) == runner.load_model(str(folder / "net.bin")) == 0

    def run() -> None:
        with runner.create_extractor() as extractor:
            extractor.input("x", ncnn.Mat(x[0]))
            assert not any(extractor.extract(name)[0] for name in outputs)

    return inference_ms(run)


PEERS = {
    "openvino": open_vino,
    "openvino-default": partial(open_vino, precision="default"),
    "openvino-int8": partial(open_vino, precision="int8"),
    "ort": onnx_runtime,
    "ncnn": tencent_ncnn,
    "torch-train": torch_training,
    "torch-train-compile": partial(torch_training, compiled=True),
    "torch-train-bf16": partial(torch_training, bfloat16=True),
    "torch-train-bf16-compile": partial(torch_training, bfloat16=True, compiled=True),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    cfg, mode, *flags = sys.argv[1:]
    if "--frugal" not in flags:
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0), libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    net = Path(cfg) if is_onnx(cfg) else TorchNet(Path(cfg))
    shape = input_shape(Source(*read_onnx(net)))[1:] if isinstance(net, Path) else net.source.shape
    x = np.random.default_rng(0).random((1, *shape), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        report(mode, PEERS[mode](net, x, Path(folder)))
