"""Darknet's fixed output files, and its JSON. Scripts expect these names, so a file in the way is moved, never lost."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from darknetpy.data.output_tag import LIVE_TAG, set_aside, tag_of
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.growing import GrowingFile
from darknetpy.inference.predict import class_name
from darknetpy.layers.heads.base import Candidates
from darknetpy.network.network import Network

_JSON_START = r'\[\s*(\{\s*"frame_id":|\]\s*\Z|\Z)'
_JSON_END = b"\n]"
_START_BYTES = 1024
_MODEL_SUFFIXES = (".cfg", ".data", ".names")


def show(text: str, end: str = "\n") -> None:
    """Print at once, since a script may be waiting for the line. The caller escapes any text of the user's."""
    print(text, end=end, flush=True)


def make_way(path: Path, results: str | None = None) -> Path:
    """Return `path`, ready to be replaced. A file there is renamed, unless it is an earlier output of this kind.

    `results` is a pattern for the start of such an output. Images and videos carry our tag instead. What a live
    source gave cannot be made again, so it is kept.
    """
    if path.is_symlink():
        path = path.resolve()
    if not path.exists() or tag_of(path) not in (None, LIVE_TAG):
        return path
    if not path.is_file() or path.suffix.lower() in _MODEL_SUFFIXES:
        raise DarknetError("results cannot take the place of this; choose another name for them", path)
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
    if start and not (results and re.match(results.encode(), start)):
        set_aside(path)
    return path


def write_text(path: Path, text: str, results: str) -> None:
    with atomic_write(make_way(path, results)) as file:
        file.write(text.encode())


@contextmanager
def writing_json(
    path: Path | None, net: Network, is_live: bool = False
) -> Iterator[Callable[[Candidates, str | None], None]]:
    """Yield a function that adds an image's detections, and its file name. A file is whole after each of them."""
    if path is None:
        yield lambda found, name: None
        return
    frames = 0

    def add(found: Candidates, name: str | None) -> None:
        nonlocal frames
        frames += 1
        append(((", \n" if frames > 1 else "[\n") + _json_entry(net, found, frames, name)).encode())

    with ExitStack() as stack:
        append: Callable[[bytes], object]
        if path.is_char_device() or path.is_fifo():  # such as /dev/stdout
            append = stack.enter_context(path.open("wb", buffering=0)).write
            stack.callback(lambda: append(_JSON_END if frames else b"[\n" + _JSON_END))
            yield add
        else:
            # This JSON does not name its source, so a live one takes whatever is there for an earlier recording's.
            file = stack.enter_context(GrowingFile(make_way(path, None if is_live else _JSON_START)))
            append = partial(file.append, ending=_JSON_END)
            yield add
            if not frames:
                append(b"[\n")


def _json_entry(net: Network, found: Candidates, frame: int, name: str | None) -> str:
    """Keep Darknet's spacing and line breaks, because some scripts read this file line by line."""
    objects = ", \n".join(
        f'  {{"class_id":{class_id}, "name":{json.dumps(class_name(net, class_id))}, "relative_coordinates":'
        f'{{"center_x":{x:f}, "center_y":{y:f}, "width":{w:f}, "height":{h:f}}}, "confidence":{score:f}}}'
        for class_id, score, (x, y, w, h) in zip(*(field.tolist() for field in found[1:]), strict=True)
    )
    source = "" if name is None else f' "filename":{json.dumps(name)}, \n'
    return f'{{\n "frame_id":{frame}, \n{source} "objects": [ \n{objects}\n ] \n}}'
