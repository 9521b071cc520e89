"""Ctrl-C, held back until the weights are in a state worth saving."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import FrameType

from darknetpy.training.ranks import Ranks


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, after the run was saved."""

    def __init__(self, folder: Path, update: int) -> None:
        super().__init__(f"stopped at step {update} and saved in {folder}")
        self.folder, self.update = folder, update


@contextmanager
def on_ctrl_c(handler: signal.Handlers | Callable[[int, FrameType | None], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # which alone receives signals
        yield
        return
    previous = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


class Interrupts:
    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._pending = False
        self._allowed = False

    def held(self) -> AbstractContextManager[None]:
        return on_ctrl_c(self._receive)

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """Inside `held`: long work that changes nothing, and so may stop anywhere unless others wait for it."""
        self._allowed = self._ranks.size == 1
        try:
            self.check()
            yield
        finally:
            self._allowed = False

    def check(self) -> None:
        if self._ranks.follow(self._pending):
            raise KeyboardInterrupt

    def _receive(self, number: int, frame: FrameType | None) -> None:
        self._pending = True
        if self._allowed:
            self._allowed = False
            raise KeyboardInterrupt
