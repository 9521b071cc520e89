"""solver.npz: the solver's history as plain NumPy arrays, named ARENA/LAYER/PARAMETER. Nothing in it is pickled."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from darknetpy.backends.updates import Arena
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import replacing
from darknetpy.graph.graph import Param
from darknetpy.network.solver_method import method_of
from darknetpy.training.run_folder import RunFolder
from darknetpy.training.trainer import Trainer

VERSION = 1


def save_solver(path: Path, trainer: Trainer) -> None:
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in _arrays(trainer):  # one at a time; np.savez would need a copy of them all
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load_solver(folder: RunFolder, trainer: Trainer) -> None:
    """The file has passed its checksum, so if it does not fit, the cfg was edited."""
    try:
        with folder.solver.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as saved:
            if int(saved["version"]) != VERSION:
                raise DarknetError(f"{folder.solver}: another version of darknetpy wrote this; resume with that one")
            if (int(saved["update"]), str(saved["method"])) != (trainer.update, method_of(trainer.options).name):
                raise ValueError
            trainer.solver_steps, trainer.is_averaging = int(saved["solver_steps"]), bool(saved["is_averaging"])
            for name, arena, param in _slots(trainer):
                trainer.net.store.write(param, saved[name].reshape(param.shape), arena)
    except (ValueError, KeyError):
        raise DarknetError(
            f"{folder.cfg}: the layers, the solver or the batch are no longer those of {folder.solver.name}; "
            f"undo the edit, or {folder.restart_hint(folder.last)}"
        ) from None


def _arrays(trainer: Trainer) -> Iterator[tuple[str, np.ndarray]]:
    yield "version", np.array(VERSION)
    yield "method", np.array(method_of(trainer.options).name)
    yield "update", np.array(trainer.update)
    yield "solver_steps", np.array(trainer.solver_steps)
    yield "is_averaging", np.array(trainer.is_averaging)
    for name, arena, param in _slots(trainer):
        yield name, trainer.net.store.read(param, arena)


def _slots(trainer: Trainer) -> Iterator[tuple[str, Arena, Param]]:
    model = trainer.net.model
    history = trainer.arenas if trainer.solver_steps else []  # it starts at zero
    for layer, params in zip(model.layers, model.params, strict=True):
        arenas: list[Arena] = [*history, "values"] if layer.dontsave else history  # which last.weights lacks
        for arena in arenas:
            for param in params:
                yield f"{arena}/{param.layer}/{param.name}", arena, param
