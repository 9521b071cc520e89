"""Puts the simulated libraries where NVIDIA's would be loaded. They are called through ctypes, as those are."""

import ctypes
import gc
import os
import shutil
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from darknetpy.backends.cuda import api
from darknetpy.backends.cuda.cudnn import cudnn_on
from darknetpy.backends.cuda.gpu import shared_gpu
from darknetpy.backends.cuda.self_check import check_against_cpu
from tests.backends.cuda.simulated_driver import Driver, Nvrtc
from tests.backends.cuda.simulated_libraries import Cublas, Cudnn

UNKNOWN_ERROR = 999


def _as_c_function(library, name, arguments, faults):
    def call(*values):
        was_collecting = gc.isenabled()
        gc.disable()  # a finalizer would call the driver from inside itself
        try:
            return getattr(library, name)(*values) or 0
        except Exception as fault:
            faults.append(fault)
            return UNKNOWN_ERROR
        finally:
            if was_collecting:
                gc.enable()

    function = ctypes.CFUNCTYPE(ctypes.c_int, *(api.ARGUMENT_TYPES[kind] for kind in arguments))(call)
    function.__name__ = name
    return function


def _forget_libraries():
    for cached in (api.library, shared_gpu, cudnn_on, check_against_cpu):
        cached.cache_clear()


@contextmanager
def simulated(with_cudnn=True, **settings):
    if not shutil.which("c++"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("the GPU simulator needs a C++ compiler")
    driver, faults = Driver(**settings), []
    libraries = {"driver": driver, "nvrtc": Nvrtc(), "cublas": Cublas(driver), "cudnn": Cudnn(driver)}

    def open_binary(name):
        if name == "cudnn" and not with_cudnn:
            raise api.MissingLibraryError(name)
        functions = {
            key: _as_c_function(libraries[name], key, kinds, faults) for key, kinds in api.PROTOTYPES[name].items()
        }
        return SimpleNamespace(**functions, **{namer: lambda status: None for namer in api._STATUS_NAMERS.values()})

    _forget_libraries()
    try:
        with patch.object(api, "open_binary", open_binary):
            yield SimpleNamespace(**libraries)
    finally:
        _forget_libraries()
        if faults:
            raise faults[0]
    for _, array in list(driver.on_device.values()):
        driver.check_guards(array)
