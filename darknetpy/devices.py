"""The names of devices. The command line checks them before NumPy is loaded."""

import re

from darknetpy.errors import DarknetError


def gpu_index(device: str) -> int | None:
    """None for the devices that are no GPU."""
    if not (isinstance(device, str) and re.fullmatch("cpu|reference|cuda(:[0-9]{1,6})?", device)):
        raise DarknetError(f"unknown device {device!r}; choose cpu, cuda, cuda:N or reference")
    return int(device.partition(":")[2] or 0) if device.startswith("cuda") else None
