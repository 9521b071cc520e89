"""Check convolution against SciPy's convolve2d, with `dump` and `diff`: batch 4, 512 to 512 channels, 14x14, kernel 3.

    python benchmarks/scipy_convolution.py

The exit status is diff's: 1 if any value is off by more than 1e-4 of the largest output.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.signal import convolve2d

CFG = """[net]
width={side}
height={side}
channels={channels}

[convolutional]
filters={channels}
size=3
pad=1
activation=linear
"""


def write_case(folder: Path, batch: int, channels: int, side: int) -> None:
    """Write net.cfg, net.weights, input.f32 and SciPy's float64 result as scipy.f32, without using darknetpy."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((batch, channels, side, side), np.float32)
    biases = rng.standard_normal(channels, np.float32)
    filters = rng.standard_normal((channels, channels, 3, 3), np.float32)
    header = np.array([0, 2, 5, 0, 0], "<i4")
    (folder / "net.cfg").write_text(CFG.format(side=side, channels=channels))
    (folder / "net.weights").write_bytes(header.tobytes() + biases.tobytes() + filters.tobytes())
    x.tofile(folder / "input.f32")

    flipped = filters[:, :, ::-1, ::-1].astype(np.float64)  # a net's "convolution" is cross-correlation
    y = np.zeros(x.shape) + biases[:, None, None]
    for image, output, channel in np.ndindex(batch, channels, channels):
        y[image, output] += convolve2d(x[image, channel], flipped[output, channel], mode="same")
    y.astype("<f4").tofile(folder / "scipy.f32")


def main() -> int:
    darknetpy = [sys.executable, "-m", "darknetpy"]
    with TemporaryDirectory() as folder:
        write_case(Path(folder), batch=4, channels=512, side=14)
        dump = ["dump", "net.cfg", "net.weights", "input.f32", "--out", "ours"]
        subprocess.run([*darknetpy, *dump], cwd=folder, check=True)
        diff = ["diff", "ours/000.f32", "scipy.f32", "--rtol", "1e-4"]
        return subprocess.run([*darknetpy, *diff], cwd=folder).returncode


if __name__ == "__main__":
    sys.exit(main())
