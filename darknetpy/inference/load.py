"""Loading a network from a cfg and weights, a run folder or the name of a bundled cfg."""

from collections.abc import Generator, Iterable, Sequence
from math import ceil, gcd, lcm
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from darknetpy.data.images import ImageSource
from darknetpy.errors import DarknetError, warn
from darknetpy.formats.cfg import read_cfg
from darknetpy.formats.names import read_names
from darknetpy.formats.run_files import RECORD_FILE
from darknetpy.formats.run_record import read_record
from darknetpy.formats.weights import open_weights
from darknetpy.graph.graph import Shape, Tensor
from darknetpy.inference.predict import Detection, Prediction, classify
from darknetpy.inference.predictor import Classes, Predictor
from darknetpy.layers.net import MAX_SIDE
from darknetpy.network.model import Model, build_model
from darknetpy.network.model_files import best_weights, find_cfg, find_names, find_run_folder, with_run_settings
from darknetpy.network.network import Network
from darknetpy.system import command_line
from darknetpy.zoo.catalog import PRETRAINED, keyword_for
from darknetpy.zoo.imports import imported
from darknetpy.zoo.pretrained import weights_to_run

if TYPE_CHECKING:
    from darknetpy.inference.results import Result, Source

USUAL_STRIDE = 32


class Net(Network):
    """The network that `load` returns. It adds `detect`, `classify` and `stream`, which take images."""

    def detect(
        self,
        image: ImageSource,
        thresh: float | None = None,
        nms: float | None = None,
        *,
        bgr: bool = False,
        classes: Classes | None = None,
        max_detections: int | None = None,
        tile: bool | int = False,
    ) -> list[Detection]:
        """Return the objects in an image, highest score first. `thresh` defaults to the cfg's, or else to 0.25.

        The image is a path, an image file's bytes, a PIL image or an HWC uint8 array in RGB order. Pass `bgr=True` for
        an array from OpenCV. `classes` are the names or ids to keep. `tile` is True or a tile's width in pixels.
        """
        predictor = Predictor.of(self, thresh, nms, tile, classes, max_detections)
        return predictor.detect(_bgr_to_rgb(image) if bgr else image)

    def stream(
        self,
        source: "Source | Iterable[Source]",
        thresh: float | None = None,
        nms: float | None = None,
        *,
        classes: Classes | None = None,
        max_detections: int | None = None,
        tile: bool | int = False,
        track: bool = False,
        count_lines: Sequence[object] = (),
        count_zones: Sequence[object] = (),
    ) -> "Generator[Result, None, None]":
        """Yield a result for each image and video frame, as they are asked for. The options are those of `detect`.

        A source is an image, a folder, a video, a list file, a stream's address or a camera's number. With `track`,
        each detection in a video has a `track_id`. Lines, as (x1, y1, x2, y2), and zones, as lists of corners, imply
        `track`, and give each result its `counts`.
        """
        from darknetpy.inference.results import stream  # imported late, since one image needs none of it
        from darknetpy.inference.tracking import Tracking

        is_one = isinstance(source, str | bytes | np.ndarray) or not isinstance(source, Iterable)
        predictor = Predictor.of(self, thresh, nms, tile, classes, max_detections)
        tracking = Tracking.if_wanted(predictor, track, count_lines, count_zones)
        return stream(predictor, cast("Iterable[Source]", [source] if is_one else source), tracking)

    def classify(self, image: ImageSource, top: int = 5, *, bgr: bool = False) -> list[Prediction]:
        """Return an image's most likely classes, highest score first.

        The image is given as for `detect`.
        """
        return classify(self, _bgr_to_rgb(image) if bgr else image, top)


