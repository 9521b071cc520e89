"""solver.npz: the solver's history as plain NumPy arrays, named ARENA/LAYER/PARAMETER. Nothing in it is pickled."""

import zipfile
from collections.abc import Iterator

import numpy as np

from darknetpy.backends.graph import Param
from darknetpy.backends.updates import Arena
from darknetpy.errors import DarknetError, log
from darknetpy.formats.files import replacing
from darknetpy.training.run_folder import RunFolder
from darknetpy.training.trainer import Trainer

VERSION = 1


def save_solver(folder: RunFolder, trainer: Trainer) -> None:
    with replacing(folder.solver) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in _arrays(trainer):  # one at a time; np.savez would need a copy of them all
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load_solver(folder: RunFolder, trainer: Trainer) -> None:
    try:
        with folder.solver.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as saved:
            if int(saved["version"]) != VERSION:
                raise DarknetError(f"{folder.solver}: another version of darknetpy wrote this; resume with that one")
            update, trainer.solver_steps = int(saved["update"]), int(saved["solver_steps"])
            trainer.is_averaging = bool(saved["is_averaging"])
            for name, arena, param in _slots(trainer):
                trainer.net.store.write(param, saved[name].reshape(param.shape), arena)
    except (OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile):
        raise DarknetError(
            f"{folder.solver}: the solver state is missing, damaged or of another net; {folder.restart_hint}"
        ) from None
    if update != trainer.update:
        log.warning(
            f"{folder.solver}: the solver state is of step {update} and the weights are of step {trainer.update}; "
            "going on from the weights' step"
        )


def _arrays(trainer: Trainer) -> Iterator[tuple[str, np.ndarray]]:
    yield "version", np.array(VERSION)
    yield "update", np.array(trainer.update)
    yield "solver_steps", np.array(trainer.solver_steps)
    yield "is_averaging", np.array(trainer.is_averaging)
    for name, arena, param in _slots(trainer):
        yield name, trainer.net.store.read(param, arena)


def _slots(trainer: Trainer) -> Iterator[tuple[str, Arena, Param]]:
    for arena in trainer.arenas:
        for params in trainer.net.model.params:
            for param in params:
                yield f"{arena}/{param.layer}/{param.name}", arena, param
