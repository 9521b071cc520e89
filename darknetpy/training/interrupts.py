"""Deferring Ctrl-C, SIGTERM and SIGHUP to a point between steps, where the run can be saved."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import FrameType

from darknetpy.signals import handling_stop_signals
from darknetpy.training.distributed.communicator import Ranks


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, and the run was saved."""

    def __init__(self, folder: Path, update: int, signal_number: int) -> None:
        super().__init__(folder, update, signal_number)
        self.folder, self.update, self.signal_number = folder, update, signal_number

    def __str__(self) -> str:
        return f"stopped at step {self.update} and saved in {self.folder}"


class Interrupts:
    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self.received = 0  # the number of the first signal
        self._allowed = False

    def held(self) -> AbstractContextManager[None]:
        """Record signals without acting on them."""
        return handling_stop_signals(self._receive)

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """Let a signal interrupt read-only work at once, unless other ranks would be left waiting."""
        self._allowed = self._ranks.size == 1
        try:
            self.check()
            yield
        finally:
            self._allowed = False

    def check(self) -> None:
        """Raise KeyboardInterrupt on every rank if any of them has received a signal."""
        if number := max(self._ranks.gather(self.received)):
            self.received = number
            raise KeyboardInterrupt

    def _receive(self, number: int, frame: FrameType | None) -> None:
        self.received = self.received or int(number)
        if self._allowed:
            self._allowed = False
            raise KeyboardInterrupt
