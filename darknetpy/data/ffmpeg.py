"""PyAV, the binding of FFmpeg that the video extra installs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from darknetpy.extras import needing
from darknetpy.locks import fork_safe_lock

_lock = fork_safe_lock(inner=True)
_listeners = 0
_log_settings = ExitStack()


def pyav() -> Any:
    with needing("video", "reading a video"):
        import av
    return av


def open_container(source: Any, **options: Any) -> Any:
    """Open a video even if its title is not UTF-8. PyAV needs an option for that until version 19, which has none."""
    av = pyav()
    leniency = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
    return av.open(source, **options, **leniency)


@contextmanager
def logged_errors() -> Iterator[list[tuple[int, str, str]]]:
    """Collect the level, source and text of what FFmpeg logs in this thread. It reports most damage in no other way.

    The log belongs to the whole process, and is off by default, so it is on only while some thread listens.
    """
    global _listeners
    logging = pyav().logging
    with _lock:
        # The way back is to PANIC, since a change to None makes PyAV fail in any thread that is logging just then.
        if (level := logging.get_level() or logging.PANIC) < logging.ERROR:
            _log_settings.enter_context(logging.Capture(local=False))  # Other threads stay silent.
            _log_settings.callback(logging.set_skip_repeated, logging.get_skip_repeated())
            _log_settings.callback(logging.set_level, level)
            logging.set_skip_repeated(False)
            logging.set_level(logging.ERROR)
        _listeners += 1
    try:
        with logging.Capture() as entries:
            yield entries
    finally:
        with _lock:
            _listeners -= 1
            if not _listeners:
                _log_settings.close()
