"""Which weights a run starts from."""

import os
from pathlib import Path
from typing import NamedTuple

from darknetpy.errors import DarknetError
from darknetpy.network.model import Model
from darknetpy.network.model_files import best_weights, find_run_folder
from darknetpy.training.request import TrainRequest
from darknetpy.zoo.catalog import NONE, PRETRAINED, keyword_for, keyword_of
from darknetpy.zoo.pretrained import if_available, weights_to_train_from


class Start(NamedTuple):
    """A file, or else a keyword. With neither, the run starts from the backbone that its cfg names, if any."""

    file: Path | None = None
    keyword: str | None = None
    is_implied: bool = False  # by a published detector's name

    @property
    def run(self) -> Path | None:
        return self.file and find_run_folder(self.file)

    def fetch(self, model: Model) -> Path | None:
        """Return the weights file, after any download, or None for random weights."""
        if self.file or self.keyword == NONE or not (self.keyword == PRETRAINED or model.options.pretrained != NONE):
            return self.file
        if self.is_implied:
            return if_available(lambda: weights_to_train_from(model), "the run starts from random weights")
        return weights_to_train_from(model)


def choose_start(request: TrainRequest, cfg: Path | None = None) -> Start:
    """Take `weights`, or else what the model's name stands for: a run's best weights, or a published detector's."""
    weights, name = request.weights, request.cfg or ""
    if request.solver_state and (weights is None or keyword_of(weights)):
        raise DarknetError("a solver state holds no weights; also give the matching --weights", request.solver_state)
    if keyword := keyword_for(name, weights):
        return Start(None, keyword, is_implied=weights is None)
    if weights is None and cfg and cfg.parent == Path(name):
        weights = name
    if weights is None:
        return Start()
    return Start(best_weights(Path(weights)) if os.path.isdir(weights) else Path(weights))  # noqa: PTH112
