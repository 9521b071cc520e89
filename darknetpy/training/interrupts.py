"""Deferring Ctrl-C, SIGTERM and SIGHUP to a point between steps, where the run can be saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import FrameType

from darknetpy.training.distributed.communicator import Ranks

TERMINATING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, and the run was saved."""

    def __init__(self, folder: Path, update: int, signal_number: int) -> None:
        super().__init__(folder, update, signal_number)
        self.folder, self.update, self.signal_number = folder, update, signal_number

    def __str__(self) -> str:
        return f"stopped at step {self.update} and saved in {self.folder}"


@contextmanager
def handling(number: int, handler: signal.Handlers | Callable[[int, FrameType | None], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # only the main thread receives signals
        yield
        return
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


class Interrupts:
    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self.received = 0  # the number of the first signal
        self._allowed = False

    @contextmanager
    def held(self) -> Iterator[None]:
        """Record signals without acting on them. A signal that is ignored, as under nohup, stays ignored."""
        wanted = [number for number in TERMINATING if signal.getsignal(number) not in (signal.SIG_IGN, None)]
        with ExitStack() as stack:
            for number in (signal.SIGINT, *wanted):
                stack.enter_context(handling(number, self._receive))
            yield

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
