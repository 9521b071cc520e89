"""Runs a conversion: read the model, edit it, write to a temporary folder, verify, then move the files into place."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from pathlib import Path

from darknetpy.backends import create_store
from darknetpy.backends.base import Store
from darknetpy.converters import edits, forks, legacy_cfg, verify, yolo_versions
from darknetpy.converters.draft import Draft, Values
from darknetpy.converters.folding import fold_batch_norm
from darknetpy.converters.onnx_form import PLAIN, OnnxForm
from darknetpy.converters.report import Report, Verification
from darknetpy.converters.staging import DARKNET_FILES, staging
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.cfg import parse_cfg
from darknetpy.formats.names import read_names, write_names
from darknetpy.formats.run_files import CFG_FILE, CONVERTED_WEIGHTS, NAMES_FILE, ONNX_FILE, SPLITS_FILE
from darknetpy.formats.weights import open_weights
from darknetpy.graph.graph import FLOAT32
from darknetpy.layers.heads.hierarchy import find_file
from darknetpy.layers.options import Dialect
from darknetpy.network.model import Model, build_model
from darknetpy.network.model_files import find_cfg, find_names, find_run_folder, find_weights, with_run_settings
from darknetpy.network.network import Network
from darknetpy.network.weights import initialize, match, read_parameters, write_parameters
from darknetpy.zoo.catalog import PRETRAINED, is_onnx, keyword_for
from darknetpy.zoo.imports import imported, read_onnx
from darknetpy.zoo.pretrained import if_available, weights_to_run

PARTIAL_WEIGHTS_KEYS = ("dontload", "dontloadscales", "numload", "dontsave")


@dataclass(frozen=True)
class Request:
    cfg: str | Path  # a file, a run folder or a bundled name
    weights: Path | None = None
    target: str | None = None
    dialect: str | None = None
    as_of: date | None = None
    layers: int | None = None
    size: tuple[int, int] | None = None  # width, height
    classes: int | None = None
    fold: bool = False
    names: Path | None = None
    device: str = "cpu"
    threads: int | None = None
    form: OnnxForm = PLAIN


@dataclass(frozen=True)
class Conversion:
    """A finished draft, with the model and weights that it came from."""

    source: Model
    values: Values
    draft: Draft
    names: Sequence[str]
    run_folder: Path | None


def convert(request: Request, out: Path) -> tuple[Report, list[Path]]:
    """Convert a Darknet model. Return the report and the files written."""
    if request.target == "darknetpy" and is_onnx(request.cfg):
        return _import_onnx(request.cfg, out)
    written: list[Path] = []
    with staging(out, (ONNX_FILE,) if request.target == "onnx" else DARKNET_FILES, written) as folder:
        write = _export if request.target == "onnx" else _write
        report = write(plan(request), request, folder)
    return report, written


def _import_onnx(name: str | Path, out: Path) -> tuple[Report, list[Path]]:
    from darknetpy.zoo.onnx.importing import import_model
    from darknetpy.zoo.onnx.source import Source

    written: list[Path] = []
    with staging(out, DARKNET_FILES, written) as folder:
        difference, notes = import_model(Source(*read_onnx(name)), folder)
    return Report([], notes, Verification("the outputs in ONNX Runtime", difference)), written


def import_caffe(
    prototxt: Path, caffemodel: Path | None, out: Path, *, scale: float | None, mean: tuple[float, ...], bgr: bool
) -> tuple[Report, list[Path]]:
    from darknetpy.converters.caffe.importing import import_model

    written: list[Path] = []
    with staging(out, DARKNET_FILES, written) as folder:
        report = import_model(prototxt, caffemodel, folder, scale=scale, mean=mean, bgr=bgr)
    return report, written


def plan(request: Request) -> Conversion:
    """Make every edit in memory, or raise an error. This runs no net, and without weights it allocates little."""
    request = replace(request, cfg=imported(request.cfg))
    keyword = keyword_for(request.cfg, request.weights)
    path, weights, report = find_cfg(request.cfg), None if keyword else request.weights, Report()
    if request.weights is None and path.parent == Path(request.cfg):
        weights = find_weights(path.parent)
    cfg = legacy_cfg.read_modernized(path, request.dialect, request.as_of, report)
    fork = Dialect(request.target) if request.target in list(Dialect) else None
    if request.classes:
        edits.undo_class_edit(cfg)
    source = build_model(with_run_settings(cfg, weights), request.dialect)
    if keyword == PRETRAINED and request.weights is None and request.target != "onnx":
        weights = if_available(lambda: weights_to_run(source), "only the cfg is converted")
    elif keyword == PRETRAINED:
        weights = weights_to_run(source)
    header = open_weights(weights).header if weights else None
    values = _read_values(source, weights, request.layers) if weights else verify.random_values(source)
    draft = Draft(source, values, header, report)

    if request.layers:
        edits.keep_layers(draft, request.layers)
    if request.size:
        edits.resize(draft, *request.size)
    if request.classes:
        edits.set_classes(draft, request.classes)
    if request.target in yolo_versions.VERSIONS:
        yolo_versions.to_version(draft, request.target)
    if request.fold:
        fold_batch_norm(draft)
    if header:
        for part in draft.parts:
            for key in PARTIAL_WEIGHTS_KEYS:
                draft.drop(part.section, key, "training", "the new weights file holds every layer")
    if source.options.dialect is Dialect.HANK_AI and not fork:
        draft.net.remove("dialect")  # hank-ai's program rejects unknown keys
    draft.rebuild()
    if fork:
        legacy_cfg.note_unclear_dialect(draft, stated=bool(request.dialect or cfg.sections[0].get("dialect")))
        forks.to_fork(draft, fork)
    names = _names(request, path, weights, source, draft.model)
    return Conversion(source, values, draft, names, weights and find_run_folder(weights, path))


def _verify(conversion: Conversion, request: Request, result: Model, weights: Path | None = None) -> None:
    """Compare the source with `result`, which gets its weights from the file if one is given."""
    source, draft, device, threads = conversion.source, conversion.draft, request.device, request.threads

    def result_store() -> Store:
        if weights:
            return Network(result, weights, device=device, threads=threads).store
        return verify.store_of(result, draft.values(), device, threads)

    source_store = partial(verify.store_of, source, conversion.values, device, threads)
    draft.report.verification = verify.compare(source, result, draft.parts, (source_store, result_store))


def _read_values(model: Model, weights: Path, layers: int | None) -> Values:
    """Read the weights. A backbone is enough if it covers the first `layers` layers."""
    contents = match(model, open_weights(weights), partial=bool(layers))
    if contents.classes or any(model.params[len(contents.layers) : layers]):
        contents = match(model, open_weights(weights), partial=False)
    store = create_store("reference", model.graph)
    whole = {stored.param for arrays in contents.layers for stored in arrays if stored.rows is None}
    initialize(model, store, 0, skip=whole)
    read_parameters(model, store, open_weights(weights), contents, skip=())
    return {param: store.read(param) for params in model.params for param in params}


def _names(request: Request, cfg: Path, weights: Path | None, source: Model, result: Model) -> Sequence[str]:
    if request.names:
        names = read_names(request.names)
        if len(names) != result.classes:
            counts = f"{len(names)} names for {result.classes} classes"
            raise DarknetError(f"{counts}; give one name for each class of the result", request.names)
        return names
    found = find_names(source.classes, cfg, weights)
    names = read_names(found) if found else ()
    return names[: result.classes] if len(names) >= source.classes == result.classes else ()


def _write(conversion: Conversion, request: Request, folder: Path) -> Report:
    """Write the result, then verify the files as a user would load them, with no flags."""
    draft, text = conversion.draft, conversion.draft.cfg().text()
    with atomic_write(folder / CFG_FILE) as file:
        file.write(text.encode())
    if conversion.names:
        write_names(folder / NAMES_FILE, conversion.names)
    if conversion.run_folder and (conversion.run_folder / SPLITS_FILE).exists():
        with atomic_write(folder / SPLITS_FILE) as file:  # so that the result is never scored on its training images
            file.write((conversion.run_folder / SPLITS_FILE).read_bytes())
    for source in draft.model.tracer.sources:
        for key in ("tree", "map"):
            if (name := source.section.get(key)) and (found := find_file(source, key, name)):
                shutil.copyfile(found, folder / found.name)
    result = build_model(parse_cfg(text, folder / CFG_FILE), quiet=True)
    weights = folder / CONVERTED_WEIGHTS
    if draft.header:
        write_parameters(result, verify.store_of(result, draft.values(), "reference", 1), weights, draft.header)
    else:
        differ = "Old weights do not suit the new cfg: convert them with it. " if draft.weights_differ else ""
        draft.note(f"{differ}No weights were given, so verification uses random ones.")
    _verify(conversion, request, result, weights if draft.header else None)
    return draft.report


def _export(conversion: Conversion, request: Request, folder: Path) -> Report:
    from darknetpy.converters.onnx.exporting import export

    draft = conversion.draft
    if draft.report.changes:
        _verify(conversion, request, draft.model)
    net = Network(
        draft.model, names=conversion.names, device=request.device, threads=request.threads, precision=FLOAT32
    )
    if draft.header:
        verify.fill(net.store, draft.model, draft.values())
    else:
        draft.note("No weights were given, so the model holds random ones.")
    net.run_folder = conversion.run_folder
    exported = export(net, folder, request.form, request.threads)
    return Report(draft.report.changes + exported.changes, draft.report.notes + exported.notes, exported.verification)
