"""The command line. Each command imports what it needs when it runs, so that --help answers at once."""

from typing import Any

import click

from darknetpy import __version__
from darknetpy.cli import bench, check, convert, detect, diff, dump, info, sample, test, train
from darknetpy.cli.messages import say, showing_log
from darknetpy.cli.streams import guarded_streams
from darknetpy.errors import DarknetError
from darknetpy.training.distributed.environment import leave_unless_first_on_machine

FAILED = 1
INTERRUPTED = 130


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        with guarded_streams():
            return super().main(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with showing_log():
                return super().invoke(ctx)
        except click.UsageError as error:
            if ctx.invoked_subcommand == "train":
                leave_unless_first_on_machine(error.exit_code)
            raise
        except DarknetError as error:
            say(f"Error: {error}")
            ctx.exit(FAILED)
        except OSError as error:  # such as a path through a folder that is closed to this user
            remedy = "check the path, its permissions and the free space"
            say(f"Error: {error.filename}: {error.strerror}; {remedy}" if error.filename else f"Error: {error}")
            ctx.exit(FAILED)
        except MemoryError:
            say("Error: out of memory; lower width and height in the cfg or, in training, raise subdivisions")
            ctx.exit(FAILED)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)


@click.group(
    cls=Commands,
    commands=[
        train.train,
        test.test,
        detect.detect,
        check.check,
        convert.convert,
        info.info,
        sample.sample,
        dump.dump,
        diff.diff,
        bench.bench,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="darknetpy")
def main() -> None:
    """Train and run Darknet .cfg and .weights models.

    \b
    To try it:
      darknetpy sample shapes
      darknetpy train yolov1-tiny shapes --minutes 3 --out run
      darknetpy test run shapes
    """
