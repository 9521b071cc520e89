"""Measure how start-up time and memory grow with the number of images. Linux only."""

import subprocess
import tempfile
import time
from pathlib import Path

import click
from timing import run_python, step_times

from darknetpy.data.scan import SETTLED_SECONDS

SAMPLES = sorted((Path(__file__).parent.parent / "data/train").glob("*.jpg"))
SMALL_NET = ("--set", "net.width=192", "--set", "net.height=192")
THRESH = 0.6  # the net is untrained, and would find thousands of boxes at the default


def fill(folder: Path, count: int) -> Path:
    """Fill `folder` with copies of the sample dataset's files. A number after each image's end makes it unique."""
    folder.mkdir(parents=True)
    contents = [(image.read_bytes(), image.with_suffix(".txt").read_bytes()) for image in SAMPLES]
    for number in range(count):
        image, labels = contents[number % len(contents)]
        (folder / f"{number}.jpg").write_bytes(image + b"%d" % number)
        (folder / f"{number}.txt").write_bytes(labels)
    return folder


def peak_mb(*arguments: object) -> int:
    return run_python("-m", "darknetpy", *arguments, stderr=subprocess.DEVNULL)[1]


def report_training(root: Path, count: int) -> None:
    fill(root / "data/train", count)
    (root / "data/valid").symlink_to(SAMPLES[0].parent.with_name("valid").resolve())
    time.sleep(SETTLED_SECONDS)
    for attempt, run in (("first", root / "run"), ("second", root / "again")):
        memory = peak_mb(
            "train", "yolov4-tiny", root / "data", "--weights", "none", "--max-batches", 2, *SMALL_NET, "--out", run
        )
        click.echo(f"{attempt} run on {count} images: first step after {step_times(run)[0]:.1f} s, peak {memory} MB")


@click.command(help=__doc__)
@click.option("--most", default=100_000, show_default=True, help="Number of images in the largest dataset.")
def main(most: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for count in (most // 1000, most // 10, most):
            report_training(folder / str(count), count)
        for count in (most // 200, most // 20):
            images, drawn = fill(folder / f"detect-{count}", count), folder / f"drawn-{count}"
            options = "--thresh", THRESH, "--out", drawn, "--json", drawn / "found.json"
            memory = peak_mb("detect", folder / f"{most}/run", images, *options)
            click.echo(f"detect on {count} images: peak {memory} MB")


if __name__ == "__main__":
    main()
