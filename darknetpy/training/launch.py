"""Starting a run, and resuming one: everything that happens before the training loop."""

import os
import re
import signal
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from darknetpy import clock
from darknetpy.data.datasets.dataset import Dataset
from darknetpy.diagnostics import quote
from darknetpy.errors import DarknetError, Location, log, warn
from darknetpy.formats.caffe.state import check_form, read_state
from darknetpy.formats.files import check_signature
from darknetpy.formats.run_files import CFG_FILE
from darknetpy.formats.run_record import RunRecord, read_record
from darknetpy.formats.signatures import START_BYTES
from darknetpy.inference.load import load
from darknetpy.network.network import Network
from darknetpy.training.advice import FinishedRun, advice
from darknetpy.training.distributed.communicator import Ranks, Resources, resources_of
from darknetpy.training.distributed.data_parallel import check_same_run, trainer_for
from darknetpy.training.distributed.mpi import joined
from darknetpy.training.interrupts import Interrupted
from darknetpy.training.loop import Listener, Loop
from darknetpy.training.optim.caffe_state import restore_caffe_state
from darknetpy.training.progress import Progress, ProgressReporter, duration
from darknetpy.training.recipe.adapt import check_shareable, machine_of
from darknetpy.training.recipe.defaults import describe_choice
from darknetpy.training.recipe.prepare import Prepared, check_has_length, prepare
from darknetpy.training.recipe.transfer import is_whole_net, load_start
from darknetpy.training.recipe.unfolding import first_batches, folded_norms, put_back_batch_norm
from darknetpy.training.request import PathName, TrainRequest
from darknetpy.training.run.checkpoint import Checkpoints, load_solver
from darknetpy.training.run.checksums import check_files, reopen_dataset
from darknetpy.training.run.folder import RunFolder, new_run
from darknetpy.training.run.keeper import RunKeeper
from darknetpy.training.run.metrics import MetricsLog
from darknetpy.training.time_limit import TimeLimit
from darknetpy.zoo.catalog import is_onnx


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
    if precision is not None:
        overrides = {**(overrides or {}), "net.precision": precision}
    try:
        with joined() as ranks:
            launcher = Launcher(device, threads, report=progress or (lambda _: None), ranks=ranks)
            if resume is not None:
                return launcher.resume(resume)
            if data is None:
                raise DarknetError("train needs a dataset; call train(data) or train(cfg, data)")
            limits = max_batches, epochs, minutes
            request = TrainRequest(data, cfg, weights, None, out, *limits, recipe, overrides or {}, seed, dialect)
            return launcher.start(request)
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

    def start(self, request: TrainRequest) -> Run:
        ranks, out = self.ranks, None if request.out is None else Path(request.out)
        if out and ranks.is_root:
            RunFolder(out).check_unused()
        state = None if request.solver_state is None else read_state(Path(request.solver_state))
        resources = resources_of(ranks, self.device or "cpu", self.threads)
        prepared = prepare(request, machine_of(ranks, resources), done=state.iteration if state else 0)
        model = prepared.model
        check_has_length(model, "give --minutes, --epochs or --max-batches, or set max_batches")
        check_form(model.options.snapshot_format)
        with clock.paused():
            weights = prepared.start.fetch(model)
            ranks.barrier()  # rank 0 keeps the time, and another machine may still be downloading
        trainer = trainer_for(_create_net(request, prepared, resources, weights), ranks)
        if state and request.solver_state:
            restore_caffe_state(Path(request.solver_state), state, trainer)
            log.info(f"Continuing from step {state.iteration} of {os.fspath(request.solver_state)}")
        else:
            trainer.start_at(0)  # the count in pretrained weights would skip the warm-up, or the whole run
        record = RunRecord(
            data=str(Path(request.data).absolute()),
            data_checksum=prepared.data_checksum,
            seed=request.seed,
            device=self.device or "cpu",
            threads=self.threads,
            minutes=float(request.minutes or 0),
            recipe=prepared.schedule if request.minutes else {},
            kept=sorted(prepared.pinned),
            by_epochs=request.epochs is not None,
            from_random=weights is None,
            parent=str(prepared.start.run or _origin(request, weights).absolute())
            if weights and is_whole_net(model, weights)
            else "",
        )
        checkpoints = Checkpoints(trainer, record, MetricsLog(model.is_detector), prepared.splits)
        check_same_run(ranks, trainer.net, record)
        if not ranks.is_root:
            return self._run(RunFolder(Path()), checkpoints, prepared.dataset)

        def fill(folder: RunFolder, staged: RunFolder) -> None:
            folder.copy_class_files(model, staged.path)
            checkpoints.stage(folder, staged)

        path = model.cfg.path
        name = path.absolute().parent.name if path.name == CFG_FILE else path.stem
        with new_run(out, name, fill, lambda: not checkpoints.has_tried) as folder:
            if request.cfg is None:
                log.info(describe_choice(model))
            elif prepared.notes:
                log.info(
                    "\n  ".join([f"Adapted {path.name} to this run and saved it as {folder.cfg}:", *prepared.notes])
                )
            return self._run(folder, checkpoints, prepared.dataset)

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
            dataset, splits = reopen_dataset(folder, record, trainer.net)
            check_same_run(ranks, trainer.net, record)
            log.info(f"Resuming {folder.path} at step {trainer.update}")
            return self._run(folder, Checkpoints(trainer, record, metrics, splits), dataset)

    def _run(self, folder: RunFolder, checkpoints: Checkpoints, dataset: Dataset) -> Run:
        trainer, record, ranks = checkpoints.trainer, checkpoints.record, self.ranks
        path = Path(ranks.broadcast(str(folder.path)))
        loop = Loop(trainer, checkpoints.metrics, record.seed, self.started - record.seconds, ranks)
        keeper = RunKeeper(folder, checkpoints, loop)
        limit: list[Listener] = [TimeLimit(record, keeper.seconds_to_finish)] if record.minutes else []
        loop.run(
            dataset, [keeper, *limit, ProgressReporter(self.report, record.minutes)], record.device, record.threads
        )
        best = checkpoints.metrics.describe(record.best_scores)
        log.info(f"Finished {trainer.update} steps in {duration(loop.elapsed)}")
        is_start = record.start_scores and record.best_update not in checkpoints.metrics.scores
        when = (
            "those of the starting weights, which no step has beaten" if is_start else f"at step {record.best_update}"
        )
        log.info(f"Best: {best}, {when}. The run is in {path}")
        if ranks.is_root:
            run = FinishedRun(
                path, trainer.net.model, dataset, record, checkpoints.metrics.scores, loop.validator.class_scores
            )
            for paragraph in advice(run):
                log.info(paragraph)
        return Run(path, trainer.update, record.best_scores[0])


