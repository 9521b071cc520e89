"""Check that a detector's `--nms` export gives the boxes of `detect` in ONNX Runtime, and that its `--layout yolov8`
export gives them in Ultralytics, if that is installed.

A box is the same if it has the same class and an IoU of 0.95. Ultralytics prepares images in its own way, so it gets
them at the model's input size.
"""

import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import click
import numpy as np
import onnxruntime
from PIL import Image

import darknetpy
from darknetpy.boxes import box_iou

SAME_IOU = 0.95
Found = tuple[np.ndarray, np.ndarray, np.ndarray]  # corners, scores and classes


def centred(corners: np.ndarray) -> np.ndarray:
    return np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])


def report(title: str, net: object, images: list[np.ndarray], run: Callable[[np.ndarray], Found]) -> None:
    ours = theirs = 0
    gaps, seconds = [], []
    for image in images:
        expected, began = net.detect(image), time.perf_counter()
        corners, scores, classes = run(image)
        seconds.append(time.perf_counter() - began)
        ours, theirs = ours + len(expected), theirs + len(scores)
        for each in expected if len(scores) else ():
            ious = box_iou(centred(corners), centred(np.array([each.corners]))) * (classes == each.class_id)
            if ious[best := ious.argmax()] >= SAME_IOU:
                gaps.append((abs(corners[best] - each.corners).max(), abs(scores[best] - each.score)))
    pixels, score = np.max(gaps, axis=0)
    click.echo(
        f"{title}: {len(gaps)} of detect's {ours} boxes, and {theirs - len(gaps)} others; at most {pixels:.2g} pixels "
        f"and {score:.2g} of a score apart; {1000 * np.median(seconds):.0f} ms an image"
    )


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.argument("model", nargs=-1, required=True)
@click.option("--images", "count", default=20, show_default=True)
def main(folder: Path, model: tuple[str, ...], count: int) -> None:
    net, pictures = darknetpy.load(*model, precision="float32"), sorted(folder.glob("*.jpg"))[:count]
    images = [Image.open(path).convert("RGB") for path in pictures]
    with tempfile.TemporaryDirectory() as out:
        (path,) = darknetpy.convert(*model, out=Path(out, "nms"), to="onnx", nms=True)
        session = onnxruntime.InferenceSession(path)
        for title, arrays in (
            ("--nms", images),
            ("--nms, 5 times enlarged", [images[0].resize(5 * np.array(images[0].size))]),
        ):
            report(title, net, list(map(np.asarray, arrays)), lambda image: session.run(None, {"image": image}))
        if find_spec("ultralytics"):
            from ultralytics import YOLO

            (path,) = darknetpy.convert(*model, out=Path(out, "yolov8"), to="onnx", layout="yolov8")
            client, options = YOLO(path), net.model.options

            def run_client(image: np.ndarray) -> Found:
                boxes = client(image[..., ::-1], conf=options.thresh, iou=options.nms, verbose=False)[0].boxes
                return boxes.xyxy.numpy(), boxes.conf.numpy(), boxes.cls.numpy()

            sized = [np.asarray(image.resize((options.width, options.height))) for image in images]
            report("--layout yolov8 in Ultralytics", net, sized, run_client)


if __name__ == "__main__":
    main()
