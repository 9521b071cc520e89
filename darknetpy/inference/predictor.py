"""The options of a prediction: thresholds, tiles, and which of the detections to keep."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from numbers import Integral

from darknetpy.data.animations import warn_of_frames
from darknetpy.data.images import ImageReader
from darknetpy.data.transforms.pixels import pixels_of
from darknetpy.diagnostics import quote
from darknetpy.errors import DarknetError
from darknetpy.inference.predict import (
    Detection,
    Prediction,
    as_detections,
    classify,
    detect,
    nms_of,
    threshold_of,
)
from darknetpy.inference.tiling import find_in_tiles
from darknetpy.network.inputs import Input, Prepared, reader_of
from darknetpy.network.network import Network

MIN_TILE_SIZE = 32

Classes = str | int | Iterable[str | int]


@dataclass(frozen=True)
class Predictor:
    net: Network
    thresh: float | None = None  # None is the model's own
    nms: float | None = None
    tile: tuple[int, int] | None = None  # width and height, in the image's pixels
    class_ids: frozenset[int] | None = None
    max_detections: int | None = None

    @classmethod
    def of(
        cls,
        net: Network,
        thresh: float | None,
        nms: float | None,
        tile: bool | int,
        classes: Classes | None,
        max_detections: int | None,
    ) -> "Predictor":
        """Check a user's options. `tile` is a tile's width, or True for that of the net's input."""
        if (tile or classes is not None or max_detections is not None) and not net.model.is_detector:
            message = "a classifier finds no boxes; leave out tiles, classes and the limit on detections"
            raise DarknetError(message, net.model.cfg.path)
        if not (max_detections is None or (isinstance(max_detections, Integral) and max_detections > 0)):
            raise DarknetError(f"max_detections must be a whole number of 1 or more, not {max_detections!r}")
        if not (isinstance(tile, bool) or (isinstance(tile, Integral) and tile >= MIN_TILE_SIZE)):
            raise DarknetError(f"tile must be True, False or a width of {MIN_TILE_SIZE} pixels or more, not {tile!r}")
        _, height, width = net.model.input_shape
        side = width if tile is True else tile
        size = (side, max(side * height // width, 1)) if side else None
        class_ids = None if classes is None else _class_ids(net, classes)
        return cls(
            net,
            thresh if thresh is None else threshold_of(net, thresh),
            nms_of(net, nms),
            size,
            class_ids,
            max_detections,
        )

    @property
    def reader(self) -> ImageReader:
        reader = reader_of(self.net.model)
        return reader._replace(min_side=None) if self.tile else reader

    def predict(self, image: Input) -> Sequence[Prediction]:
        return self.detect(image) if self.net.model.is_detector else classify(self.net, image)

    def detect(self, image: Input) -> list[Detection]:
        """Classes are filtered after NMS, so that an object never takes a wanted class that is only its second best."""
        net = self.net
        warn_of_frames(image)
        if self.tile:
            pixels, size = image if isinstance(image, Prepared) else self.reader.read(image)
            pixels = pixels_of(pixels)
            found = as_detections(net, find_in_tiles(net, pixels, self.thresh, nms_of(net, self.nms), self.tile), size)
        else:
            found = detect(net, image, self.thresh, self.nms)
        wanted = [each for each in found if self.class_ids is None or each.class_id in self.class_ids]
        return wanted[: self.max_detections]


def _class_ids(net: Network, classes: Classes) -> frozenset[int]:
    """A name is matched in any letter case. A number is an id, unless it is text that some class has as its name."""
    class_ids = set()
    for wanted in classes if isinstance(classes, Iterable) and not isinstance(classes, str) else [classes]:
        text = str(wanted).strip()
        named = [
            i for i, name in enumerate(net.names) if isinstance(wanted, str) and name.casefold() == text.casefold()
        ]
        if not (named or (text.isdecimal() and len(text) < 10 and int(text) < net.model.classes)):
            hint = "".join(f", such as {quote(name)}," for name in get_close_matches(text[:100], net.names, 1))
            remedy = f"give one of its class names{hint} or a number below {net.model.classes}"
            raise DarknetError(f"the model has no class {quote(text)}; {remedy}", net.model.cfg.path)
        class_ids.update(named or [int(text)])
    return frozenset(class_ids)
