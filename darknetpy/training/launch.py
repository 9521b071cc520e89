"""Starting a run, and resuming one: everything that happens before the training loop."""

import os
import signal
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from darknetpy import clock
from darknetpy.data.cache import readable_samples
from darknetpy.data.datasets.dataset import Dataset, open_dataset
from darknetpy.data.datasets.holdout import as_recorded, as_version_1
from darknetpy.data.datasets.split_record import SplitRecord, data_checksum
from darknetpy.errors import DarknetError, Location, log, warn
from darknetpy.formats.caffe.state import check_form, read_state
from darknetpy.formats.cfg import read_cfg
from darknetpy.formats.files import check_signature
from darknetpy.formats.run_files import CFG_FILE
from darknetpy.formats.run_record import RunRecord, read_record
from darknetpy.formats.signatures import START_BYTES
from darknetpy.inference.load import load
from darknetpy.network.model_files import best_weights, find_cfg, find_run_folder
from darknetpy.network.network import Network
from darknetpy.training.advice import FinishedRun, advice
from darknetpy.training.batches import InputSizes, open_loader
from darknetpy.training.distributed.communicator import Ranks, Resources, resources_of
from darknetpy.training.distributed.data_parallel import check_same_run, trainer_for
from darknetpy.training.distributed.mpi import joined
from darknetpy.training.interrupts import Interrupted
from darknetpy.training.loop import Loop
from darknetpy.training.optim.caffe_state import restore_caffe_state
from darknetpy.training.recipe.adapt import MemoryBudget, check_shareable
from darknetpy.training.recipe.defaults import check_has_classes, default_cfg, default_recipe, describe_choice
from darknetpy.training.recipe.fast import Budget
from darknetpy.training.recipe.prepare import Limit, Recipe, prepare
from darknetpy.training.recipe.transfer import is_whole_net, load_start
from darknetpy.training.run.checkpoint import Checkpoints, load_solver
from darknetpy.training.run.checksums import check_data, check_files
from darknetpy.training.run.folder import RunFolder, new_run
from darknetpy.training.run.metrics import MetricsLog
from darknetpy.training.time_budget import Progress, TimeBudget, duration
from darknetpy.training.validation import Validator
from darknetpy.zoo.catalog import NONE, PRETRAINED, keyword_of
from darknetpy.zoo.pretrained import from_scratch_overrides, weights_to_train_from

PathName = str | os.PathLike[str]


@dataclass(frozen=True)
class Run:
    """A finished run. It can be passed wherever the path of its folder can."""

    path: Path
    updates: int
    best_score: float  # mAP@0.5 or top-1, on the validation split

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    cfg: PathName | None = None,
    data: PathName | None = None,
    *,
    weights: PathName | None = None,
    out: PathName | None = None,
    max_batches: int | None = None,
    epochs: float | None = None,
    minutes: float | None = None,
    recipe: str | None = None,
    overrides: Mapping[str, object] | None = None,
    seed: int = 0,
    dialect: str | None = None,
    device: str | None = None,
    threads: int | None = None,
    precision: str | None = None,
    resume: PathName | None = None,
    progress: Callable[[Progress], object] | None = None,
) -> Run:
    """Train as `darknetpy train` does: `train(data)` fine-tunes the default model, and `train(cfg, data)` any cfg.

    `overrides` has the form {"net.batch": 16}. `train(resume=folder)` goes on with a stopped run. `progress` is called
    after a step, up to 40 times a second.
    """
    cfg, data = (None, cfg) if data is None else (cfg, data)
    settings = data, weights, out, max_batches, epochs, minutes, recipe, overrides, seed or None, dialect, precision
    if resume is not None and any(value is not None for value in settings):
        raise DarknetError("resume takes its settings from the run folder; give only device, threads and progress")
    limit = Limit(max_batches, epochs, minutes)
    if precision is not None:
        overrides = {**(overrides or {}), "net.precision": precision}
    try:
        with joined() as ranks:
            launcher = Launcher(device, threads, report=progress or (lambda _: None), ranks=ranks)
            if resume is not None:
                return launcher.resume(resume)
            if data is None:
                raise DarknetError("train needs a dataset; call train(data) or train(cfg, data)")
            return launcher.start(
                cfg,
                data,
                limit,
                weights=weights,
                out=out,
                overrides=overrides,
                seed=seed,
                dialect=dialect,
                recipe_name=recipe,
            )
    except Interrupted as stop:
        if stop.signal_number != signal.SIGINT:  # the run is saved, so the signal can now have its usual effect
            signal.raise_signal(stop.signal_number)
        raise


