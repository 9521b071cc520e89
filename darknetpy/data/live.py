"""Reads a camera or a network stream. A live source does not wait, so frames that come too fast are dropped."""

import errno
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import Empty, Queue
from typing import Any

from darknetpy.data.video import Frame, Video, pyav
from darknetpy.errors import UnreadableError

SCHEMES = ("http", "https", "rtsp", "rtsps", "rtmp", "rtmps")
TIMEOUT_SECONDS = 10
# `file` is left out, so that a server cannot make FFmpeg read this machine's files. RTSP over UDP would open ports.
_STREAM_OPTIONS = {"protocol_whitelist": ",".join([*SCHEMES, "tcp", "tls", "crypto"]), "rtsp_transport": "tcp"}
_CAMERAS = {"linux": ("v4l2", "/dev/video{}"), "darwin": ("avfoundation", "{}"), "win32": ("vfwcap", "{}")}


def is_address(source: str) -> bool:
    return source.lower().startswith(tuple(f"{scheme}://" for scheme in SCHEMES))


def without_secrets(address: str) -> str:
    """Return the scheme and the host. Cameras take passwords before the host, in the path and in the query."""
    scheme, _, rest = address.partition("://")
    # A password may itself hold any of @, / and ?, so the host is certain only if no @ follows it.
    host, *tail = re.split(r"[/?#]", rest, maxsplit=1)
    return f"{scheme}://..." if "@" in "".join(tail) else f"{scheme}://{host.rpartition('@')[2]}"


class LiveVideo(Video):
    """Decodes in a thread of its own, and keeps only the newest frame."""

    def __init__(self, name: str, container: Any) -> None:
        super().__init__(name, container)
        self._newest: Queue[Frame] = Queue()
        self._failure: Exception | None = None
        self._is_stopped = self._has_frames = False
        self._reader = threading.Thread(target=self._read, name="darknetpy-video", daemon=True)
        self._reader.start()

    def _read(self) -> None:
        try:
            for frame in super().frames():
                if self._is_stopped:
                    return
                with suppress(Empty):
                    self._newest.get_nowait()
                self._newest.put(frame)
                self._has_frames = True
        except Exception as error:  # `frames` reports it in the caller's thread.
            self._failure = error

    def frames(self) -> Iterator[Frame]:
        while self._reader.is_alive() or not self._newest.empty():
            with suppress(Empty):
                yield self._newest.get(timeout=0.1)
        # A stream has no other end than a closed connection, which FFmpeg reports as an input error.
        is_closed = self._failure and getattr(self._failure.__context__, "errno", None) == errno.EIO
        if self._failure and not (is_closed and self._has_frames):
            raise UnreadableError("the video broke off; check the connection", self.path)

    def stop(self) -> None:
        self._is_stopped = True
        self._reader.join()


@contextmanager
def open_live(source: str | int) -> Iterator[Video]:
    """Open an address, or a camera by its number. A file on a web server has a length, and gives every frame."""
    av = pyav()
    if isinstance(source, int):
        name, (driver, device) = f"camera {source}", _CAMERAS.get(sys.platform, _CAMERAS["linux"])
        target, options = device.format(source), {"framerate": "30"} if driver == "avfoundation" else {}
    else:
        name, driver, target, options = without_secrets(source), None, source, _STREAM_OPTIONS
    try:
        container = av.open(
            target, format=driver, container_options=options, timeout=TIMEOUT_SECONDS, metadata_errors="replace"
        )
    except (av.FFmpegError, OSError, ValueError) as error:  # Its own text would repeat the whole address.
        reason = getattr(error, "strerror", None) or "this build of PyAV has no driver for it"
        raise UnreadableError(f"cannot open it: {reason}; check that it is connected and on", name) from None
    with container:
        if container.duration:
            yield Video(name, container)
            return
        video = LiveVideo(name, container)
        try:
            yield video
        finally:
            video.stop()
