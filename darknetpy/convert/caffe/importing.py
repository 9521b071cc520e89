"""An import from start to end: read, translate, write, prove and report."""

import re
from itertools import islice
from pathlib import Path

import numpy as np

from darknetpy.convert.caffe.arrays import Arrays
from darknetpy.convert.caffe.draft import Dims, Draft
from darknetpy.convert.caffe.inputs import Preparation, likely_dims, net_keys, preparation_of, stated_dims
from darknetpy.convert.caffe.translation import KNOWN_TYPES, Translation
from darknetpy.convert.caffe.verify import verify_import
from darknetpy.convert.caffe.wiring import Wiring, wire
from darknetpy.convert.report import Change, Report
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.caffe.blobs import Blobs, read_blobs
from darknetpy.formats.caffe.net import read_net
from darknetpy.formats.cfg import parse_cfg
from darknetpy.formats.run_files import (
    CFG_FILE,
    CONVERTED_WEIGHTS,
)
from darknetpy.formats.weights import Header, write_weights
from darknetpy.network.model import Model, build_model

MAX_GUESSED_STEPS = 200_000
STATE_THE_SIZE = 'give the deploy prototxt, or put a layer of type "Input" in its place'


def import_model(
    prototxt: Path,
    caffemodel: Path | None,
    folder: Path,
    *,
    scale: float | None = None,
    mean: tuple[float, ...] = (),
    bgr: bool = False,
) -> Report:
    """Writes model.cfg and model.weights; only the cfg if the net has weights and no caffemodel gives them."""
    wiring = wire(read_net(prototxt, KNOWN_TYPES), KNOWN_TYPES)
    blobs, notes = read_blobs(caffemodel) if caffemodel else {}, []
    if not (dims := stated_dims(wiring)):
        dims = _fitting_dims(wiring, caffemodel, blobs)
        notes.append(f"The data layer states no shape; {dims[3]}x{dims[2]}x{dims[1]} fits, so check it in [net]")
    preparation, changes = preparation_of(wiring, dims, scale, mean, bgr)
    translation = Translation(wiring, dims, Arrays(caffemodel, blobs))
    translation.run(preparation.bgr)
    for layer, arrays in translation.arrays.taken.items():
        if not all(np.isfinite(array).all() for array in arrays):
            raise layer.error(f"{caffemodel} holds NaN or infinite values for it; use an earlier snapshot")

    draft, weights = translation.draft, folder / CONVERTED_WEIGHTS
    text = draft.text(
        net_keys(wiring, dims, preparation) | ({} if caffemodel or not translation.arrays.taken else {"init": "xavier"})
    )
    model = _checked(text, draft, prototxt)
    pairs = zip(draft.sections(), model.params, strict=True)
    write_weights(weights, Header(), (part.arrays[param.name] for part, params in pairs for param in params))
    verification = verify_import(translation, preparation, model, weights)
    if translation.arrays.taken and not caffemodel:
        weights.unlink()
        notes.append("Without a caffemodel there are no weights; the proof used random ones")
    with atomic_write(folder / CFG_FILE) as file:
        file.write(text.encode())
    changes += [*wiring.changes, *draft.changes, *_frozen_statistics(wiring)]
    return Report(changes, notes + _notes(translation, preparation), verification)


def _fitting_dims(wiring: Wiring, caffemodel: Path | None, blobs: Blobs) -> Dims:
    """The first likely shape at which the weights fit. Only an InnerProduct can tell one side from another."""
    failures: list[tuple[int, DarknetError]] = []
    candidates = list(islice(likely_dims(wiring), max(MAX_GUESSED_STEPS // len(wiring.steps), 4)))

    def fits(dims: Dims) -> bool:
        translation = Translation(wiring, dims, Arrays(caffemodel, blobs))
        try:
            translation.run()
        except DarknetError as error:
            failures.append((len(translation.blobs), error))
            return False
        return True

    is_guess = candidates[0][2:] != candidates[-1][2:]
    dims = next(filter(fits, candidates), None) if caffemodel or not is_guess else ()
    if dims is None:
        raise max(failures, key=lambda failure: failure[0])[1]
    if not dims or (is_guess and fits((*dims[:2], 4 * dims[2], 4 * dims[3]))):
        raise wiring.source.error(f"neither it nor any weights tell the size of its images; {STATE_THE_SIZE}")
    return dims


def _checked(text: str, draft: Draft, prototxt: Path) -> Model:
    """Our layers have limits of their own. An error from one is moved to the Caffe layer that it stands for."""
    cfg = parse_cfg(text, prototxt)
    try:
        return build_model(cfg, quiet=True)
    except DarknetError as error:
        if not (found := re.match(rf"{re.escape(str(prototxt))}:(\d+): (?:layer \d+ \S+: )?(.*)", str(error))):
            raise
        sections = zip([draft.input, *draft.sections()], cfg.sections, strict=True)
        *_, part = (part for part, section in sections if section.line <= int(found[1]))
        raise part.layers[0].error(found[2]) from None


def _frozen_statistics(wiring: Wiring) -> list[Change]:
    frozen = [step.layer for step in wiring.steps if step.layer.message.batch_norm_param.use_global_stats]
    text = f"{len(frozen)} BatchNorm layer(s) have use_global_stats, but training uses each batch's statistics"
    return [Change(text, "training", frozen[0].line)] if frozen else []


def _notes(translation: Translation, preparation: Preparation) -> list[str]:
    wiring, notes = translation.wiring, []
    if preparation == Preparation():
        notes.append(
            "Pictures reach the net as RGB from 0 to 1; if it was trained otherwise, use --scale, --mean, --bgr"
        )
    else:
        means, order = ", ".join(f"{mean:g}" for mean in preparation.mean), " in BGR order" * preparation.bgr
        notes.append(
            f"The cfg takes pictures from 0 to 1, and makes them (0..255 - [{means}]) * {preparation.scale:g}{order}"
        )
    numbers = {part: number for number, part in enumerate(translation.draft.sections())}
    main = wiring.output
    others = [step.output for step in wiring.steps if not step.output.readers and step.output is not main]
    if places := [f"{value.name[:80]!r} is layer {numbers.get(translation.blobs[value].part, 0)}" for value in others]:
        notes.append(f"The last layer gives {main.name[:80]!r}; of the other outputs, {', '.join(places[:20])}")
    return notes
