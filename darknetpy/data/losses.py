"""Notices the losses that FFmpeg passes over in silence: a stretch that it skips, and a file that ends early."""

import os
from fractions import Fraction
from math import inf
from typing import Any, BinaryIO

from darknetpy.data.ffmpeg import pyav

_ASF_PACKET_BYTES = 3400  # A frame's position is known only to within a packet.
_ASF_HEADER_BYTES, _ASF_FILE_PROPERTIES = 1 << 16, bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_UNKNOWN_FRAMES = 1 << 30  # the length in the header of an AVI that was written to a pipe
_TS_PACKET_BYTES = (188, 192, 204)
_OGG_PAGE_BYTES, _LAST_OGG_PAGE = 65_307, 4
_NEARBY_FRAMES = {"asf": 50, "mpegts": 5}  # how far apart a pause and the sign of skipped bytes may be


class Losses:
    """`kind` is FFmpeg's name for the format."""

    def __init__(self, kind: str, container: Any, stream: Any, rate: Fraction, file: BinaryIO | None) -> None:
        self._kind, self._container, self._stream, self._file = kind, container, stream, file
        self._pause = 1.5 / float(rate * stream.time_base)  # in the stream's ticks
        self._frames, self._payload, self._overhead, self._end_seconds = 0, 0, 0, 0.0
        self._last: Any = None
        self._paused_at = self._skipped_at = -inf

    def shows_in(self, packet: Any) -> bool:
        """Take the next packet of any stream, and return whether a part of the video is missing before it."""
        if packet.dts is not None:
            self._end_seconds = max(self._end_seconds, float((packet.dts + (packet.duration or 0)) * packet.time_base))
        overhead, self._payload = (packet.pos or 0) - self._payload, self._payload + packet.size
        if packet.stream.index != self._stream.index:
            return False
        is_pause = self._is_pause_before(packet.dts)
        has_skipped = packet.is_corrupt or (self._kind == "asf" and overhead - self._overhead > _ASF_PACKET_BYTES)
        self._frames, self._last, self._overhead = self._frames + 1, packet, overhead
        if self._kind not in _NEARBY_FRAMES:
            return bool(has_skipped or (is_pause and self._kind == "mxf"))  # MXF has a constant rate.
        # Either sign alone is harmless: a rate may vary, ASF is padded, and MPEG-TS calls a joint corrupt.
        self._paused_at = self._frames if is_pause else self._paused_at
        self._skipped_at = self._frames if has_skipped else self._skipped_at
        return self._frames - min(self._paused_at, self._skipped_at) <= _NEARBY_FRAMES[self._kind] and bool(
            is_pause or has_skipped
        )

    def _is_pause_before(self, tick: int | None) -> bool:
        return self._last is not None and None not in (tick, self._last.dts) and tick - self._last.dts > self._pause

    def is_cut_short(self) -> bool:
        """Compare what was read with what the header promises, or else check that the file ends as its format does."""
        stated = (self._container.duration or 0) / pyav().time_base
        match self._kind:
            case "mov":
                return self._frames < len(self._stream.index_entries)
            case "avi" | "ivf":
                return self._stream.frames < _UNKNOWN_FRAMES and self._is_pause_before(self._stream.frames)
            case "flv" | "mxf":
                return bool(self._end_seconds < stated - 0.5)
        if not (self._file and self._file.seekable() and self._frames):
            return False
        size = self._file.seek(0, os.SEEK_END)
        match self._kind:
            case "asf":
                self._file.seek(0)
                properties = self._file.read(_ASF_HEADER_BYTES).partition(_ASF_FILE_PROPERTIES)[2]
                return size < int.from_bytes(properties[24:32], "little")
            case "mpegts":
                return all(size % each for each in _TS_PACKET_BYTES)
            case "yuv4mpegpipe":
                return bool(self._last.pos + self._last.size < size)
            case "ogg":
                self._file.seek(max(size - _OGG_PAGE_BYTES, 0))
                return not int.from_bytes(self._file.read().rpartition(b"OggS\0")[2][:1]) & _LAST_OGG_PAGE
        return False
