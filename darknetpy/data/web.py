"""Fetches http and https addresses for FFmpeg, whose own client checks no certificate of a playlist's segments."""

import base64
import io
import os
import ssl
import string
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPException, HTTPResponse, HTTPSConnection, IncompleteRead
from typing import Any
from urllib import request
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote, urlsplit

from darknetpy.data import tls
from darknetpy.data.ffmpeg import open_container, pyav
from darknetpy.data.image_files import open_image
from darknetpy.data.video import is_video_name
from darknetpy.errors import UnreadableError

TIMEOUT_SECONDS = 10
SECONDS_TO_PEEK, MAX_PEEK_BYTES = 1, 64 << 20
ANALYSIS = {"analyzeduration": "1000000"}  # microseconds to inspect before the first frame; the default is five seconds
_READ_BYTES = 1 << 16
_MADE_UP_LENGTH = 10**9  # Some cameras state a huge length for a stream that has none.
_PLAYLIST, _NEXT_JPEG = b"#EXTM3U", b"\xff\xd9\xff\xd8"


class _Certified(request.AbstractHTTPHandler):
    """Names the server that failed, which after a redirect is not the one that was asked."""

    https_request = request.AbstractHTTPHandler.do_request_

    def https_open(self, sent: request.Request) -> HTTPResponse:
        try:
            return self.do_open(HTTPSConnection, sent, context=tls.context())
        except URLError as error:
            if not isinstance(error.reason, ssl.SSLCertVerificationError):
                raise
            parts = urlsplit(sent.full_url)
            raise URLError(tls.refusal(error.reason, parts.hostname or "", parts.port or 443)) from None


class _Login(request.HTTPDigestAuthHandler):
    """Answers a server's demand for a password once, because cameras lock an account after a few wrong ones."""

    passwd: request.HTTPPasswordMgr

    def http_error_401(self, sent: request.Request, *reply: Any) -> HTTPResponse | None:
        if not sent.has_header("Authorization"):
            (basic := request.HTTPBasicAuthHandler(self.passwd)).add_parent(self.parent)
            for answer in (super().http_error_401, basic.http_error_401):
                with suppress(ValueError):  # The demand is of another kind.
                    if response := answer(sent, *reply):
                        return response
        return None


class Client:
    """Fetches one address, and whatever that refers to. A password goes only to its own server, and only if asked."""

    def __init__(self, name: str) -> None:
        self.name, self._passwords = name, request.HTTPPasswordMgrWithDefaultRealm()
        self.failure: BaseException | None = None  # the last that FFmpeg could not be told of
        proxies = {key: url for key, url in request.getproxies().items() if not url.startswith("socks")}
        self._opener = request.OpenerDirector()  # without the handlers for files and FTP
        for handler in (
            request.ProxyHandler({"https": proxies["http"]} | proxies if "http" in proxies else proxies),
            request.HTTPHandler(),
            _Certified(),
            request.UnknownHandler(),
            request.HTTPCookieProcessor(),
            request.HTTPRedirectHandler(),
            _Login(self._passwords),
            request.HTTPDefaultErrorHandler(),
            request.HTTPErrorProcessor(),
        ):
            self._opener.add_handler(handler)

    def get(self, address: str, start: int = 0, end: int | None = None) -> HTTPResponse:
        with self.explaining():
            parts = urlsplit(address)
            server = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
            if parts.username:
                self._passwords.add_password(None, server, unquote(parts.username), unquote(parts.password or ""))
            target = quote(parts.path + (f"?{parts.query}" if parts.query else ""), string.punctuation)
            headers = {"User-Agent": "darknetpy", "Accept": "*/*", "Range": f"bytes={start}-{end - 1 if end else ''}"}
            response: HTTPResponse = self._opener.open(
                request.Request(server + target, None, headers), None, TIMEOUT_SECONDS
            )
            if start and response.status != 206:
                response.read(start)
            return response

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """The texts of urllib's errors may repeat the whole address."""
        try:
            yield
        except (OSError, HTTPException, ValueError) as error:
            cause = getattr(error, "reason", error)
            if isinstance(error, HTTPError):
                error.close()
                reason = f"the server answered {error.code}; check the address, the user name and the password"
            elif isinstance(cause, str) and cause.startswith("its certificate"):
                reason = cause
            else:
                reason = (
                    f"{getattr(cause, 'strerror', None) or type(cause).__name__}; check the address and the connection"
                )
            raise UnreadableError(f"cannot read it: {reason}", self.name) from None

    def open_part(self, address: str, flags: int, options: dict[str, str]) -> "Body | io.BytesIO":
        """Open a segment, a key or another list that a playlist names. One that fails is given to FFmpeg as empty."""
        start, end = int(options.get("offset", 0)), int(options.get("end_offset", 0)) or None
        try:
            body = Body(self, address.removeprefix("crypto+"), start, end)
            return _decrypted(body, options) if address.startswith("crypto+") else body
        except BaseException as error:
            self.failure = error
            return io.BytesIO()


