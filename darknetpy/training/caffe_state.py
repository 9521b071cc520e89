"""A trainer's history and step as a Caffe solver state, and back."""

from itertools import product
from pathlib import Path

import numpy as np

from darknetpy.errors import DarknetError, log
from darknetpy.formats.caffe.state import State, write_state
from darknetpy.network.solver_method import method_of
from darknetpy.training.caffe_slots import history_slots
from darknetpy.training.schedule import caffe_drops
from darknetpy.training.trainer import Trainer


def save_caffe_state(path: Path, trainer: Trainer) -> None:
    history = [
        slot.to_caffe(trainer.net.store.read(slot.param, arena)) if slot.param else np.zeros(slot.shape, np.float32)
        for arena, slot in product(method_of(trainer.options).history, history_slots(trainer.net.model))
    ]
    write_state(path, State(trainer.update, _current_step(trainer), history), trainer.options.snapshot_format)


def restore_caffe_state(path: Path, state: State, trainer: Trainer) -> None:
    options, net = trainer.options, trainer.net
    slots = list(product(method_of(options).history, history_slots(net.model)))
    needs = f"{net.model.cfg.path} with solver={options.solver} needs"
    remedy = "give the cfg of the net, and the --solver, that wrote the state"
    if len(slots) != len(state.history):
        raise DarknetError(f"{path}: it has {len(state.history)} history blobs, but {needs} {len(slots)}; {remedy}")
    for number, ((arena, slot), blob) in enumerate(zip(slots, state.history, strict=True)):
        if not (param := slot.param):
            continue
        blob_has = f"{path}: blob {number}, for the {param.name} of layer {param.layer}, has"
        if not slot.fits(blob):
            raise DarknetError(f"{blob_has} shape {blob.shape}, but {needs} {param.shape}; {remedy}")
        if not np.isfinite(blob).all():
            raise DarknetError(f"{blob_has} NaN or infinite values; use an earlier state")
        if arena == "squares" and blob.min() < 0:
            raise DarknetError(f"{blob_has} negative values, but {needs} squares; {remedy}")
        net.store.write(param, slot.from_caffe(blob), arena)
    trainer.solver_steps, net.seen = state.iteration, state.iteration * options.images_per_update
    if options.solver == "darknet":
        log.warning(
            f"{path} is read as the history of Darknet's solver, whose momentum is on another scale than Caffe's; "
            "if Caffe wrote it, give its --solver too"
        )
    if options.lr_policy == "multistep" and (drops := _current_step(trainer)) != state.current_step:
        log.warning(
            f"{path}: the rate had dropped {state.current_step} time(s), but stepvalue gives {drops} by iteration "
            f"{state.iteration}; the run follows stepvalue"
        )


def _current_step(trainer: Trainer) -> int:
    return caffe_drops(trainer.options, trainer.update - 1) if trainer.update else 0