@dataclass(frozen=True)
class Launcher:
    """Starts or resumes runs in this process. If `device` or `threads` is None, a resumed run keeps its own."""

    device: str | None = None
    threads: int | None = None
    report: Callable[[Progress], object] = lambda progress: None
    started: float = field(default_factory=clock.now)  # a time limit counts from here
    ranks: Ranks = field(default_factory=Ranks)

    def start(
        self,
        cfg: PathName | None,
        data: PathName,
        limit: Limit,
        *,
        weights: PathName | None,
        out: PathName | None,
        overrides: Mapping[str, object] | None,
        seed: int,
        dialect: str | None,
        solver: PathName | None = None,
        solver_state: PathName | None = None,
        recipe_name: str | None = None,
        weights_names: Path | None = None,
    ) -> Run:
        ranks, is_default = self.ranks, cfg is None
        cfg = default_cfg(Path(data)) if cfg is None else cfg
        path, solver_path = find_cfg(os.fspath(cfg)), None if solver is None else Path(solver)
        if recipe_name is None and not (solver or solver_state):
            recipe_name = default_recipe(read_cfg(path))
        if keyword := keyword_of(weights):
            weights = None
        if keyword == NONE:
            overrides = {**from_scratch_overrides(read_cfg(path)), **(overrides or {})}
        if weights is None and not keyword and path.parent == Path(cfg) and not solver_state:
            weights = cfg
        if weights is not None and os.path.isdir(weights):  # noqa: PTH112
            weights = best_weights(Path(weights))
            log.info(f"Starting from {weights}")
        _check_arguments(weights, out if ranks.is_root else None, seed, solver_state, recipe_name)
        state = None if solver_state is None else read_state(Path(solver_state))
        resources = resources_of(ranks, self.device or "cpu", self.threads)
        speed, memory = map(min, zip(*ranks.gather((resources.speed, resources.memory)), strict=True))
        fast = Budget(limit.minutes, speed, ranks.size) if recipe_name == "fast" else None
        done, memory_budget = state.iteration if state else 0, MemoryBudget(ranks.size, memory)
        earlier_run = None if weights is None else find_run_folder(Path(weights))
        recipe = prepare(
            path, Path(data), overrides or {}, limit, dialect, solver_path, done, fast, memory_budget, earlier_run
        )
        if is_default:
            check_has_classes(recipe.dataset)
        check_form(recipe.model.options.snapshot_format)
        if keyword == PRETRAINED or (weights is None and not keyword and recipe.model.options.pretrained != NONE):
            with clock.paused():
                weights = weights_to_train_from(recipe.model)
                ranks.barrier()  # rank 0 keeps the time, and another machine may still be downloading
        trainer = trainer_for(
            _create_net(recipe, resources, weights, weights_names, seed, is_continued=state is not None), ranks
        )
        if state and solver_state:
            restore_caffe_state(Path(solver_state), state, trainer)
            log.info(f"Continuing from step {state.iteration} of {os.fspath(solver_state)}")
        else:
            trainer.start_at(0)  # the count in pretrained weights would skip the warm-up, or the whole run
        is_whole = weights is not None and is_whole_net(recipe.model, Path(weights))
        record = RunRecord(
            data=str(Path(data).absolute()),
            data_checksum=data_checksum(recipe.dataset),
            seed=seed,
            device=self.device or "cpu",
            threads=self.threads,
            minutes=float(limit.minutes or 0),
            recipe=recipe.schedule if limit.minutes else {},
            kept=sorted(recipe.pinned),
            by_epochs=limit.epochs is not None,
            from_random=weights is None,
            parent=str(earlier_run or Path(weights).absolute()) if weights and is_whole else "",
        )
        checkpoints = Checkpoints(trainer, record, MetricsLog(recipe.model.is_detector), recipe.splits)
        check_same_run(ranks, trainer.net, record)
        if not ranks.is_root:
            return self._run(RunFolder(Path()), checkpoints, recipe.dataset)

        def fill(folder: RunFolder, staged: RunFolder) -> None:
            folder.copy_class_files(recipe.model, staged.path)
            checkpoints.stage(folder, staged)

        name = path.absolute().parent.name if path.name == CFG_FILE else path.stem
        with new_run(None if out is None else Path(out), name, fill, lambda: not checkpoints.has_tried) as folder:
            if is_default:
                log.info(describe_choice(recipe.model))
            elif recipe.notes:
                log.info("\n  ".join([f"Adapted {path.name} to this run and saved it as {folder.cfg}:", *recipe.notes]))
            return self._run(folder, checkpoints, recipe.dataset)

    def resume(self, path: PathName) -> Run:
        folder, ranks = RunFolder(Path(path)), self.ranks
        if ranks.is_root and not folder.holds_run:
            with suppress(OSError), folder.path.open("rb") as file:
                check_signature(folder.path, file.read(START_BYTES), "a run folder")
            raise DarknetError(f"there is no {folder.record.name} here; give a folder that `train` wrote", folder.path)
        with folder.owned() if ranks.is_root else nullcontext():
            ranks.barrier()  # wait until rank 0 has recovered any interrupted checkpoint
            record = read_record(folder.record, folder.restart_hint(folder.last))
            if record.finished:
                log.info(f"{folder.path} has already finished; to train further, {folder.restart_hint(folder.last)}")
                return Run(folder.path, record.update, next(iter(record.best_scores), 0.0))
            check_files(folder, record)
            record.device, record.threads = self.device or record.device, self.threads or record.threads
            resources = resources_of(ranks, record.device, record.threads)
            if ranks.size > 1 and not self.threads:  # the saved thread count may have been meant for fewer ranks
                resources = resources._replace(threads=min(resources.threads, ranks.place.cores))
            trainer = trainer_for(
                load(folder.cfg, folder.last, device=resources.device, threads=resources.threads), ranks
            )
            model = trainer.net.model
            check_shareable(model, ranks.size, can_edit=False)
            check_form(model.options.snapshot_format)
            load_solver(folder, trainer)
            metrics = MetricsLog(model.is_detector)
            metrics.read(folder.metrics, trainer.update)
            if not os.path.lexists(record.data):
                raise DarknetError(f"the run's data is gone; put its new path in {folder.record}", record.data)
            dataset = open_dataset(record.data, names=trainer.net.names or None, classification=not model.is_detector)
            splits = SplitRecord.read(folder.splits) if record.version > 1 else None
            dataset = as_recorded(dataset, splits) if splits else as_version_1(dataset)
            check_data(folder, record, dataset)
            check_same_run(ranks, trainer.net, record)
            log.info(f"Resuming {folder.path} at step {trainer.update}")
            return self._run(folder, Checkpoints(trainer, record, metrics, splits), dataset)

    def _run(self, folder: RunFolder, checkpoints: Checkpoints, dataset: Dataset) -> Run:
        trainer, record, ranks = checkpoints.trainer, checkpoints.record, self.ranks
        path = Path(ranks.broadcast(str(folder.path)))
        sizes = InputSizes(trainer.net.model, record.seed)
        trainer.seed(record.seed)
        trainer.reserve(*sizes.largest())
        with open_loader(
            dataset.split("train"), sizes, trainer.net.seen, ranks, record.device, record.threads
        ) as loader:
            validator = Validator(trainer.net, loader, readable_samples(dataset.split("valid")), ranks)
            validator.images = record.validation_images or validator.images
            length = f"{record.minutes:g} min" if record.minutes else f"{trainer.updates_left} steps"
            log.info(
                f"Training for {length} on {len(loader.samples)} images "
                f"with batch size {trainer.options.images_per_update}; validating on {validator.images}"
            )
            budget = TimeBudget(self.started, checkpoints, sizes, validator)
            Loop(folder, checkpoints, loader, validator, budget).run(self.report)
        best = checkpoints.metrics.describe(record.best_scores)
        log.info(f"Finished {trainer.update} steps in {duration(budget.elapsed)}")
        is_start = record.start_scores and record.best_update not in checkpoints.metrics.scores
        when = (
            "those of the starting weights, which no step has beaten" if is_start else f"at step {record.best_update}"
        )
        log.info(f"Best: {best}, {when}. The run is in {path}")
        if ranks.is_root:
            run = FinishedRun(
                path, trainer.net.model, dataset, record, checkpoints.metrics.scores, validator.class_scores
            )
            for paragraph in advice(run):
                log.info(paragraph)
        return Run(path, trainer.update, record.best_scores[0])


