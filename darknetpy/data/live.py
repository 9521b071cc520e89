"""Reads a camera or a network stream. A live source does not wait, so frames that come too fast are dropped."""

import errno
import sys
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from queue import Empty, Queue
from typing import Any

from darknetpy.data.video import Frame, Video, open_container, pyav
from darknetpy.errors import UnreadableError, log, warn
from darknetpy.formats.addresses import SCHEMES, without_secrets

TIMEOUT_SECONDS = 10
SECONDS_BETWEEN_ATTEMPTS = 0.5
_POLL_SECONDS = 0.1
# `file` is left out, so that a server cannot make FFmpeg read this machine's files. RTSP over UDP would open ports.
_STREAM_OPTIONS = {
    "protocol_whitelist": ",".join([*SCHEMES, "tcp", "tls", "crypto"]),
    "analyzeduration": "1000000",  # microseconds to inspect before the first frame; the default is five seconds
}
_CAMERAS = {"linux": ("v4l2", "/dev/video{}"), "darwin": ("avfoundation", "{}"), "win32": ("vfwcap", "{}")}


@dataclass(frozen=True)
class Live:
    """A stream by its address, or a camera by its number."""

    source: str | int = field(repr=False)

    @property
    def name(self) -> str:
        return f"camera {self.source}" if isinstance(self.source, int) else without_secrets(self.source)

    def connect(self) -> Any:
        av, driver, target, options = pyav(), None, self.source, _STREAM_OPTIONS
        if isinstance(target, int):
            driver, device = _CAMERAS.get(sys.platform, _CAMERAS["linux"])
            target, options = device.format(target), {"framerate": "30"} if driver == "avfoundation" else {}
        elif target.lower().startswith("rtsp"):
            options = options | {"rtsp_transport": "tcp"}
        try:
            return open_container(target, format=driver, container_options=options, timeout=TIMEOUT_SECONDS)
        except (av.FFmpegError, OSError, ValueError) as error:  # Its own text would repeat the whole address.
            reason = getattr(error, "strerror", None) or "this build of PyAV has no driver for it"
        raise UnreadableError(f"cannot open it: {reason}; check that it is connected and on", self.name)


class LiveVideo(Video):
    """Decodes in a thread that owns the connection, and keeps only the newest frame. Times are those of arrival."""

    def __init__(self, live: Live, container: Any, stop: threading.Event, reconnects: bool) -> None:
        super().__init__(live.name, container)
        self._live, self._stop, self._reconnects = live, stop, reconnects
        self._newest: Queue[tuple[Any, float]] = Queue()
        self._has_frames = self._has_failed = self._is_closed = False
        self._reader = threading.Thread(target=self._read, args=(container,), name="darknetpy-video", daemon=True)
        self._reader.start()

    def _read(self, container: Any) -> None:
        while container:
            with container:
                is_clean_end = self._read_until_lost(container)
            if self._is_closed or not (self._reconnects and self._has_frames):
                self._has_failed = not (is_clean_end and self._has_frames)
                return
            warn("the connection is lost, and is being tried again", self.path)
            container = self._reconnect()

    def _read_until_lost(self, container: Any) -> bool:
        av = pyav()
        try:
            for packet in container.demux(self.first_stream(container)):
                if self._is_closed:
                    break
                with suppress(av.InvalidDataError):  # One damaged packet costs only its own frame.
                    for frame in packet.decode():
                        with suppress(Empty):
                            self._newest.get_nowait()
                        self._newest.put((frame, time.perf_counter()))
                        self._has_frames = True
        except (av.FFmpegError, OSError, UnreadableError) as error:
            # A stream has no other end than a closed connection, which FFmpeg reports as an input error.
            return getattr(error, "errno", None) == errno.EIO
        return True

    def _reconnect(self) -> Any:
        while not self._is_closed:
            time.sleep(SECONDS_BETWEEN_ATTEMPTS)
            with suppress(UnreadableError):
                container = self._live.connect()
                log.info(f"{self.path}: connected again")
                return container
        return None

    def frames(self) -> Generator[Frame, None, None]:
        first = None
        while not self._stop.is_set() and (self._reader.is_alive() or not self._newest.empty()):
            try:
                frame, arrival = self._newest.get(timeout=_POLL_SECONDS)
            except Empty:
                continue
            first = first or arrival
            yield Frame(self._display_pixels(frame), arrival - first)
        if self._has_failed:
            raise UnreadableError("the video broke off; check the connection", self.path)

    @contextmanager
    def reading_ahead(self) -> Iterator[Iterator[Frame]]:
        """A frame that waited for its turn would be stale."""
        yield self.frames()

    def close(self) -> None:
        """A silent connection keeps the reader until its timeout, which the caller need not wait for."""
        self._is_closed = True
        self._reader.join(2 * SECONDS_BETWEEN_ATTEMPTS)


@contextmanager
def open_live(live: Live, stop: threading.Event, reconnects: bool = True) -> Iterator[Video]:
    """A file on a web server has a length. It gives every frame, and ends."""
    container = live.connect()
    if container.duration or not container.streams.video:
        with container:
            yield Video(live.name, container)
        return
    video = LiveVideo(live, container, stop, reconnects)
    try:
        yield video
    finally:
        video.close()
