"""Reads a camera or a network stream. A live source does not wait, so frames that come too fast are dropped."""

import errno
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from queue import Empty, Queue
from typing import Any

from darknetpy.data.animations import Animation
from darknetpy.data.connections import Connection, Live
from darknetpy.data.ffmpeg import pyav
from darknetpy.data.video import Frame, Video
from darknetpy.data.web import TIMEOUT_SECONDS
from darknetpy.errors import DarknetError, UnreadableError, log, warn

SECONDS_BETWEEN_ATTEMPTS = 0.5
_POLL_SECONDS = 0.1
_CAMERA_POLL_SECONDS = 0.002
_TELLING_BYTES = 1000  # more than the headers, which are the same each time that a live stream starts


class LiveVideo(Video):
    """Decodes in a thread that owns the connection, and keeps only the newest frame. Times are those of arrival."""

    def __init__(self, live: Live, connection: Connection, should_stop: Callable[[], bool], reconnects: bool) -> None:
        super().__init__(live.name, connection.container)
        self._live, self._should_stop, self._reconnects = live, should_stop, reconnects
        self._connection: Connection | None = connection  # held here, or a forked process would drop it and hang up
        self._newest: Queue[tuple[Any, float]] = Queue()
        self._has_frames = self._has_failed = self._is_closed = False
        self._reader = threading.Thread(target=self._read, name="darknetpy-video", daemon=True)
        self._reader.start()

    def _read(self) -> None:
        while connection := self._connection:
            with closing(connection):
                is_clean_end = self._read_until_lost(connection)
            if self._is_closed or not (self._reconnects and self._has_frames):
                self._has_failed = not (is_clean_end and self._has_frames)
                return
            warn("the connection is lost, and is being tried again", self.path)
            self._connection = self._reconnect(connection if is_clean_end else None)

    def _read_until_lost(self, connection: Connection) -> bool:
        av = pyav()
        try:
            for packet in self._packets(connection.container):
                with suppress(av.FFmpegError):  # One damaged packet costs only its own frame.
                    for frame in packet.decode():
                        with suppress(Empty):
                            self._newest.get_nowait()
                        self._newest.put((frame, time.perf_counter()))
                        self._has_frames = True
            connection.raise_failure()
        except (av.FFmpegError, OSError, IndexError, DarknetError) as error:
            # A stream has no other end than a closed connection, which FFmpeg reports as an input error.
            return getattr(error, "errno", None) == errno.EIO
        return True

    def _packets(self, container: Any) -> Iterator[Any]:
        stream, arrival = self.first_stream(container), time.monotonic()
        while not self._is_closed:
            try:
                for packet in container.demux(stream):
                    if self._is_closed:
                        break
                    arrival = time.monotonic()
                    yield packet
                return
            except BlockingIOError:  # A Mac's camera does not wait for its next frame.
                if time.monotonic() - arrival > TIMEOUT_SECONDS:
                    raise
                time.sleep(_CAMERA_POLL_SECONDS)

    def _reconnect(self, ended: Connection | None) -> Connection | None:
        while not self._is_closed:
            time.sleep(SECONDS_BETWEEN_ATTEMPTS)
            with suppress(DarknetError):
                connection = self._live.connect()
                if ended and _is_replay(ended, connection):
                    log.info(f"{self.path} starts again with the same frames, so it is a file and has ended")
                    connection.close()
                    return None
                if connection.container:  # A camera that is starting up may send a still image.
                    log.info(f"{self.path}: connected again")
                    return connection
                connection.close()
        return None

    def frames(self) -> Generator[Frame, None, None]:
        first = None
        while not self._should_stop() and (self._reader.is_alive() or not self._newest.empty()):
            try:
                frame, arrival = self._newest.get(timeout=_POLL_SECONDS)
            except Empty:
                continue
            first = first or arrival
            yield Frame(self._display_pixels(frame), arrival - first)
        if self._has_failed:
            raise UnreadableError("the video broke off; check the connection", self.path)

    def reading_ahead(self) -> AbstractContextManager[Iterator[Frame]]:
        """A frame that waited for its turn would be stale."""
        return closing(self.frames())

    def close(self) -> None:
        """A silent connection keeps the reader until its timeout, which the caller need not wait for."""
        self._is_closed = True
        self._reader.join(2 * SECONDS_BETWEEN_ATTEMPTS)


def _is_replay(before: Connection, after: Connection) -> bool:
    """A file that comes slowly and states no length looks like a stream, until it is fetched again."""
    if not (before.body and after.body) or before.body.is_playlist:
        return False
    short, long = sorted((before.body.start, after.body.start), key=len)
    return len(short) > _TELLING_BYTES and long.startswith(short)


class _RemoteVideo(Video):
    def __init__(self, name: str, connection: Connection) -> None:
        super().__init__(name, connection.container)
        self._connection = connection

    def frames(self) -> Generator[Frame, None, None]:
        try:
            yield from super().frames()
        except UnreadableError:
            self._connection.raise_failure()  # To the decoder, a broken connection looks like a damaged file.
            raise
        self._connection.raise_failure()


@contextmanager
def open_live(live: Live, should_stop: Callable[[], bool] = bool, reconnects: bool = True) -> Iterator[Video]:
    """A file on a web server gives every frame, and ends. `should_stop` is also asked while no frame comes."""
    connection = live.connect()
    if connection.body and not connection.container:
        connection.close()
        yield Animation(live.name, connection.body.start)
    elif connection.is_file or not connection.container.streams.video:
        with closing(connection):
            yield _RemoteVideo(live.name, connection)
    else:
        with closing(LiveVideo(live, connection, should_stop, reconnects)) as video:
            yield video
