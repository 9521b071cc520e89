"""Measure the error of exported models in ONNX Runtime.

    python -m benchmarks.onnx_agreement [REAL] [CFG...]

Compares the conformance cases against C Darknet, and the trained models under REAL against darknetpy. Each CFG is
exported with random weights, and its verification error is printed. Errors are relative to the largest output.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from darknetpy import DarknetError
from darknetpy.converters.onnx.exporting import export
from darknetpy.converters.onnx.verify import own_outputs, run_file
from darknetpy.formats.cfg import read_cfg
from darknetpy.network.model import build_model
from darknetpy.network.network import Network
from tests.converters.onnx.cases import CASES, LIMIT, conformance_case, real_models
from tests.test_conformance import error


def difference(net: Network, x: np.ndarray, expected: list[np.ndarray], folder: Path) -> float:
    verification = export(net, folder).verification
    found = max(map(error, run_file(folder / "model.onnx", x), expected))
    print(f"{net.model.cfg.path.parent.name}: {found:.1e}, verification {verification.difference:.1e}")
    return found


def verify_untrained(cfg: Path, folder: Path) -> None:
    try:
        net = Network(build_model(read_cfg(cfg), quiet=True), precision="float32")
        print(f"{cfg}: verification {export(net, folder).verification.difference:.1e}", flush=True)
    except DarknetError as refusal:
        print(f"{cfg}: refused: {refusal}", flush=True)


def main(paths: list[Path], folder: Path) -> int:
    groups = {"conformance cases": [difference(*conformance_case(case), folder) for case in CASES]}
    for path in paths:
        if path.is_dir():
            groups["trained models"] = [difference(net, x, own_outputs(net, x), folder) for net, x in real_models(path)]
        else:
            verify_untrained(path, folder)
    for name, found in groups.items():
        print(f"{len(found)} {name}: at most {max(found):.1e}")
    return int(not all(each <= LIMIT for found in groups.values() for each in found))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        sys.exit(main([Path(word) for word in sys.argv[1:]], Path(scratch)))
