"""Handling the signals that ask a program to stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

TERMINATING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]

Handler = Callable[[int, FrameType | None], None]


@contextmanager
def handling(number: int, handler: signal.Handlers | Handler) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # only the main thread receives signals
        yield
        return
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


@contextmanager
def handling_stop_signals(handler: Handler) -> Iterator[None]:
    """Handle Ctrl-C, SIGTERM and SIGHUP. A terminating signal that is ignored, as under nohup, stays ignored."""
    wanted = [number for number in TERMINATING if signal.getsignal(number) not in (signal.SIG_IGN, None)]
    with ExitStack() as stack:
        for number in (signal.SIGINT, *wanted):
            stack.enter_context(handling(number, handler))
        yield
