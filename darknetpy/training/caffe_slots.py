"""Which parameter each blob of a Caffe solver's history belongs to.

An imported section says so in a comment, a word for each blob: `# caffe blobs: weights.bgr - - - scales biases`.
Any other section is taken for Caffe's weights, BatchNorm and Scale, in that order.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from darknetpy.errors import DarknetError, place
from darknetpy.graph.graph import Param
from darknetpy.network.model import Model

MARK = "# caffe blobs:"
UNUSED = "-"
LAST_IN_A_LAYER = ("rolling_mean", "rolling_variance", "scales", "biases")


@dataclass(frozen=True)
class Slot:
    shape: tuple[int, ...]  # ours
    param: Param | None = None  # None where there is no history to keep
    is_transposed: bool = False
    is_bgr: bool = False

    def fits(self, blob: np.ndarray) -> bool:
        """Old files put ones before a shape, and an InnerProduct may have become a convolution."""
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
        if line := next((line for line in section.lines if line.text.lstrip().startswith(MARK)), None):
            words = line.text.partition(":")[2].split()
            yield from _stated(words, params, model.shapes[index].c, place(model.cfg.path, line.number))
        else:
            yield from _by_custom(params)


def _stated(words: list[str], params: Sequence[Param], channels: int, where: str) -> Iterator[Slot]:
    by_name = {param.name: param for param in params}
    for end, word in enumerate(words, 1):
        name, *marks = word.split(".")
        if word == UNUSED:
            is_factor = words[:end][-3:] == [UNUSED] * 3 and words[end : end + 1] != [UNUSED]  # a BatchNorm's third
            yield Slot((1,) if is_factor else (channels,))
        elif (param := by_name.get(name)) and not ("bgr" in marks and param.size // param.shape[0] % 3):
            yield Slot(param.shape, param, "T" in marks, "bgr" in marks)
        else:
            raise DarknetError(f"{where}: this layer has no array that fits {word[:40]!r}; remove the comment")


def _by_custom(params: Sequence[Param]) -> Iterator[Slot]:
    order = {name: rank for rank, name in enumerate(LAST_IN_A_LAYER)}
    for param in sorted(params, key=lambda param: order.get(param.name, -1)):
        yield Slot(param.shape, param)
        if param.name == "rolling_variance":
            yield Slot((1,))
