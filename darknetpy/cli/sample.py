"""darknetpy sample"""

import shlex
from pathlib import Path

import click

from darknetpy.cli.messages import say


@click.command(short_help="Draw a small labelled data set to try things on.")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def sample(folder: Path) -> None:
    """Fill DIR, a new or empty folder, with generated pictures of shapes and their labels."""
    from darknetpy.data.synthetic import draw_samples

    images = draw_samples(folder)
    command = shlex.join(["darknetpy", "train", "yolov1-tiny", str(folder), "--minutes", "3"])
    say(f"Drew {images} labelled pictures in {folder}. To train on them:\n  {command}")
