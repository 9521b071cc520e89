"""Fills the kernel cache with the back end's NEON code, since LLVM is slow under an emulator.

The kernels for images are left out, so that the tests also show that compiling works on Arm.
"""

import importlib
import pkgutil
from unittest.mock import Mock

from darknetpy.jit import target

target.TARGET, target.LANES = target.NEON, target.NEON.lanes


def compile_all():
    from darknetpy.backends.cpu import kernels
    from darknetpy.backends.cpu.store import CpuStore
    from darknetpy.jit import native
    from darknetpy.jit.kernel import Kernel
    from tests.backends.judging import Builder

    native._engine = Mock(
        **{"return_value.get_function_address.return_value": 1}
    )  # this processor cannot load the code
    for found in pkgutil.iter_modules(kernels.__path__, f"{kernels.__name__}."):
        for value in vars(importlib.import_module(found.name)).values():
            if isinstance(value, Kernel) and value.name != "round_weights":  # Only x86 has our bfloat16 kernels.
                value.address(value.plain_variant)
    for training in (False, True):  # Planning a net compiles the routines that it needs.
        b = Builder(2, (3, 64, 64), training)
        y = b.x
        for filters, stride, groups in (
            (4, 1, 1),
            (8, 1, 1),
            (12, 1, 1),
            (12, 1, 12),
            (32, 1, 1),
            (32, 1, 1),
            (64, 2, 1),
        ):
            y = b.activate(b.batch_norm(b.conv(y, filters, stride=(stride, stride), groups=groups)), "leaky")
        b.graph.outputs = [y]
        CpuStore(b.graph).compile(b.graph)


if __name__ == "__main__":
    compile_all()
