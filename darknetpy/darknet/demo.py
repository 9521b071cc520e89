"""`detector demo`: running a detector on a video, a stream or a camera."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from darknetpy.darknet.flags import Flags
from darknetpy.darknet.images import box_text, objects_of
from darknetpy.darknet.models import shown_objects
from darknetpy.darknet.output import make_way, show, writing_json
from darknetpy.data.connections import Live
from darknetpy.data.drawing import save_image
from darknetpy.data.images import ImageSize
from darknetpy.data.live import LiveVideo
from darknetpy.data.output_tag import LIVE_TAG, OUTPUT_TAG
from darknetpy.diagnostics import printable
from darknetpy.formats.addresses import is_address
from darknetpy.inference.draw import draw
from darknetpy.inference.load import Net
from darknetpy.inference.predict import as_detections, class_name
from darknetpy.inference.results import open_frames
from darknetpy.inference.writers import recording
from darknetpy.layers.heads.base import Candidates


def demo(net: Net, source: str | None, flags: Flags) -> None:
    """Without a `source`, read the camera of -c. Whatever ends it, the output so far is kept."""
    given = Live(source or flags.camera) if source is None or is_address(source) else Path(source)
    with ExitStack() as stack:
        video = stack.enter_context(open_frames(given, reconnects=False))
        show(f"Webcam index: {flags.camera}" if source is None else f"video file: {printable(str(video.path))}")
        stack.callback(show, "input video stream closed. ")
        is_live = isinstance(video, LiveVideo)
        tag, record = LIVE_TAG if is_live else OUTPUT_TAG, None
        add_to_json = stack.enter_context(writing_json(flags.json_file_output, net, is_live))
        if flags.out_filename and flags.out_filename != Path(os.devnull):
            record = stack.enter_context(recording(make_way(flags.out_filename), video.rate, tag, make_way))
        start = previous = time.perf_counter()
        for count, (pixels, seconds) in enumerate(stack.enter_context(video.reading_ahead()), 1):
            found, size = shown_objects(net, pixels, flags.thresh)
            add_to_json(found, None)
            boxes = [] if flags.dontdraw_bbox else as_detections(net, found, size)
            if record:
                record(partial(draw, pixels, boxes), seconds)
            if flags.prefix:
                save_image(draw(pixels, boxes), make_way(Path(f"{flags.prefix}_{count:08d}.jpg")), tag)
            now = time.perf_counter()
            lines = [] if flags.benchmark else _object_lines(net, found, size, flags.ext_output)
            speed = f"FPS:{1 / (now - previous):.1f} \t AVG_FPS:{count / (now - start):.1f}"
            show("\n".join(["Objects:", "", *lines, "", speed]))
            previous = now
            if 0 < flags.time_limit_sec < now - start:
                break


def _object_lines(net: Net, found: Candidates, size: ImageSize, with_boxes: bool) -> Iterator[str]:
    """Unlike `detector test`, the demo gives a box's classes on one line, and clips its corner."""
    width, height = size
    for (x, y, w, h), classes in objects_of(found).items():
        left, top = max(int((x - w / 2) * width), 0), max(int((y - h / 2) * height), 0)
        names = ", ".join(
            f"{printable(class_name(net, class_id))}: {score:.0%} " for class_id, score in sorted(classes)
        )
        yield names + (box_text(left, top, w * width, h * height) if with_boxes else "")
