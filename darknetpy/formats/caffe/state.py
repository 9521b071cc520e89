"""Reads and writes Caffe's solver state, as .solverstate (binaryproto) or .solverstate.h5 (HDF5)."""

import io
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from darknetpy.errors import DarknetError
from darknetpy.extras import needing
from darknetpy.formats.atomic import atomic_write

MAX_ITERATION = 2**31 - 1
MAX_VALUES = 1 << 31  # two for each parameter of the largest net


@dataclass(frozen=True)
class State:
    iteration: int  # steps taken
    current_step: int  # how often the step or multistep policy has lowered the learning rate
    history: list[np.ndarray]  # Caffe's name for the optimizer state
    learned_net: str = ""  # the weights file, which Caffe loads with the state


def read_state(path: Path) -> State:
    """Read a solver state in either format, whatever the file's name."""
    from darknetpy.formats.caffe.schema import is_hdf5

    state = _read_hdf5(path) if is_hdf5(path, "solver state") else _read_binaryproto(path)
    if not (state.history and 0 <= state.iteration < MAX_ITERATION):
        raise _no_state(path)
    return state


def write_state(path: Path, state: State, form: str) -> None:
    """Write a solver state. `form` is "binaryproto" or "hdf5"."""
    content = _as_hdf5(state) if form == "hdf5" else _as_binaryproto(state)
    with atomic_write(path) as file:
        file.write(content)


def check_form(form: str) -> None:
    """Raise an error if the package that writes this format is missing."""
    if form == "hdf5":
        import_h5py()
    elif form == "binaryproto":
        with needing("caffe", "snapshot_format=binaryproto"):
            import_module("google.protobuf")


def import_h5py() -> Any:
    with needing("caffe", "Caffe's HDF5 format"):
        import h5py
    return h5py


def _no_state(path: Path) -> DarknetError:
    return DarknetError("this is damaged, or is no Caffe solver state; give a .solverstate or .solverstate.h5", path)


def _read_binaryproto(path: Path) -> State:
    from darknetpy.formats.caffe.schema import SolverState, blob_to_array, read_binary_message

    message = read_binary_message(path, SolverState, "solver state")
    if not message.HasField("iter"):
        raise _no_state(path)
    history = [blob_to_array(blob, path, f"history {n}") for n, blob in enumerate(message.history)]
    name = message.learned_net  # protobuf gives bytes if it is not UTF-8
    return State(message.iter, message.current_step, history, name if isinstance(name, str) else "")


def _as_binaryproto(state: State) -> bytes:
    from darknetpy.formats.caffe.schema import MAX_BINARY, SolverState, array_to_blob

    if sum(4 * array.size + 64 for array in state.history) > MAX_BINARY:
        raise DarknetError("this net's solver state is over binaryproto's limit of 2 GB; use snapshot_format=hdf5")
    message = SolverState(iter=state.iteration, current_step=state.current_step, learned_net=state.learned_net or None)
    message.history.extend(map(array_to_blob, state.history))
    return message.SerializeToString()


def _read_hdf5(path: Path) -> State:
    h5py = import_h5py()
    try:
        with h5py.File(path, "r", locking=False) as file:
            blobs = [file["history"][str(n)] for n in range(len(file["history"]))]
            counts = file["iter"], file["current_step"]
            name = file.get("learned_net")
            if sum(blob.size for blob in blobs) > MAX_VALUES or any(count.size != 1 for count in counts):
                raise _no_state(path)
            iteration, current_step = (int(count[()].item()) for count in counts)
            with np.errstate(over="ignore"):
                history = [np.asarray(blob[()], np.float32) for blob in blobs]
            learned_net = "" if name is None or name.shape else name[()].decode(errors="replace")
            return State(iteration, current_step, history, learned_net)
    except (OSError, KeyError, ValueError, TypeError, AttributeError, OverflowError, RuntimeError):
        raise _no_state(path) from None


def _as_hdf5(state: State) -> memoryview:
    """Build the file in memory, because the HDF5 library crashes on a full disk."""
    h5py, content = import_h5py(), io.BytesIO()
    with h5py.File(content, "w") as file:
        file["iter"] = np.array([state.iteration], "<i4")
        file["current_step"] = np.array([state.current_step], "<i4")
        if name := state.learned_net.encode():
            file["learned_net"] = np.array(name, f"S{len(name) + 1}")  # Caffe relies on the closing NUL
        history = file.create_group("history")
        for number, array in enumerate(state.history):
            history[str(number)] = array.astype("<f4", copy=False)
    return content.getbuffer()
