"""Runs a net over image and video files, and saves copies with the predictions drawn on them."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from darknetpy.data.datasets.discover import discover, has_labels
from darknetpy.data.datasets.files import find_images
from darknetpy.data.datasets.idx import find_idx_files
from darknetpy.data.drawing import MAX_CAPTION_LENGTH, draw_boxes, draw_captions, save_image
from darknetpy.data.images import ImageSource, decode, image_size, read_for_display
from darknetpy.data.video import is_video_name, open_video, writing_video
from darknetpy.errors import UnreadableError
from darknetpy.inference.load import Net
from darknetpy.inference.predict import DEFAULT_NMS, Detection, Prediction, as_detections, threshold_of
from darknetpy.inference.tiling import find_in_tiles
from darknetpy.inference.writers import drawn_names
from darknetpy.network.inputs import reader_of


@dataclass(frozen=True)
class Result:
    image: Path
    width: int
    height: int
    found: Sequence[Prediction]  # Detections, if the net is a detector
    frame: int | None = None
    seconds: float = 0.0
    frames: int = 0  # the video's length, or 0 if it is unknown

    @property
    def boxes(self) -> list[Detection]:
        return [item for item in self.found if isinstance(item, Detection)]

    def as_json(self) -> dict[str, Any]:
        moment = {} if self.frame is None else {"frame": self.frame, "seconds": self.seconds}
        size = {"width": self.width, "height": self.height}
        return {"image": str(self.image), **moment, **size, "detections": [item.as_json() for item in self.found]}


@dataclass(frozen=True)
class Predictor:
    net: Net
    thresh: float | None = None  # None is the model's own
    nms: float = DEFAULT_NMS
    tile: tuple[int, int] | None = None  # width and height, in the image's pixels

    def results(self, files: Sequence[Path], out: Path | None) -> Iterator[Result | UnreadableError]:
        """Yield a result for each image and video frame. For an unreadable file, yield its error and continue."""
        names = drawn_names(files, out) if out else None
        for file in files:
            target = out / next(names) if out and names else None
            try:
                yield from self._video(file, target) if is_video_name(file.name) else [self._image(file, target)]
            except UnreadableError as error:
                yield error

    def _image(self, file: Path, target: Path | None) -> Result:
        source, size = (file, image_size(file)) if file.is_file() else decode(file)  # a pipe can be read only once
        found = self._find(source)
        if target:
            save_image(with_predictions(read_for_display(source), found), target)
        return Result(file, *size, found)

    def _video(self, file: Path, target: Path | None) -> Iterator[Result]:
        with open_video(file) as video, writing_video(target, video.rate) if target else nullcontext() as writer:
            for number, (pixels, seconds) in enumerate(video.frames()):
                found = self._find(pixels)
                if writer:
                    writer.add(np.asarray(with_predictions(read_for_display(pixels), found)), seconds)
                yield Result(file, pixels.shape[1], pixels.shape[0], found, number, seconds, video.length)

    def _find(self, image: ImageSource) -> Sequence[Prediction]:
        net = self.net
        if not net.model.is_detector:
            return net.classify(image)
        if not self.tile:
            return net.detect(image, self.thresh, self.nms)
        pixels, size = reader_of(net.model)._replace(min_side=None).read(image)
        return as_detections(net, find_in_tiles(net, pixels, threshold_of(net, self.thresh), self.nms, self.tile), size)


def is_labelled(path: Path, net: Net) -> bool:
    """Return whether `path` is a labelled dataset for this net, rather than unlabelled images or a video."""
    if is_video_name(path.name) and not path.is_dir():
        return False
    if (path.is_dir() and find_idx_files(path)) or has_labels(path):
        return True
    if net.model.is_detector or not path.is_dir():
        return False
    in_class_folders = any(image.parent != path for image in find_images(path))
    return in_class_folders or discover(path, classification=True).names_file is not None


def with_predictions(pixels: np.ndarray, found: Sequence[Prediction]) -> Image.Image:
    boxes = sorted((item for item in found if isinstance(item, Detection)), key=lambda item: item.score)
    if boxes:
        return draw_boxes(pixels, [(b.class_id, f"{b.name[:MAX_CAPTION_LENGTH]} {b.score:.0%}", b.box) for b in boxes])
    return draw_captions(pixels, [f"{item.name} {item.score:.0%}" for item in found])
