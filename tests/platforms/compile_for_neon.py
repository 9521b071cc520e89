"""Fills the kernel cache with the back end's NEON code, since LLVM is slow under an emulator.

The kernels for images are left out, so that the tests also show that compiling works on Arm.
"""

import importlib
import pkgutil
from unittest.mock import Mock

from darknetpy.jit import target

target.TARGET, target.LANES = target.NEON, target.NEON.lanes


def compile_all():
    from darknetpy.backends.cpu import kernels, microkernel
    from darknetpy.jit import native
    from darknetpy.jit.kernel import Kernel

    native._engine = Mock()  # this processor could not load the code
    for vectors in range(len(target.NEON.microkernel_rows)):
        microkernel.get_microkernel(target.LANES * (vectors + 1))
    microkernel.get_microkernel(target.LANES, depthwise=True)
    modules = [
        importlib.import_module(each.name) for each in pkgutil.iter_modules(kernels.__path__, f"{kernels.__name__}.")
    ]
    return [value.address for module in modules for value in vars(module).values() if isinstance(value, Kernel)]


if __name__ == "__main__":
    compile_all()
