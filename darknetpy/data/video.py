"""Reads a video's frames, and writes a video with the same timing. Both need the video extra."""

from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from darknetpy.data.decoding import Decoder
from darknetpy.data.ffmpeg import open_container, pyav
from darknetpy.data.image_files import MAX_MEGAPIXELS, check_size
from darknetpy.data.output_tag import LIVE_TAG, OUTPUT_TAG
from darknetpy.data.read_ahead import reading_ahead
from darknetpy.errors import UnreadableError
from darknetpy.formats.atomic import Place
from darknetpy.formats.growing import GrowingFile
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
# Each second is written in a form that plays without the file's end. A finished MP4 becomes an ordinary one.
_FRAGMENTS = {"movflags": "hybrid_fragmented+empty_moov", "frag_duration": "1000000"}
_MUXER_OPTIONS = {"mp4": _FRAGMENTS, "mov": _FRAGMENTS, "matroska": {"cluster_time_limit": "1000"}, "avi": {}}
_MAX_PLACES_SHOWN = 3


class DamagedError(UnreadableError):
    """A part of a video could not be read. It is raised after all the other frames."""


class Frame(NamedTuple):
    pixels: np.ndarray  # upright, with square pixels; uint8 RGB, or a thermal camera's uint16 grey
    seconds: float


def is_video_name(name: str) -> bool:
    return Path(name).suffix.lower() in VIDEO_SUFFIXES


class Video:
    def __init__(self, path: Path | str | None, container: Any, file: BinaryIO | None = None) -> None:
        self.path, self._container, self._file = path, container, file
        self._stream = self.first_stream(container)
        self.rate: Fraction = self._stream.guessed_rate or _DEFAULT_FRAME_RATE
        self.length: int = self._stream.frames or round((container.duration or 0) / pyav().time_base * self.rate)
        self._aspect = self._stream.sample_aspect_ratio or 1

    def first_stream(self, container: Any) -> Any:
        if not container.streams.video:
            raise UnreadableError("the file holds no images; give a video", self.path)
        stream = container.streams.video[0]
        if stream.codec_context is None:
            raise UnreadableError("there is no decoder for this video; save it as H.264", self.path)
        stream.codec_context.options = {"max_pixels": str(MAX_MEGAPIXELS * 1_000_000)}
        stream.codec_context.thread_count = 1  # A forked process would wait for ever for FFmpeg's threads to end.
        return stream

    def reading_ahead(self) -> AbstractContextManager[Iterator[Frame]]:
        return reading_ahead(self.frames())

    def frames(self) -> Generator[Frame, None, None]:
        decoder, count = Decoder(self._container, self._stream, self.rate, self._file), 0
        for frame, seconds in decoder.frames():
            yield Frame(self._display_pixels(frame), seconds)
            count += 1
        if not count:
            raise UnreadableError("cannot decode any frame of the video; copy or export it again", self.path)
        if places := [f"{seconds} s" for seconds in dict.fromkeys(map(round, decoder.damage))]:
            shown = ", ".join(places[:_MAX_PLACES_SHOWN] + ["..."] * (len(places) > _MAX_PLACES_SHOWN))
            cause = f"the video is damaged or cut short near {shown}, and {count} frames could be read"
            raise DamagedError(f"{cause}; copy or export it again", self.path)

    def _display_pixels(self, frame: Any) -> np.ndarray:
        aspect = self._aspect
        width = round(frame.width * aspect) if 1 / MAX_PIXEL_ASPECT <= aspect <= MAX_PIXEL_ASPECT else frame.width
        check_size(self.path, width, frame.height)
        pixel_format = frame.format.name if frame.format.name.startswith("gray16") else "rgb24"
        pixels = np.atleast_3d(frame.to_ndarray(format=pixel_format, width=width, height=frame.height, threads=1))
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
            yield Video(path, container, file)


class VideoWriter:
    def __init__(self, file: GrowingFile, container: Any, rate: Fraction, is_live: bool) -> None:
        self._file, self._container = file, container
        # AVI has no time stamps, and its players expect MPEG-4. Some builds of FFmpeg leave H.264 out.
        is_avi = container.format.name == "avi"
        has_h264 = "libx264" in pyav().codecs_available and not is_avi
        # In fragments, B-frames shift the times. Looking ahead saves space, but holds back dozens of frames.
        x264 = {"preset": "veryfast", "bf": "0"} | ({"tune": "zerolatency"} if is_live else {})
        codec, options = ("libx264", x264) if has_h264 else ("mpeg4", {"b": "8M"})
        self._stream = self._container.add_stream(codec, rate, options)
        self._time_base = (1 / rate).limit_denominator(_TIME_BASE.denominator) if is_avi else _TIME_BASE
        self._stream.codec_context.time_base = self._time_base
        self._last_tick, self._header_bytes = -1, 0

    def add(self, pixels: np.ndarray, seconds: float) -> None:
        height, width, _ = pixels.shape
        even = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")  # yuv420p needs even sides
        if self._last_tick < 0:
            codec = self._stream.codec_context
            codec.height, codec.width, codec.pix_fmt = *even.shape[:2], "yuv420p"
            self._container.start_encoding()
            self._header_bytes = self._file.tell()
        frame = pyav().VideoFrame.from_ndarray(even, format="rgb24")
        frame.pts = self._last_tick = max(round(seconds / self._time_base), self._last_tick + 1)
        frame.time_base = self._time_base
        self._container.mux(self._stream.encode(frame))
        if self._file.failure or self._file.tell() > self._header_bytes:
            self._file.keep()

    def finish(self) -> None:
        if self._last_tick >= 0:
            self._container.mux(self._stream.encode())
            with (
                self._file.overwriting_last()
            ):  # MP4 hides its fragments before it writes the index that replaces them.
                self._container.close()
            self._file.keep()


@contextmanager
def writing_video(
    path: Path, rate: Fraction, tag: str = OUTPUT_TAG, place: Place | None = None
) -> Iterator[VideoWriter]:
    """Whatever ends the block or the process, the file plays up to its last second or so."""
    written = _WRITTEN_FORMATS.get(path.suffix.lower(), "mp4")
    options = {"flush_packets": "1", **_MUXER_OPTIONS[written]}
    with (
        GrowingFile(path, place) as file,
        pyav().open(file, "w", format=written, container_options=options) as container,
    ):
        container.metadata["comment"] = tag
        writer = VideoWriter(file, container, rate, tag == LIVE_TAG)
        try:
            yield writer
        finally:
            writer.finish()