def load(
    cfg: str | PathLike[str],
    weights: str | Path | None = None,
    *,
    names: str | Path | Sequence[str] | None = None,
    dialect: str | None = None,
    device: str = "cpu",
    threads: int | None = None,
    precision: str | None = None,
    seed: int = 0,
    size: int | tuple[int, int] | None = None,
) -> Net:
    """Load a cfg file, a bundled cfg by its name, a run folder with its best weights, or an ONNX file.

    The name of a pretrained detector, such as "yolov4-tiny", loads its published weights. Any other cfg without
    weights, or `weights="none"`, is initialized randomly from `seed`. `names` is a .names file or a list; by default it
    is the file beside the weights or the cfg that has one name for each class. `precision` replaces the cfg's:
    "mixed" uses 16 bits where that is faster. `size` changes the input's longer side, or its (width, height).
    """
    cfg = imported(cfg)
    keyword = keyword_for(cfg, weights)
    path, weights = find_cfg(fspath(cfg)), None if weights is None or keyword else Path(weights)
    if weights is None and not keyword and path.parent == Path(cfg):
        weights = best_weights(path.parent)
        _check_trained(weights)
    model = build_model(with_run_settings(read_cfg(path), weights), dialect)
    if keyword == PRETRAINED:
        weights = weights_to_run(model)
    if size is not None:
        model = _resized(model, size)
    if names is None:
        names = find_names(model.classes, path, weights)
    class_names = class_names_for(model, names)
    net = Net(model, weights, names=class_names, device=device, threads=threads, precision=precision, seed=seed)
    if weights is not None:
        net.run_folder = find_run_folder(weights, path)
    return net


def _resized(model: Model, size: int | tuple[int, int]) -> Model:
    channels, height, width = model.input_shape
    sides = np.ravel(size).tolist()
    if len(sides) not in (1, 2) or not all(type(side) is int and 0 < side <= MAX_SIDE for side in sides):
        raise DarknetError(f"size must be a number of pixels up to {MAX_SIDE}, or (width, height), not {size!r}")
    if len(sides) == 1:  # The shorter side keeps its share, in whole strides.
        step, longer = lcm(model.stride, gcd(width, height, USUAL_STRIDE)), max(width, height)
        sides = [
            sides[0] if side == longer else ceil(side * sides[0] / longer / step) * step for side in (width, height)
        ]
    if not model.accepts(sides[1], sides[0]):
        cause = f"this model cannot take a size of {sides[0]}x{sides[1]}"
        if not model.is_fully_convolutional:
            raise DarknetError(f"{cause}; its weights fit only {width}x{height}, so leave out the size")
        raise DarknetError(cause + model.tracer.size_advice(Tensor(1, Shape(channels, sides[1], sides[0]))))
    cfg = model.cfg.copy()
    for key, side in zip(("width", "height"), sides, strict=True):
        cfg.sections[0].set(key, str(side))
    return build_model(cfg, quiet=True)


def _check_trained(weights: Path) -> None:
    """Refuse a run that was killed before its first checkpoint, since it holds only its initial weights."""
    folder = weights.parent
    is_initial = (folder / RECORD_FILE).exists() and find_run_folder(weights) and not open_weights(weights).header.seen
    if is_initial and not read_record(folder / RECORD_FILE, "name a weights file after the folder").best_scores:
        command = command_line("train", "--resume", folder)
        raise DarknetError(
            f"this run has not trained yet, so it holds only the weights that it started from; "
            f"wait for its first checkpoint, or resume it with: {command}",
            folder,
        )


def class_names_for(model: Model, names: str | Path | Sequence[str] | None) -> Sequence[str]:
    if names is None:
        return ()
    path, found = (Path(names), read_names(Path(names))) if isinstance(names, str | Path) else (None, tuple(names))
    counts = f"{len(found)} names for the {model.classes} classes of {model.cfg.path}"
    if len(found) < model.classes:
        raise DarknetError(f"{counts}; give one name for each class", path)
    if len(found) > model.classes:
        warn(f"{counts}; only the first {model.classes} are used, so check that this is the right list", path)
    return found[: model.classes]


def _bgr_to_rgb(image: ImageSource) -> np.ndarray:
    """Swap the red and blue channels. Alpha stays last, and a grey image is unchanged."""
    if image is None:
        raise DarknetError("the image is None, which cv2.imread returns for a file that it cannot read; check the path")
    if not isinstance(image, np.ndarray):
        raise DarknetError(
            f"bgr=True needs a NumPy array such as cv2.imread returns, not a {type(image).__name__}; "
            "leave it out for a path or a PIL image"
        )
    if image.ndim != 3 or image.shape[2] not in (3, 4):
        return image
    rgb = image.copy()
    rgb[..., 0], rgb[..., 2] = image[..., 2], image[..., 0]
    return rgb
