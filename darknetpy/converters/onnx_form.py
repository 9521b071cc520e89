"""The options of an export to ONNX. They are checked without the onnx extra."""

from dataclasses import dataclass
from pathlib import Path

from darknetpy.errors import DarknetError

LAYOUTS = ("yolov8",)


@dataclass(frozen=True)
class OnnxForm:
    nms: bool = False
    layout: str | None = None
    int8: Path | None = None  # the dataset to calibrate and score on

    def check(self, target: str | None) -> None:
        if self != PLAIN and target != "onnx":
            raise DarknetError("--nms, --layout and --int8 are for an export; add --to onnx")
        if self.layout not in (None, *LAYOUTS):
            raise DarknetError(f"layout must be {' or '.join(LAYOUTS)}, not {self.layout!r}")
        if self.nms and self.layout:
            raise DarknetError("a YOLOv8 client does its own NMS; give either --nms or --layout")


PLAIN = OnnxForm()
