"""Darknet's fixed output files, and its JSON. Scripts expect these names, so a file in the way is moved, never lost."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from darknetpy.data.output_tag import is_our_output, numbered_paths
from darknetpy.errors import DarknetError, log
from darknetpy.formats.atomic import atomic_write
from darknetpy.inference.predict import class_name
from darknetpy.layers.heads.base import Candidates
from darknetpy.network.network import Network

_JSON_START = r'\[\s*(\{\s*"frame_id":|\]\s*\Z|\Z)'
_START_BYTES = 1024
_MODEL_SUFFIXES = (".cfg", ".data", ".names")


def show(text: str, end: str = "\n") -> None:
    """Print at once, since a script may be waiting for the line. The caller escapes any text of the user's."""
    print(text, end=end, flush=True)


def make_way(path: Path, results: str | None = None) -> Path:
    """Return `path`, ready to be replaced. A file there is renamed, unless it is an earlier output of this kind.

    `results` is a pattern for the start of such an output. Images and videos carry our tag instead.
    """
    if path.is_symlink():
        path = path.resolve()
    if not path.exists() or is_our_output(path):
        return path
    if not path.is_file() or path.suffix.lower() in _MODEL_SUFFIXES:
        raise DarknetError("results cannot take the place of this; choose another name for them", path)
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
    if start and not (results and re.match(results.encode(), start)):
        kept = next(
            name for name in numbered_paths(path.with_stem(f"{path.stem}-earlier")) if not os.path.lexists(name)
        )
        path.rename(kept)
        log.info(f"{path} was in the way, and is kept as {kept}")
    return path


def write_text(path: Path, text: str, results: str) -> None:
    with atomic_write(make_way(path, results)) as file:
        file.write(text.encode())


@contextmanager
def writing_json(path: Path | None, net: Network) -> Iterator[Callable[[Candidates, str | None], None]]:
    """Yield a function that adds an image's detections, and its file name. Ctrl-C keeps those added so far."""
    if path is None:
        yield lambda found, name: None
        return
    frames, interrupt = 0, None

    def add(found: Candidates, name: str | None) -> None:
        nonlocal frames
        frames += 1
        file.write(((", \n" if frames > 1 else "") + _json_entry(net, found, frames, name)).encode())

    is_stream = path.is_char_device() or path.is_fifo()  # such as /dev/stdout
    with path.open("wb", buffering=0) if is_stream else atomic_write(make_way(path, _JSON_START)) as file:
        file.write(b"[\n")
        try:
            yield add
        except KeyboardInterrupt as error:
            interrupt = error
        file.write(b"\n]")
    if interrupt:
        raise interrupt


def _json_entry(net: Network, found: Candidates, frame: int, name: str | None) -> str:
    """Keep Darknet's spacing and line breaks, because some scripts read this file line by line."""
    objects = ", \n".join(
        f'  {{"class_id":{class_id}, "name":{json.dumps(class_name(net, class_id))}, "relative_coordinates":'
        f'{{"center_x":{x:f}, "center_y":{y:f}, "width":{w:f}, "height":{h:f}}}, "confidence":{score:f}}}'
        for class_id, score, (x, y, w, h) in zip(*(field.tolist() for field in found[1:]), strict=True)
    )
    source = "" if name is None else f' "filename":{json.dumps(name)}, \n'
    return f'{{\n "frame_id":{frame}, \n{source} "objects": [ \n{objects}\n ] \n}}'