class Body:
    """A response, as a file that FFmpeg reads. PyAV cannot pass on every exception, so they go to the client."""

    def __init__(self, client: Client, address: str, start: int = 0, end: int | None = None) -> None:
        self.client, self._response = client, client.get(address, start, end)
        self.name = self._response.url  # A playlist's addresses are relative to this.
        headers, self._position, self.start = self._response.headers, 0, b""
        self.kind = headers.get_content_maintype()
        self.length = self._response.length
        self._can_seek = self._response.status == 206 and bool(self.length) and not (start or end)
        if end:
            self.length = end - start
        elif self.kind == "multipart" or (not self._can_seek and (self.length or 0) > _MADE_UP_LENGTH):
            self.length = None
        self._read_to, self.is_whole = 0, False

    def peek(self) -> None:
        """Read the `start`. If that turns out to be all, this is a file, even if its length was not stated."""
        deadline, chunks = time.monotonic() + (TIMEOUT_SECONDS if self.kind == "image" else SECONDS_TO_PEEK), []
        with self.client.explaining():
            while not self.is_whole and self._read_to < MAX_PEEK_BYTES and time.monotonic() < deadline:
                chunks.append(self._response.read1(_READ_BYTES))
                self._read_to += len(chunks[-1])
                self.is_whole = not chunks[-1]
        self.start = b"".join(chunks)
        self.is_whole &= not self._response.length

    def read(self, size: int) -> bytes:
        data = self.start[self._position : self._position + size]
        try:
            if not (data or self.is_whole or (self.length is not None and self._position >= self.length)):
                data = self._receive(size)
        except BaseException as error:
            self.client.failure = error
        self._position += len(data)
        return data

    def _receive(self, size: int) -> bytes:
        with self.client.explaining():
            if self._read_to != self._position:
                self._response.close()
                self._response = self.client.get(self.name, self._position)
            if not (data := self._response.read1(size)) and self.length:
                raise IncompleteRead(data)
        self._read_to = self._position + len(data)
        return data

    def seekable(self) -> bool:
        return self.is_whole or self._can_seek

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self.length or len(self.start))[whence], 0)
        return self._position

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        self._response.close()

    @property
    def is_playlist(self) -> bool:
        return self.start.startswith(_PLAYLIST)

    @property
    def is_file(self) -> bool:
        return not self.is_playlist and bool(self.is_whole or self.length or len(self.start) >= MAX_PEEK_BYTES)

    @property
    def is_image(self) -> bool:
        """A motion JPEG starts as a photo does, and a phone's photo may be followed by a picture or two."""
        is_video = self.kind == "video" or is_video_name(urlsplit(self.name).path) or self.start.count(_NEXT_JPEG) > 2
        if self.is_whole and not is_video:
            with suppress(UnreadableError), open_image(self.start):
                return True
        return False

    def open_container(self) -> Any:
        options = {"protocol_whitelist": "none", **ANALYSIS}
        if self.is_playlist:
            options["http_persistent"] = "0"
        # Opening waits for several requests, which have timeouts of their own.
        how = {"format": "hls" if self.is_playlist else None, "timeout": (None, 3 * TIMEOUT_SECONDS)}
        return open_container(self, container_options=options, io_open=self.client.open_part, **how)


def _decrypted(body: Body, options: dict[str, str]) -> io.BytesIO:
    """Have FFmpeg decrypt a segment, which it can take from memory only in the form of an address."""
    content = base64.b64encode(b"".join(iter(lambda: body.read(_READ_BYTES), b""))).decode()
    body.close()
    secrets = {key: options[key] for key in ("key", "iv")}
    with pyav().open(f"crypto:data:video/mp2t;base64,{content}", format="data", container_options=secrets) as plain:
        return io.BytesIO(b"".join(map(bytes, plain.demux())))
