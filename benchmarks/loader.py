"""Time the training loader on 2-megapixel JPEGs that are not cached, with one thread and with several."""

import tempfile
import time
from itertools import islice
from pathlib import Path

import click
from PIL import Image

from darknetpy.data.datasets.dataset import open_dataset
from darknetpy.data.images import ImageReader
from darknetpy.data.loader import Loader, LoaderResources
from darknetpy.data.transforms.config import AugmentationConfig

IMAGES, BATCH, BATCHES, SIDE = 32, 16, 10, 416


def images_per_second(folder: Path, threads: int) -> float:
    samples, augmentation = open_dataset(folder).split("train"), AugmentationConfig(flip=True, hue=0.1, jitter=0.2)
    settings = {"reader": ImageReader(3, SIDE * 3 // 2), "resources": LoaderResources(0, threads)}
    with Loader(samples, augmentation, shape=(3, SIDE, SIDE), batch=BATCH, classes=1, seed=0, **settings) as loader:
        next(loader)
        began = time.perf_counter()
        return sum(len(batch.x) for batch in islice(loader, BATCHES)) / (time.perf_counter() - began)


@click.command(help=__doc__)
@click.argument("photo", type=click.Path(exists=True, path_type=Path))
@click.option("--threads", default=2, show_default=True)
def main(photo: Path, threads: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        picture = Image.open(photo).convert("RGB").resize((1920, 1080))
        Path(name, "classes.txt").write_text("object\n")
        for number in range(IMAGES):
            picture.save(Path(name, f"{number}.jpg"), quality=90)
            Path(name, f"{number}.txt").write_text("0 0.5 0.5 0.2 0.2\n")
        rounds = [[images_per_second(Path(name), count) for count in (1, threads)] for _ in range(5)]
    one, several = map(max, zip(*rounds, strict=True))
    click.echo(f"{one:.0f} images a second with one thread, and {several:.0f} with {threads}: {several / one:.2f}x")


if __name__ == "__main__":
    main()
