"""Imports a Caffe model: read, translate, write, verify and report."""

from itertools import islice
from pathlib import Path

import numpy as np

from darknetpy.converters.caffe.arrays import Arrays
from darknetpy.converters.caffe.draft import Dims, Draft
from darknetpy.converters.caffe.inputs import Preprocessing, likely_dims, net_keys, preprocessing_of, stated_dims
from darknetpy.converters.caffe.translation import KNOWN_TYPES, Translation
from darknetpy.converters.caffe.verify import verify_import
from darknetpy.converters.caffe.wiring import Wiring, wire
from darknetpy.converters.report import Report
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.caffe.blobs import Blobs, read_blobs
from darknetpy.formats.caffe.net import read_net
from darknetpy.formats.cfg import parse_cfg
from darknetpy.formats.linked_cfg import cfg_text
from darknetpy.formats.run_files import CFG_FILE, CONVERTED_WEIGHTS
from darknetpy.formats.weights import Header, write_weights
from darknetpy.network.model import Model, build_model

MAX_TRIAL_LAYERS = 200_000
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
    """Write model.cfg and model.weights. If the net needs weights and no caffemodel is given, write only the cfg."""
    wiring = wire(read_net(prototxt, KNOWN_TYPES), KNOWN_TYPES)
    blobs, notes = read_blobs(caffemodel) if caffemodel else {}, []
    if not (dims := stated_dims(wiring)):
        dims = _guess_dims(wiring, caffemodel, blobs)
        notes.append(f"The data layer states no shape; {dims[3]}x{dims[2]}x{dims[1]} fits, so check it in [net]")
    preprocessing, changes = preprocessing_of(wiring, dims, scale, mean, bgr)
    translation = Translation(wiring, dims, Arrays(caffemodel, blobs))
    translation.run(preprocessing.bgr)
    for layer, arrays in translation.arrays.taken.items():
        if not all(np.isfinite(array).all() for array in arrays):
            raise layer.error(f"{caffemodel} holds NaN or infinite values for it; use an earlier snapshot")

    draft, weights = translation.draft, folder / CONVERTED_WEIGHTS
    needs_weights = translation.arrays.taken and not caffemodel
    keys = net_keys(wiring, dims, preprocessing) | ({"init": "xavier"} if needs_weights else {})
    text = cfg_text(keys, draft.sections())
    model = _build(text, draft, prototxt)
    pairs = zip(draft.sections(), model.params, strict=True)
    write_weights(weights, Header(), (part.arrays[param.name] for part, params in pairs for param in params))
    verification = verify_import(translation, preprocessing, model, weights)
    if needs_weights:
        weights.unlink()
        notes.append("Without a caffemodel there are no weights; verification used random ones")
    with atomic_write(folder / CFG_FILE) as file:
        file.write(text.encode())
    changes += [*wiring.changes, *draft.changes]
    return Report(changes, notes + _notes(translation, preprocessing), verification)


def _guess_dims(wiring: Wiring, caffemodel: Path | None, blobs: Blobs) -> Dims:
    """Return the first candidate input shape that the weights fit. Only an InnerProduct fixes the image size."""
    failures: list[tuple[int, DarknetError]] = []
    candidates = list(islice(likely_dims(wiring), max(MAX_TRIAL_LAYERS // len(wiring.nodes), 4)))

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
        raise wiring.source.error(f"neither this layer nor the weights give the image size; {STATE_THE_SIZE}")
    return dims


def _build(text: str, draft: Draft, prototxt: Path) -> Model:
    """Build the model. If one of our layers rejects its settings, report that at the Caffe layer it came from."""
    cfg = parse_cfg(text, prototxt)
    try:
        return build_model(cfg, quiet=True)
    except DarknetError as error:
        if error.path != prototxt or error.line is None:
            raise
        parts = [draft.input, *draft.sections()]  # one for each section; the input stands for [net]
        index = sum(section.line <= error.line for section in cfg.sections) - 1
        own_label = f"layer {index - 1} [{parts[index].kind}]: "  # it names a cfg that the user will never see
        raise parts[index].layers[0].error(error.message.removeprefix(own_label)) from None


def _notes(translation: Translation, preprocessing: Preprocessing) -> list[str]:
    wiring, order = translation.wiring, " in BGR order" if preprocessing.bgr else ""
    if preprocessing == Preprocessing():
        notes = ["Images reach the net as RGB from 0 to 1; if it was trained otherwise, use --scale, --mean, --bgr"]
    else:
        means = ", ".join(f"{mean:g}" for mean in preprocessing.mean)
        notes = [f"The cfg converts images from 0..1 to (0..255 - [{means}]) * {preprocessing.scale:g}{order}"]
    numbers = {part: number for number, part in enumerate(translation.draft.sections())}
    main = wiring.output
    others = [node.output for node in wiring.nodes if not node.output.readers and node.output is not main]
    if places := [f"{value.name[:80]!r} is layer {numbers.get(translation.blobs[value].part, 0)}" for value in others]:
        notes.append(f"The last layer gives {main.name[:80]!r}; of the other outputs, {', '.join(places[:20])}")
    return notes
