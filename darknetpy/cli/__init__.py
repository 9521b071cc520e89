"""The command line. Each command imports its heavy dependencies only when it runs, so that --help is fast."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from darknetpy import __version__
from darknetpy.cli import bench, check, compare, convert, detect, diff, dump, info, models, sample, test, train
from darknetpy.cli.darknet_calls import check_argument_order, is_darknet_call, with_command_first
from darknetpy.cli.messages import say, showing_log
from darknetpy.cli.progress import showing_progress
from darknetpy.cli.streams import guarded_streams
from darknetpy.errors import DarknetError
from darknetpy.redaction import redact
from darknetpy.training.distributed.environment import leave_unless_first_on_machine
from darknetpy.zoo.progress import DOWNLOAD_BAR

FAILED = 1
INTERRUPTED = 130
EVERYDAY_COMMANDS = (
    train.train,
    test.test,
    detect.detect,
    compare.compare,
    check.check,
    convert.convert,
    info.info,
    models.models,
    sample.sample,
)
DEVELOPER_COMMANDS = (dump.dump, diff.diff, bench.bench)


class Commands(click.Group):
    """Lists the commands in the order given, and turns expected failures into a message and an exit status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        with guarded_streams():
            return super().main(*args, **kwargs)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _redacting_usage_errors():
            return super().parse_args(ctx, with_command_first(args))

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        check_argument_order(args)
        if not is_darknet_call(ctx.info_name or "", args):
            return super().resolve_command(ctx, args)
        from darknetpy.darknet.commands import COMMANDS

        return args[0], COMMANDS[args[0]], args[1:]

    def invoke(self, ctx: click.Context) -> Any:
        token = DOWNLOAD_BAR.set(showing_progress)
        try:
            with showing_log(), _redacting_usage_errors():
                return super().invoke(ctx)
        except click.UsageError as error:
            if ctx.invoked_subcommand == "train":
                leave_unless_first_on_machine(error.exit_code)
            raise
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)
        except (DarknetError, OSError, MemoryError) as error:
            say(f"Error: {_explain(error)}")
            ctx.exit(FAILED)
        finally:
            DOWNLOAD_BAR.reset(token)


@contextmanager
def _redacting_usage_errors() -> Iterator[None]:
    """click prints these itself, and quotes the argument that it refuses."""
    try:
        yield
    except click.ClickException as error:
        vars(error)["message"] = redact(error.message)  # click marks the attribute as final
        raise


def _explain(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "out of memory; lower width and height in the cfg or, in training, raise subdivisions"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}; check the path, its permissions and the free space"
    return str(error)


@click.group(
    cls=Commands,
    commands=[*EVERYDAY_COMMANDS, *DEVELOPER_COMMANDS],
    epilog="Darknet's own commands work too, with its arguments: detector, classifier, detect and partial.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="darknetpy")
def main() -> None:
    """Train a detector or a classifier on your own photos, and run Darknet .cfg and .weights models.

    \b
    Train the default model on a folder of labelled photos, score it, and use it:
      darknetpy train my-photos --minutes 3 --out run
      darknetpy test run my-photos
      darknetpy detect run new-photo.jpg

    With no photos at hand, `darknetpy sample my-photos` draws some.
    """