def _origin(request: TrainRequest, weights: Path) -> Path:
    """Return the file that the user gave, where the weights are only its import."""
    is_imported = request.cfg and request.weights is None and is_onnx(request.cfg) and Path(request.cfg).is_file()
    return Path(request.cfg or "") if is_imported else weights


def _create_net(request: TrainRequest, prepared: Prepared, resources: Resources, weights: Path | None) -> Network:
    names, device, threads = prepared.dataset.names, resources.device, resources.threads
    net = Network(prepared.model, names=names, device=device, threads=threads, seed=request.seed)
    if weights and request.solver_state:
        net.load_weights(weights)
    elif weights:
        log.info(f"Starting from {_origin(request, weights)}")
        load_start(net, weights, request.weights_names)
        if licence := re.sub(r" ?\(https?:.*", "", net.model.options.licence):  # A message would cut an address short.
            log.info(f"The model states this licence, which may also apply to the result: {quote(licence)}")
        if folded_norms(net):
            put_back_batch_norm(net, first_batches(net.model, prepared.dataset.split("train")))
    elif frozen := [index for index, layer in enumerate(net.model.layers) if layer.stopbackward]:
        cfg, last = net.model.cfg, frozen[-1]
        warn(
            f"stopbackward freezes layers 0 to {last}, which hold random weights; "
            f"give --weights, or --set {last}.stopbackward=0",
            Location(cfg.path, cfg.sections[last + 1].line_of("stopbackward")),
        )
    return net
