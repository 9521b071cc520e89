"""`detector demo`: running a detector on a video, a stream or a camera."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from darknetpy.darknet.flags import Flags
from darknetpy.darknet.images import box_text, objects_of
from darknetpy.darknet.models import shown_objects
from darknetpy.darknet.output import make_way, show, writing_json
from darknetpy.data.drawing import save_image
from darknetpy.data.images import ImageSize
from darknetpy.data.live import Live, open_live
from darknetpy.data.video import open_video, writing_video
from darknetpy.diagnostics import printable
from darknetpy.errors import UnreadableError
from darknetpy.formats.addresses import is_address
from darknetpy.inference.draw import draw
from darknetpy.inference.load import Net
from darknetpy.inference.predict import as_detections, class_name
from darknetpy.layers.heads.base import Candidates


def demo(net: Net, source: str | None, flags: Flags) -> None:
    """Without a `source`, read the camera of -c. If Ctrl-C or a broken video ends it, the output so far is kept."""
    stop, count = None, 0
    with ExitStack() as stack:
        if source is None or is_address(source):
            video = stack.enter_context(open_live(Live(source or flags.camera), threading.Event(), reconnects=False))
        else:
            video = stack.enter_context(open_video(Path(source)))
        show(f"Webcam index: {flags.camera}" if source is None else f"video file: {printable(str(video.path))}")
        add_to_json = stack.enter_context(writing_json(flags.json_file_output, net))
        target = flags.out_filename if flags.out_filename != Path(os.devnull) else None
        writer = target and stack.enter_context(writing_video(make_way(target), video.rate))
        start = previous = time.perf_counter()
        try:
            for count, (pixels, seconds) in enumerate(video.frames(), 1):
                found, size = shown_objects(net, pixels, flags.thresh)
                add_to_json(found, None)
                if writer or flags.prefix:
                    boxes = [] if flags.dontdraw_bbox else as_detections(net, found, size)
                    drawn = draw(pixels, boxes)
                    if writer:
                        writer.add(np.asarray(drawn), seconds)
                    if flags.prefix:
                        save_image(drawn, make_way(Path(f"{flags.prefix}_{count:08d}.jpg")))
                now = time.perf_counter()
                lines = [] if flags.benchmark else _object_lines(net, found, size, flags.ext_output)
                speed = f"FPS:{1 / (now - previous):.1f} \t AVG_FPS:{count / (now - start):.1f}"
                show("\n".join(["Objects:", "", *lines, "", speed]))
                previous = now
                if 0 < flags.time_limit_sec < now - start:
                    break
        except (KeyboardInterrupt, UnreadableError) as error:
            if not count:
                raise
            stop = error
    show("input video stream closed. ")
    if stop:
        raise stop


def _object_lines(net: Net, found: Candidates, size: ImageSize, with_boxes: bool) -> Iterator[str]:
    """Unlike `detector test`, the demo gives a box's classes on one line, and clips its corner."""
    width, height = size
    for (x, y, w, h), classes in objects_of(found).items():
        left, top = max(int((x - w / 2) * width), 0), max(int((y - h / 2) * height), 0)
        names = ", ".join(
            f"{printable(class_name(net, class_id))}: {score:.0%} " for class_id, score in sorted(classes)
        )
        yield names + (box_text(left, top, w * width, h * height) if with_boxes else "")
