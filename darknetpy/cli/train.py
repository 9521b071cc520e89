"""The `darknetpy train` command."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from darknetpy import clock
from darknetpy.cli.messages import say
from darknetpy.cli.options import Number, net_options, overrides_option, precision_option
from darknetpy.errors import DarknetError
from darknetpy.system import command_line

NET_KEYS = ("patience", "precision")  # options that set the [net] key of the same name
WITH_RESUME = ("resume", "device", "threads")
POSITIVE = Number(0, min_open=True)


@click.command(short_help="Train a net on labelled images.")
@click.argument("cfg", required=False, metavar="[CFG]")
@click.argument("data", required=False, metavar="DATA")
@click.option(
    "--weights",
    metavar="FILE",
    help="Weights to start from: a backbone, or a whole net with any classes. 'pretrained' downloads the cfg's"
    " published weights, and 'none' starts from random ones.",
)
@click.option(
    "--weights-names",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The class names that --weights was trained on. A class that is also in DATA keeps its pretrained weights."
    "  [default: a .names file beside --weights]",
)
@click.option("--out", metavar="DIR", help="The run folder.  [default: weights/<cfg name>]")
@click.option("--max-batches", type=click.IntRange(1), metavar="N", help="Train for N steps.")
@click.option("--epochs", type=POSITIVE, metavar="N", help="Train for N passes over the training images.")
@click.option("--minutes", type=POSITIVE, metavar="M", help="Finish within M minutes, including validation and saving.")
@click.option(
    "--recipe",
    type=click.Choice(["cfg", "fast", "finetune"]),
    help="'cfg' uses the cfg's own settings; 'fast' adapts them to learn the most in a short time.  "
    "[default: the cfg's `recipe` key, or else cfg]",
)
@click.option("--patience", type=click.IntRange(0), metavar="N", help="Stop after N validations without improvement.")
@overrides_option
@click.option("--solver", metavar="FILE", help="Take the solver and the schedule from a Caffe solver prototxt.")
@click.option("--solver-state", metavar="FILE", help="Continue from a Caffe .solverstate[.h5]; needs --weights.")
@click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Seed for weight initialisation, shuffling and augmentation.  [default: 0]",
)
@click.option("--resume", metavar="RUN", help="Resume the stopped run in this folder.")
@precision_option("the cfg's, or mixed in the fast recipe")
@net_options
@click.pass_context
def train(ctx: click.Context, resume: str | None, device: str, threads: int | None, **run: Any) -> None:
    """Train a model on the dataset DATA, which is a folder, a .data file, a data.yaml or a COCO JSON file.

    Without CFG, a pretrained ResNet-18 is fine-tuned: as a detector if the images have boxes, or as a classifier if
    they lie in one folder per class. CFG is a file, the name of a bundled cfg, an ONNX file, or a run folder, whose
    best weights are then trained further. A copy of the cfg is adapted to the dataset and saved in the run folder;
    your own file is never changed. Ctrl-C, SIGTERM and SIGHUP save the run and stop it.
    """
    started = clock.now()
    _check_usage(ctx)

    from darknetpy.cli.progress import showing_progress
    from darknetpy.network.model_files import is_model
    from darknetpy.training.distributed.mpi import joined
    from darknetpy.training.interrupts import Interrupted
    from darknetpy.training.launch import Launcher
    from darknetpy.training.request import TrainRequest, UsageError
    from darknetpy.training.run.checkpoint import ResumableError

    if resume is None and run["data"] is None:
        if is_model(Path(run["cfg"])):
            raise click.UsageError(f"{run['cfg']} is a model, not a dataset. Give DATA after it.")
        run |= {"cfg": None, "data": run["cfg"]}
    for key in NET_KEYS:
        if (value := run.pop(key)) is not None:
            run["overrides"][f"net.{key}"] = value
    chosen = device if ctx.get_parameter_source("device") is ParameterSource.COMMANDLINE else None
    try:
        request = TrainRequest(**run) if resume is None else None
        with joined() as ranks, showing_progress("step") as show:
            launcher = Launcher(
                chosen, threads, lambda now: show(now.update, now.updates, now.details()), started, ranks
            )
            if request:
                launcher.start(request)
            else:
                launcher.resume(resume or "")
    except UsageError as error:
        raise click.UsageError(f"{error.with_flags}.") from None
    except Interrupted as stop:
        with suppress(OSError):  # after SIGHUP there is no terminal
            say(f"Stopped at step {stop.update} and saved. To go on:\n  {_resume_command(stop.folder)}")
        ctx.exit(128 + stop.signal_number)
    except ResumableError as error:
        raise DarknetError(f"{error.message}:\n  {_resume_command(error.folder)}", error.where) from None


def _check_usage(ctx: click.Context) -> None:
    given = [p for p in ctx.command.params if ctx.get_parameter_source(p.name or "") is ParameterSource.COMMANDLINE]
    if ctx.params["resume"] is not None:
        if extra := next((param for param in given if param.name not in WITH_RESUME), None):
            name = extra.opts[0] if isinstance(extra, click.Option) else extra.metavar
            raise click.UsageError(f"--resume takes its settings from the run folder; leave out {name}.")
    elif ctx.params["cfg"] is None:
        raise click.UsageError("Give DATA, CFG and DATA, or --resume RUN.")


def _resume_command(folder: Path) -> str:
    return command_line("train", "--resume", folder)
