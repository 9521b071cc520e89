"""The window of `detect --show`."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from darknetpy.diagnostics import printable
from darknetpy.errors import DarknetError

if TYPE_CHECKING:
    from darknetpy.inference.results import Result

SCREEN_SHARE = 0.9
QUIT_KEYS = ("q", "Q", "Escape")
SECONDS_BETWEEN_EVENTS = 0.02


@contextmanager
def showing_results(stop: threading.Event) -> Iterator[tuple[Callable[["Result"], None], Callable[[], None]]]:
    """Yield a function that shows a result, and one that handles the window's events while no result comes.

    A still image waits for a key. Q, Esc or closing the window sets `stop`.
    """
    try:
        import tkinter

        from PIL import ImageTk
    except ImportError:
        raise DarknetError("--show needs Python's tkinter; install it, as in `apt install python3-tk`") from None
    from darknetpy.inference.draw import draw

    try:
        window = tkinter.Tk()
    except tkinter.TclError as error:
        raise DarknetError(f"--show cannot open a window ({error}); leave it out, and open the saved files") from None
    label, is_pressed = tkinter.Label(window, borderwidth=0), threading.Event()
    label.pack()
    window.protocol("WM_DELETE_WINDOW", stop.set)
    window.bind("<Key>", lambda key: (stop if key.keysym in QUIT_KEYS else is_pressed).set())
    room = SCREEN_SHARE * window.winfo_screenwidth(), SCREEN_SHARE * window.winfo_screenheight()
    shown: list[object] = []  # Tk drops a picture that Python no longer holds.

    def show(result: "Result") -> None:
        picture = draw(result.image, result.predictions, result.counts)
        picture.thumbnail(room)
        photo = ImageTk.PhotoImage(picture, master=window)
        label.configure(image=photo)
        shown[:] = [photo]
        window.title(printable(f"{result.source}: " + "any key goes on, " * (not result.rate) + "Q quits"))
        is_pressed.clear()
        window.update()
        while not result.rate and not (stop.is_set() or is_pressed.wait(SECONDS_BETWEEN_EVENTS)):
            window.update()

    try:
        yield show, window.update
    finally:
        window.destroy()
