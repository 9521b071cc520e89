from pathlib import Path

import click

from darknetpy.cli.messages import say
from darknetpy.system import command_line


@click.command(short_help="Generate a small labelled dataset for a first training run.")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def sample(folder: Path) -> None:
    """Fill DIR, a new or empty folder, with generated images of shapes and their labels."""
    from darknetpy.data.synthetic import draw_samples

    images = draw_samples(folder)
    command = command_line("train", "yolov1-tiny", folder, "--minutes", 3)
    say(f"Drew {images} labelled images in {folder}. To train on them:\n  {command}")
