"""Reads a video's frames, and writes a video with the same timing. Both need the video extra."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from darknetpy.data.image_files import MAX_MEGAPIXELS, check_size
from darknetpy.data.output_tag import OUTPUT_TAG
from darknetpy.errors import UnreadableError
from darknetpy.extras import needing
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.signatures import START_BYTES, misnamed

_CONTAINERS = ".mp4 .m4v .mov .3gp .avi .mkv .webm .mpg .mpeg .vob .ts .mts .m2ts .wmv .asf .flv .ogv .mxf"
_BARE_STREAMS = ".h264 .264 .avc .h265 .265 .hevc .mjpeg .mjpg .m2v .ivf .obu .y4m"
VIDEO_SUFFIXES = tuple(f"{_CONTAINERS} {_BARE_STREAMS}".split())
# Playlists and scripts are left out, so that a file cannot make FFmpeg open other files or addresses.
_FORMATS = "mov,avi,matroska,mpeg,mpegts,mpegvideo,asf,flv,ogg,mxf,h264,hevc,m4v,mjpeg,jpeg_pipe,ivf,obu,yuv4mpegpipe"
_OPTIONS = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
MAX_PIXEL_ASPECT = 8  # a larger stated aspect ratio is assumed to be wrong, and is ignored
_TIME_BASE = Fraction(1, 60_000)
_DEFAULT_FRAME_RATE = Fraction(25)
_WRITTEN_FORMATS = {".avi": "avi", ".mkv": "matroska", ".mov": "mov"}  # any other name gets MP4


class Frame(NamedTuple):
    pixels: np.ndarray  # upright, with square pixels; uint8 RGB, or a thermal camera's uint16 grey
    seconds: float


def is_video_name(name: str) -> bool:
    return Path(name).suffix.lower() in VIDEO_SUFFIXES


def pyav() -> Any:
    with needing("video", "reading a video"):
        import av
    return av


def open_container(source: Any, **options: Any) -> Any:
    """Open a video even if its title is not UTF-8. PyAV needs an option for that until version 19, which has none."""
    av = pyav()
    leniency = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
    return av.open(source, **options, **leniency)


class Video:
    def __init__(self, path: Path | str, container: Any) -> None:
        self.path, self._container = path, container
        self._stream = self.first_stream(container)
        self.rate: Fraction = self._stream.guessed_rate or _DEFAULT_FRAME_RATE
        self.length: int = self._stream.frames or round((container.duration or 0) / pyav().time_base * self.rate)
        self._aspect = self._stream.sample_aspect_ratio or 1

    def first_stream(self, container: Any) -> Any:
        if not container.streams.video:
            raise UnreadableError("the file holds no images; give a video", self.path)
        stream = container.streams.video[0]
        stream.codec_context.options = {"max_pixels": str(MAX_MEGAPIXELS * 1_000_000)}
        return stream

    @contextmanager
    def reading_ahead(self) -> Iterator[Iterator[Frame]]:
        """Yield the frames, each decoded in the background while the caller works on the one before."""

        def ahead() -> Iterator[Frame]:
            pending = pool.submit(next, frames, None)
            while frame := pending.result():
                pending = pool.submit(next, frames, None)
                yield frame

        with closing(self.frames()) as frames, ThreadPoolExecutor(1, "darknetpy-decoder") as pool:
            yield ahead()

    def frames(self) -> Generator[Frame, None, None]:
        count, first = 0, None
        try:
            for frame in self._container.decode(self._stream):
                seconds = float(count / self.rate) if frame.time is None else frame.time
                first = seconds if first is None else first
                yield Frame(self._display_pixels(frame), seconds - first)
                count += 1
        except pyav().FFmpegError as error:
            message = f"cannot decode frame {count} ({error.strerror}); copy or export the video again"
            raise UnreadableError(message, self.path) from None
        if not count:
            raise UnreadableError("the video has no frames; copy or export it again", self.path)

    def _display_pixels(self, frame: Any) -> np.ndarray:
        aspect = self._aspect
        width = round(frame.width * aspect) if 1 / MAX_PIXEL_ASPECT <= aspect <= MAX_PIXEL_ASPECT else frame.width
        check_size(self.path, width, frame.height)
        pixel_format = frame.format.name if frame.format.name.startswith("gray16") else "rgb24"
        pixels = np.atleast_3d(frame.to_ndarray(format=pixel_format, width=width, height=frame.height))
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
            return pixels
        # The stored pixel (x, y) is shown at (ax + cy, bx + dy).
        a, b, _, c, d = np.frombuffer(matrix, np.int32, 5).tolist()
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


@contextmanager
def open_video(path: Path) -> Iterator[Video]:
    av = pyav()
    try:
        file = path.open("rb")
    except OSError as error:
        raise UnreadableError(f"cannot read the video: {error.strerror}; check the path", path) from None
    with file:
        try:
            container = open_container(file, container_options=_OPTIONS)
        except (av.FFmpegError, OSError):
            file.seek(0)
            unknown = "cannot decode this file as a video; replace it, or save it as MP4"
            raise UnreadableError(misnamed(file.read(START_BYTES), "a video") or unknown, path) from None
        with container:
            yield Video(path, container)


class VideoWriter:
    def __init__(self, container: Any, rate: Fraction) -> None:
        self._container = container
        self._container.metadata["comment"] = OUTPUT_TAG
        # AVI has no time stamps, and its players expect MPEG-4. Some builds of FFmpeg leave H.264 out.
        is_avi = container.format.name == "avi"
        has_h264 = "libx264" in pyav().codecs_available and not is_avi
        codec, options = ("libx264", {"preset": "veryfast"}) if has_h264 else ("mpeg4", {"b": "8M"})
        self._stream = self._container.add_stream(codec, rate, options)
        self._time_base = (1 / rate).limit_denominator(_TIME_BASE.denominator) if is_avi else _TIME_BASE
        self._stream.codec_context.time_base = self._time_base
        self._last_tick = -1

    def add(self, pixels: np.ndarray, seconds: float) -> None:
        height, width, _ = pixels.shape
        even = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")  # yuv420p needs even sides
        if self._last_tick < 0:
            codec = self._stream.codec_context
            codec.height, codec.width, codec.pix_fmt = *even.shape[:2], "yuv420p"
        frame = pyav().VideoFrame.from_ndarray(even, format="rgb24")
        frame.pts = self._last_tick = max(round(seconds / self._time_base), self._last_tick + 1)
        frame.time_base = self._time_base
        self._container.mux(self._stream.encode(frame))

    def flush(self) -> None:
        self._container.mux(self._stream.encode())


@contextmanager
def writing_video(path: Path, rate: Fraction) -> Iterator[VideoWriter]:
    written = _WRITTEN_FORMATS.get(path.suffix.lower(), "mp4")
    with atomic_write(path) as file, pyav().open(file, "w", format=written) as container:
        writer = VideoWriter(container, rate)
        yield writer
        writer.flush()