def _create_net(
    recipe: Recipe, resources: Resources, weights: PathName | None, names: Path | None, seed: int, is_continued: bool
) -> Network:
    net = Network(
        recipe.model, names=recipe.dataset.names, device=resources.device, threads=resources.threads, seed=seed
    )
    if weights is not None and is_continued:
        net.load_weights(Path(weights))
    elif weights is not None:
        load_start(net, Path(weights), names)
    elif frozen := [index for index, layer in enumerate(net.model.layers) if layer.stopbackward]:
        cfg, last = net.model.cfg, frozen[-1]
        warn(
            f"stopbackward freezes layers 0 to {last}, which hold random weights; "
            f"give --weights, or --set {last}.stopbackward=0",
            Location(cfg.path, cfg.sections[last + 1].line_of("stopbackward")),
        )
    return net


def _check_arguments(
    weights: PathName | None, out: PathName | None, seed: int, solver_state: PathName | None, recipe_name: str | None
) -> None:
    if recipe_name not in (None, "cfg", "fast"):
        raise DarknetError(f"recipe must be 'cfg' or 'fast', not {recipe_name!r}")
    if not (isinstance(seed, int) and seed >= 0):
        raise DarknetError(f"seed must be a whole number of 0 or more, not {seed!r}")
    if solver_state is not None and weights is None:
        raise DarknetError("a solver state holds no weights; also give the matching --weights", solver_state)
    if out is not None:
        RunFolder(Path(out)).check_unused()
