"""Decodes a video past any damage, notes where that was, and gives each frame a time that only goes forward."""

import re
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, BinaryIO

from darknetpy.data.ffmpeg import logged_errors, pyav
from darknetpy.data.losses import Losses

MAX_FAILURES_IN_A_ROW = 100  # A demuxer that cannot get past the damage fails for ever.
MAX_JUMP_SECONDS = 10  # In a format whose files can be joined, a longer pause is a joint, as it is for FFmpeg.
MAX_JITTER_STEPS = 2  # A time that goes back further is a joint too.
_JOINABLE = ("mpegts", "mpeg", "ogg", "hls")
_STORED_ORDER = ("avi", "asf")  # These time their frames in the order of decoding, and not of display.
_HARMLESS = re.compile("SEI|APP fields|mmco|co located POCs|number of reference frames|VUI")  # usual for some cameras


class Decoder:
    """`damage` gets the time of each place where something could not be read."""

    def __init__(self, container: Any, stream: Any, rate: Fraction, file: BinaryIO | None) -> None:
        self._container, self._stream = container, stream
        kind = container.format.name.partition(",")[0]
        self._clock, self._losses = (
            _Clock(kind, stream.time_base, 1 / rate),
            Losses(kind, container, stream, rate, file),
        )
        self.damage: list[float] = []

    def frames(self) -> Iterator[tuple[Any, float]]:
        av, packets, failures, is_over = pyav(), self._container.demux(), 0, False
        while not is_over:
            frames, is_damaged = [], False
            with logged_errors() as errors:
                try:
                    packet, failures = next((each for each in packets if each.size), None), 0
                    is_damaged = packet is not None and self._losses.shows_in(packet)
                except (av.FFmpegError, IndexError):  # PyAV raises the latter if damage has made up a stream.
                    packet, packets, failures, is_damaged = None, self._container.demux(), failures + 1, True
                is_over = packet is None and not 0 < failures < MAX_FAILURES_IN_A_ROW
                try:
                    if is_over or (packet is not None and packet.stream.index == self._stream.index):
                        frames = self._stream.codec_context.decode(packet)
                except av.FFmpegError:
                    is_damaged = True
            is_damaged |= any(level <= av.logging.ERROR and not _HARMLESS.search(text) for level, _, text in errors)
            if is_damaged or any(frame.is_corrupt for frame in frames) or (is_over and self._losses.is_cut_short()):
                self.damage.append(max(float(self._clock.seconds), 0))
            yield from ((frame, self._clock.time_of(frame)) for frame in frames)


class _Clock:
    """A frame whose own time is missing or impossible comes one step after the frame before."""

    def __init__(self, kind: str, time_base: Fraction, step: Fraction) -> None:
        self._time_base, self._step, self._is_joinable, self._uses_dts = (
            time_base,
            step,
            kind in _JOINABLE,
            kind in _STORED_ORDER,
        )
        self._stamps, self._ahead, self.seconds = (None, None), Fraction(0), -step

    def time_of(self, frame: Any) -> float:
        stamps, step = (frame.pts, frame.dts), self._step
        by_pts, by_dts = (
            None if old is None or new is None else (new - old) * self._time_base
            for old, new in zip(self._stamps, stamps, strict=True)
        )
        if by_pts and by_dts and -1 < by_pts < 0 < by_dts:  # as in a file that was copied out of an AVI
            self._uses_dts = True
        elapsed, self._stamps = by_dts if self._uses_dts else by_pts, stamps
        if elapsed is None or elapsed < -MAX_JITTER_STEPS * step or (elapsed > MAX_JUMP_SECONDS and self._is_joinable):
            elapsed = step
        # Later frames give back the time that was made up for jitter, so that the video keeps its length.
        taken = step if elapsed <= 0 else elapsed - min(self._ahead, elapsed / 2)
        self._ahead = min(self._ahead + taken - elapsed, (MAX_JITTER_STEPS + 1) * step)
        self.seconds += taken
        return float(self.seconds)
