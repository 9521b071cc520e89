"""Converting a trainer's optimizer state and step count to a Caffe solver state, and back.

Caffe stores a flat list of "history" blobs, one for each parameter. A `# caffe blobs:` comment in an imported layer
gives their order; `.T` marks a transposed blob, `.bgr` one in BGR order, and `-` one that we have no parameter for.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from darknetpy.errors import DarknetError, Location, warn
from darknetpy.formats.caffe.state import State, write_state
from darknetpy.graph.graph import Param
from darknetpy.network.model import Model
from darknetpy.network.solver_method import method_of
from darknetpy.training.optim.schedule import caffe_drops
from darknetpy.training.trainer import Trainer

BLOBS_COMMENT = "# caffe blobs:"
UNUSED = "-"
LAST_IN_A_LAYER = ("rolling_mean", "rolling_variance", "scales", "biases")


def save_caffe_state(path: Path, trainer: Trainer) -> None:
    history = [
        slot.to_caffe(trainer.net.store.read(slot.param, arena)) if slot.param else np.zeros(slot.shape, np.float32)
        for arena, slot in product(method_of(trainer.options).state_arenas, history_slots(trainer.net.model))
    ]
    write_state(path, State(trainer.update, _current_step(trainer), history), trainer.options.snapshot_format)


def restore_caffe_state(path: Path, state: State, trainer: Trainer) -> None:
    options, net = trainer.options, trainer.net
    slots = list(product(method_of(options).state_arenas, history_slots(net.model)))
    needs = f"{net.model.cfg.path} with solver={options.solver} needs"
    remedy = "give the cfg and the --solver that the state was trained with"
    if len(slots) != len(state.history):
        raise DarknetError(f"it has {len(state.history)} history blobs, but {needs} {len(slots)}; {remedy}", path)
    for number, ((arena, slot), blob) in enumerate(zip(slots, state.history, strict=True)):
        if not (param := slot.param):
            continue
        blob_has = f"blob {number}, for the {param.name} of layer {param.layer}, has"
        if not slot.fits(blob):
            raise DarknetError(f"{blob_has} shape {blob.shape}, but {needs} {param.shape}; {remedy}", path)
        if not np.isfinite(blob).all():
            raise DarknetError(f"{blob_has} NaN or infinite values; use an earlier state", path)
        if arena == "squares" and blob.min() < 0:
            raise DarknetError(f"{blob_has} negative values, but {needs} squares; {remedy}", path)
        net.store.write(param, slot.from_caffe(blob), arena)
    trainer.start_at(state.iteration)
    if options.solver == "darknet":
        cause = "the state is read as that of Darknet's solver, which scales momentum differently from Caffe's"
        warn(f"{cause}; if Caffe wrote it, also give its --solver", path)
    if options.lr_policy == "multistep" and (drops := _current_step(trainer)) != state.current_step:
        cause = f"the rate had dropped {state.current_step} time(s) by step {state.iteration}"
        warn(f"{cause}, but stepvalue gives {drops}; the run follows stepvalue", path)


def _current_step(trainer: Trainer) -> int:
    return caffe_drops(trainer.options, trainer.update - 1) if trainer.update else 0


@dataclass(frozen=True)
class Slot:
    shape: tuple[int, ...]  # of our parameter
    param: Param | None = None  # None for a blob that we ignore on reading and write as zeros
    is_transposed: bool = False
    is_bgr: bool = False

    def fits(self, blob: np.ndarray) -> bool:
        """Compare shapes loosely: old files pad them with ones, and an InnerProduct may now be a convolution."""
        ours = np.squeeze(np.broadcast_to(0, self.shape)).shape
        theirs = np.squeeze(blob.T if self.is_transposed else blob).shape
        is_flat = len(theirs) <= 2 and blob.size == np.prod(ours) and (theirs[:1] == ours[:1] or self.shape[0] == 1)
        return self.param is None or theirs == ours or is_flat

    def from_caffe(self, blob: np.ndarray) -> np.ndarray:
        return self._reorder_colours((blob.T if self.is_transposed else blob).reshape(self.shape))

    def to_caffe(self, array: np.ndarray) -> np.ndarray:
        array = self._reorder_colours(array)
        return array.reshape(len(array), -1).T if self.is_transposed else array

    def _reorder_colours(self, array: np.ndarray) -> np.ndarray:
        return array.reshape(len(array), 3, -1)[:, ::-1].reshape(self.shape) if self.is_bgr else array


def history_slots(model: Model) -> Iterator[Slot]:
    for index, (section, params) in enumerate(zip(model.cfg.sections[1:], model.params, strict=True)):
        if line := next((line for line in section.lines if line.text.lstrip().startswith(BLOBS_COMMENT)), None):
            words = line.text.partition(":")[2].split()
            yield from _slots_from_comment(words, params, model.shapes[index].c, Location(model.cfg.path, line.number))
        else:
            yield from _slots_in_default_order(params)


def _slots_from_comment(words: list[str], params: Sequence[Param], channels: int, where: Location) -> Iterator[Slot]:
    by_name = {param.name: param for param in params}
    for end, word in enumerate(words, 1):
        name, *marks = word.split(".")
        if word == UNUSED:
            is_factor = words[:end][-3:] == [UNUSED] * 3 and words[end : end + 1] != [UNUSED]  # BatchNorm's third blob
            yield Slot((1,) if is_factor else (channels,))
        elif (param := by_name.get(name)) and not ("bgr" in marks and param.size // param.shape[0] % 3):
            yield Slot(param.shape, param, "T" in marks, "bgr" in marks)
        else:
            raise DarknetError(f"this layer has no array that fits {word[:40]!r}; remove the comment", where)


def _slots_in_default_order(params: Sequence[Param]) -> Iterator[Slot]:
    order = {name: rank for rank, name in enumerate(LAST_IN_A_LAYER)}
    for param in sorted(params, key=lambda param: order.get(param.name, -1)):
        yield Slot(param.shape, param)
        if param.name == "rolling_variance":
            yield Slot((1,))
