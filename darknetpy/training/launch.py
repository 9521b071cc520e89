"""Starting a run, and resuming one."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from darknetpy.data.cache import readable_samples
from darknetpy.data.dataset import Dataset, open_dataset
from darknetpy.errors import DarknetError, log, place
from darknetpy.formats.names import write_names
from darknetpy.network.loading import RUN_CFG, find_cfg, load
from darknetpy.network.network import Network
from darknetpy.training.checkpoints import Checkpoints
from darknetpy.training.clock import Clock, duration
from darknetpy.training.feeding import InputSizes, open_loader
from darknetpy.training.history import History
from darknetpy.training.loop import Loop, Progress
from darknetpy.training.recipe import Limit, Recipe, prepare
from darknetpy.training.run_folder import RunFolder, RunRecord, create_folder
from darknetpy.training.solver_state import load_solver
from darknetpy.training.trainer import Trainer
from darknetpy.training.validation import Validator

PathName = str | os.PathLike[str]


@dataclass(frozen=True)
class Run:
    """A finished run. It can stand wherever the path of its folder can."""

    path: Path
    updates: int
    best_score: float  # mAP@0.5 or top-1, on the validation split

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    cfg: PathName,
    data: PathName,
    *,
    weights: PathName | None = None,
    out: PathName | None = None,
    max_batches: int | None = None,
    epochs: float | None = None,
    minutes: float | None = None,
    overrides: Mapping[str, object] | None = None,
    seed: int = 0,
    dialect: str | None = None,
    device: str = "cpu",
    threads: int | None = None,
) -> Run:
    """Train a cfg on a folder or a .data file, as `darknetpy train` does. `overrides` is like {"net.batch": 16}."""
    launcher, limit = Launcher(device, threads), Limit(max_batches, epochs, minutes)
    return launcher.start(cfg, data, limit, weights=weights, out=out, overrides=overrides, seed=seed, dialect=dialect)


@dataclass(frozen=True)
class Launcher:
    """What belongs to this process, and not to the run."""

    device: str = "cpu"
    threads: int | None = None
    report: Callable[[Progress], object] = lambda progress: None
    started: float = field(default_factory=lambda: time.monotonic())  # a time limit counts from here

    def start(
        self,
        cfg: PathName,
        data: PathName,
        limit: Limit,
        *,
        weights: PathName | None,
        out: PathName | None,
        overrides: Mapping[str, object] | None,
        seed: int,
        dialect: str | None,
    ) -> Run:
        if not (isinstance(seed, int) and seed >= 0):
            raise DarknetError(f"seed must be a whole number of 0 or more, not {seed!r}")
        if weights is not None and os.path.isdir(weights):  # noqa: PTH112
            best = RunFolder(Path(weights)).best
            raise DarknetError(f"{os.fspath(weights)}: this is a folder; name a weights file, such as {best}")
        if out is not None:
            RunFolder(Path(out)).check_unused()
        path = find_cfg(os.fspath(cfg))
        recipe = prepare(path, Path(data), overrides or {}, limit, dialect)
        trainer = Trainer(self._new_net(recipe, weights, seed))
        record = RunRecord(str(Path(data).absolute()), seed, float(limit.minutes or 0), kept=sorted(recipe.kept))
        record.recipe = recipe.schedule if limit.minutes else {}
        record.by_epochs = limit.epochs is not None
        name = path.absolute().parent.name if path.name == RUN_CFG else path.stem
        folder = create_folder(None if out is None else Path(out), name)
        try:
            folder.write_cfg(recipe.model.cfg)
            write_names(folder.names, recipe.dataset.names)
            folder.copy_class_files(recipe.model)
            if recipe.notes:
                log.info("\n  ".join([f"Fitted {path.name} to this run, as {folder.cfg}:", *recipe.notes]))
            history = History(folder.metrics, recipe.model.is_detector)
            return self._run(Checkpoints(folder, trainer, record, history), recipe.dataset)
        finally:
            if not (folder.last.exists() or folder.best.exists()):
                folder.discard()

    def resume(self, path: PathName) -> None:
        folder = RunFolder(Path(path))
        record = folder.read_record()
        if record.finished:
            log.info(f"{folder.path} has already finished; to train further, {folder.restart_hint}")
            return
        trainer = Trainer(load(folder.cfg, folder.last, device=self.device, threads=self.threads))
        load_solver(folder, trainer)
        net = trainer.net
        history = History(folder.metrics, net.model.is_detector)
        history.read(trainer.update)
        dataset = open_dataset(record.data, names=net.names or None, classification=not net.model.is_detector)
        log.info(f"Resuming {folder.path} at step {trainer.update}")
        self._run(Checkpoints(folder, trainer, record, history), dataset)

    def _new_net(self, recipe: Recipe, weights: PathName | None, seed: int) -> Network:
        net = Network(recipe.model, names=recipe.dataset.names, device=self.device, threads=self.threads, seed=seed)
        if weights is not None:
            net.load_weights(Path(weights), partial=True)
            net.seen = 0  # or a pretrained file's count would skip the warm-up, or the whole run
        elif frozen := [index for index, layer in enumerate(net.model.layers) if layer.stopbackward]:
            cfg, last = net.model.cfg, frozen[-1]
            log.warning(
                f"{place(cfg.path, cfg.sections[last + 1].line_of('stopbackward'))}: stopbackward freezes layers 0 to "
                f"{last}, which hold random weights; give --weights, or --set {last}.stopbackward=0"
            )
        return net

    def _run(self, checkpoints: Checkpoints, dataset: Dataset) -> Run:
        trainer, record, path = checkpoints.trainer, checkpoints.record, checkpoints.folder.path
        sizes, clock = InputSizes(trainer.net.model, record.seed), Clock(self.started, record.seconds)
        with open_loader(dataset.split("train"), sizes, trainer.net.seen) as loader:
            validator = Validator(trainer.net, loader.samples, readable_samples(dataset.split("valid")))
            validator.images = record.validation_images or validator.images
            length = f"{record.minutes:g} min" if record.minutes else f"{trainer.options.max_batches} updates"
            log.info(
                f"Training for {length} on {len(loader.samples)} images, "
                f"{trainer.options.images_per_update} to an update; validating on {validator.images}"
            )
            Loop(checkpoints, loader, sizes, validator, clock).run(self.report)
        best = checkpoints.history.describe(record.best_scores)
        log.info(f"Finished {trainer.update} updates in {duration(clock.elapsed)}")
        log.info(f"Best: {best}, at update {record.best_update}. The run is in {path}")
        return Run(path, trainer.update, record.best_scores[0])
