"""Measure how many of the objects that a detector finds in whole photos it still finds in close-ups of them."""

from pathlib import Path

import click
import numpy as np
from PIL import Image

import darknetpy
from darknetpy.boxes import box_iou
from darknetpy.data.datasets.dataset import open_dataset
from darknetpy.data.images import read_image
from darknetpy.inference.load import Net

MIN_SIDE = 90  # pixels
SHARES = (0.3, 0.5, 0.7, 0.9)  # of the frame's side that the object's longer side fills
GREY = (128,) * 3


def finds(net: Net, image: Image.Image, class_id: int, box: np.ndarray) -> bool:
    """`box` is the centre and the sides, in pixels."""
    corners = np.reshape([each.box for each in net.detect(image) if each.class_id == class_id], (-1, 4))
    boxes = np.hstack([corners[:, :2] + corners[:, 2:] / 2, corners[:, 2:]])
    return bool(box_iou(boxes, box).max(initial=0) >= 0.5)


def close_up(image: Image.Image, box: np.ndarray, share: float) -> tuple[Image.Image, np.ndarray]:
    """Cut out a square around the box, inside the image where it can be, and return the box's place in it."""
    side = round(max(box[2:]) / share)
    slack = np.subtract(image.size, side)
    corner = np.clip(box[:2] - side / 2, np.minimum(slack, 0), np.maximum(slack, 0)).round().astype(int)
    square = Image.new("RGB", (side, side), GREY)
    square.paste(image, tuple(-corner))
    return square, box - [*corner, 0, 0]


def shares_found(net: Net, data: Path) -> tuple[int, list[float]]:
    rows = []
    for sample in open_dataset(data, names=net.names).split("valid"):
        image = Image.fromarray(read_image(sample.image))
        for class_id, *box in sample.boxes * [1, *image.size, *image.size]:
            if max(box[2:]) > MIN_SIDE and finds(net, image, class_id, np.array(box)):
                views = (close_up(image, np.array(box), share) for share in SHARES)
                rows.append([finds(net, square, class_id, moved) for square, moved in views])
    return len(rows), np.mean(rows, axis=0).tolist()


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.argument("data", type=click.Path(exists=True, path_type=Path))
def main(model: Path, data: Path) -> None:
    count, found = shares_found(darknetpy.load(model), data)
    click.echo(f"Of {count} objects over {MIN_SIDE} pixels that it finds in the validation photos:")
    for share, value in zip(SHARES, found, strict=True):
        click.echo(f"  {value:.0%} are found when they fill {share:.0%} of the frame")


if __name__ == "__main__":
    main()
