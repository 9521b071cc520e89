"""Where Darknet's commands and `darknet.py` run. The original takes GPU 0 unasked, so leaving it idle gets a note."""

from darknetpy.errors import DarknetError, warn


def device_for(index: int | None, remedy: str) -> str:
    """Return the GPU that was asked for or, like a Darknet that was built without CUDA, the CPU."""
    if index is None and _has_gpu():
        warn(f"running on the CPU, although this machine has an NVIDIA GPU; {remedy}")
    if index is None or index < 0:
        return "cpu"
    from darknetpy.training.distributed.communicator import Ranks, resources_of

    try:
        return resources_of(Ranks(), f"cuda:{index}", None).device
    except DarknetError as error:
        warn(f"running on the CPU, because GPU {index} cannot be used: {error}")
        return "cpu"


def _has_gpu() -> bool:
    """Ask the driver, which heeds CUDA_VISIBLE_DEVICES. This makes no context, and loads no other library of CUDA's."""
    from darknetpy.backends.cuda.gpu import gpu_count

    try:
        return gpu_count() > 0
    except (DarknetError, AttributeError):  # An old driver lacks some of the functions.
        return False
