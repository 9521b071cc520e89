"""Opens a camera or an address."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from darknetpy.data import tls
from darknetpy.data.ffmpeg import open_container, pyav
from darknetpy.data.web import ANALYSIS, TIMEOUT_SECONDS, Body, Client
from darknetpy.errors import UnreadableError
from darknetpy.formats.addresses import without_secrets

# `file` is left out, so that a server cannot make FFmpeg read this machine's files. RTSP over UDP would open ports.
_PROTOCOLS = "rtmp,rtmps,tcp,tls,httpproxy"
_VERIFIES_RTSPS = (62,)  # the version of libavformat in FFmpeg 8


class Connection(NamedTuple):
    container: Any  # None for an image, which is the body's `start`
    body: Body | None = None

    @property
    def is_file(self) -> bool:
        return bool((self.body and self.body.is_file) or self.container.duration)

    def close(self) -> None:
        for part in filter(None, self):
            part.close()

    def raise_failure(self) -> None:
        if self.body and self.body.client.failure:
            raise self.body.client.failure from None


@dataclass(frozen=True)
class Live:
    """A stream by its address, or a camera by its number."""

    source: str | int = field(repr=False)

    @property
    def name(self) -> str:
        return f"camera {self.source}" if isinstance(self.source, int) else without_secrets(self.source)

    def connect(self) -> Connection:
        with self._explaining():
            if isinstance(self.source, int):
                return self._open(*self._camera(self.source))
            scheme = self.source.partition(":")[0].lower()
            if scheme.startswith("http"):
                return self._fetch(self.source)
            if scheme == "rtsps" and pyav().library_versions["libavformat"] < _VERIFIES_RTSPS:
                raise UnreadableError("this FFmpeg cannot check a certificate; run: pip install -U av", self.name)
            options = {"protocol_whitelist": _PROTOCOLS, **ANALYSIS} | (
                {} if scheme == "rtmp" else tls.ffmpeg_options()
            )
            if scheme.startswith("rtsp"):
                options["rtsp_transport"] = "tcp"
            return self._open(scheme + self.source[len(scheme) :], None, options)

    def _camera(self, number: int) -> tuple[str, str, dict[str, str]]:
        if sys.platform == "darwin":
            return str(number), "avfoundation", {"framerate": "30"}
        if sys.platform != "win32":
            return f"/dev/video{number}", "v4l2", {}
        names = [each.name for each in pyav().enumerate_input_devices("dshow") if "video" in each.media_types]
        if not 0 <= number < len(names):
            raise UnreadableError(f"cannot open it: there are {len(names)} camera(s); count them from 0", self.name)
        return f"video={names[number]}", "dshow", {}

    def _open(self, target: str, driver: str | None, options: dict[str, str]) -> Connection:
        return Connection(open_container(target, format=driver, container_options=options, timeout=TIMEOUT_SECONDS))

    def _fetch(self, address: str) -> Connection:
        body = Body(Client(self.name), address)
        try:
            if body.kind != "multipart":
                body.peek()
            container = None if body.is_image else body.open_container()
            if body.client.failure and not isinstance(body.client.failure, Exception):  # Ctrl-C
                raise body.client.failure
        except BaseException as error:
            body.close()
            raise body.client.failure or error from None
        return Connection(container, body)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """The text of FFmpeg's error would repeat the whole address."""
        av = pyav()
        try:
            yield
        except (av.FFmpegError, OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or "this build of PyAV has no driver for it"
            refusal = None if isinstance(error, av.ExitError) else tls.refusal_of(str(self.source), TIMEOUT_SECONDS)
            explanation = refusal or f"{reason}; check that it is connected and on"
            raise UnreadableError(f"cannot open it: {explanation}", self.name) from None
