"""Watch a camera, a stream or a video, and save a picture whenever an object of one class comes into view.

python examples/camera_loop.py weights/my-detector 0 cat
"""

import sys
from datetime import datetime

import darknetpy

model, source, wanted = sys.argv[1:]
net = darknetpy.load(model)

was_in_view = False
for result in net.stream(source, classes=[wanted]):
    if result.detections and not was_in_view:
        path = f"sighting-{datetime.now():%Y%m%d-%H%M%S.%f}-{result.frame}.jpg"
        darknetpy.draw(result.image, result.detections).save(path)
        print(f"{result.seconds:.1f} s: {len(result.detections)} in view, saved as {path}", flush=True)
    was_in_view = bool(result.detections)
