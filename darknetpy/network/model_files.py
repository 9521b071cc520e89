"""Finding a model's cfg, weights, class names and run folder from the paths that the user gave."""

from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from darknetpy.diagnostics import collecting
from darknetpy.errors import DarknetError, log
from darknetpy.formats.cfg import Cfg, Section, read_cfg
from darknetpy.formats.files import read_text
from darknetpy.formats.names import read_names
from darknetpy.formats.run_files import (
    BEST_WEIGHTS,
    CFG_FILE,
    CONVERTED_WEIGHTS,
    LAST_WEIGHTS,
    RECORD_FILE,
    SPLITS_FILE,
)
from darknetpy.layers.base import LAYERS, Layer
from darknetpy.layers.heads.anchored import AnchoredHead

PACKAGE = Path(__file__).parent.parent
BUNDLED = PACKAGE / "cfg" if (PACKAGE / "cfg").is_dir() else PACKAGE.parent / "cfg"  # in a wheel; in a checkout
IMAGE_KEYS, ANCHOR_KEYS = ("antialias", "pixel_range", "blend_alpha"), ("anchors", "mask", "num")
DETECTION_KEYS = ("thresh", "thresh_offsets", "agnostic_nms")
NAMES_SUFFIXES = (".names", ".labels")


def with_run_settings(cfg: Cfg, weights: Path | None) -> Cfg:
    """Add to the cfg what training chose for these weights, which only their run folder's own cfg records."""
    folder = weights and find_run_folder(weights)
    if folder and (folder / CFG_FILE).resolve() != cfg.path.resolve():
        trained = _with_version_1_defaults(read_cfg(folder / CFG_FILE))
        # If the heads differ, the weights were only copied into the run folder, as pretrained ones may be.
        if _head_sizes(trained) == _head_sizes(cfg) and (taken := _copy_settings(trained, cfg)):
            log.info(f"Using {', '.join(taken)} from {trained.path}, because the weights were trained that way")
    return _with_version_1_defaults(cfg)


def _with_version_1_defaults(cfg: Cfg) -> Cfg:
    """Version 1 runs trained on antialiased images, but their cfgs do not say so."""
    if cfg.path.name == CFG_FILE and _has_run_record(cfg.path.parent) and not cfg.sections[0].get("antialias"):
        cfg.sections[0].set("antialias", "1")
    return cfg


def _copy_settings(trained: Cfg, cfg: Cfg) -> list[str]:
    """Copy the [net] keys that `cfg` does not state, and any anchors that differ. Return what was copied."""
    net, taken = cfg.sections[0], []
    for key in IMAGE_KEYS + DETECTION_KEYS:
        is_for_other_thresh = key == "thresh_offsets" and net.get("thresh") != trained.sections[0].get("thresh")
        if not (net.get(key) or is_for_other_thresh) and (value := trained.sections[0].get(key)):
            net.set(key, value)
            taken.append(f"{key}={value}")
    for (_, source), (_, head) in zip(_anchored_heads(trained), _anchored_heads(cfg), strict=True):
        for key in ANCHOR_KEYS:
            if (value := source.get(key) or "").replace(" ", "") != (head.get(key) or "").replace(" ", ""):
                head.remove(key)
                if value:
                    head.set(key, value)
                taken.append("the anchors")
    return list(dict.fromkeys(taken))


def _anchored_heads(cfg: Cfg) -> list[tuple[Section, Section]]:
    """Return a (previous section, head) pair for each head that has anchors."""
    return [pair for pair in pairwise(cfg.sections) if issubclass(LAYERS.get(pair[1].name, Layer), AnchoredHead)]


def _head_sizes(cfg: Cfg) -> list[tuple[str | None, ...]]:
    return [(head.name, head.get("classes"), before.get("filters")) for before, head in _anchored_heads(cfg)]


def find_run_folder(*files: Path) -> Path | None:
    """Return the folder of the first of these files that lies in a run, or in the conversion of a run."""
    for folder in (file.absolute().parent for file in files):
        if (folder / CFG_FILE).is_file() and ((folder / SPLITS_FILE).exists() or _has_run_record(folder)):
            return folder
    return None


def _has_run_record(folder: Path) -> bool:
    """Other programs write a run.json too. Look for our keys without parsing, so that a damaged record counts."""
    with suppress(DarknetError):
        text = read_text(folder / RECORD_FILE, "run", limit_mb=1)
        return all(f'"{key}"' in text for key in ("data", "seed", "by_epochs"))
    return False


def find_cfg(name_or_path: str | Path) -> Path:
    """Return the path itself, a run folder's cfg, or the bundled cfg of that name."""
    path = Path(name_or_path)
    bundled = {file.stem: file for file in sorted(BUNDLED.glob("*.cfg"))}
    name = str(name_or_path).removesuffix(".cfg")
    if path.is_dir():
        if (path / CFG_FILE).is_file():
            return path / CFG_FILE
        if name not in bundled:
            raise DarknetError(f"this folder holds no {CFG_FILE}; give a run folder or a .cfg file", path)
    elif path.exists():
        return path
    if name not in bundled:
        raise DarknetError(f"no such cfg; check the path, or name a bundled one: {', '.join(bundled)}", path)
    return bundled[name]


def is_model(path: Path) -> bool:
    """Tell whether `find_cfg` is meant to take this path. An existing dataset wins over a bundled cfg's name."""
    is_bundled = not path.exists() and (BUNDLED / f"{path}.cfg").exists()
    return is_bundled or path.suffix.lower() in (".cfg", ".onnx") or (path / CFG_FILE).exists()


def find_weights(folder: Path) -> Path | None:
    """Return a run's best or last weights, or the weights that a conversion wrote."""
    return next(filter(Path.exists, (folder / name for name in (BEST_WEIGHTS, LAST_WEIGHTS, CONVERTED_WEIGHTS))), None)


def best_weights(folder: Path) -> Path:
    if weights := find_weights(folder):
        return weights
    raise DarknetError("this folder holds no best.weights or last.weights; name a weights file after it", folder)


def find_names(classes: int, cfg: Path, weights: Path | None) -> Path | None:
    """Return a run's own names file, or else one that lies beside the weights or the cfg."""
    if cfg.name == CFG_FILE and cfg.with_suffix(".names").is_file():
        return cfg.with_suffix(".names")
    if found := weights and names_beside(classes, weights, cfg):
        log.info(f"Class names are from {found}")
    return found


def names_beside(classes: int, *beside: Path) -> Path | None:
    """Find a names file with this many classes, searching the folder of each of these files in turn.

    A file with the same stem wins. Otherwise, all the candidates in a folder must list the same names.
    """
    for path in beside:
        candidates, stems = {}, {other.stem for other in beside}
        if (path.parent / CFG_FILE).is_file() and path.name in (BEST_WEIGHTS, LAST_WEIGHTS):
            stems.add(Path(CFG_FILE).stem)
        for file in sorted(path.parent.glob("[!.]*")):
            if file.suffix.lower() in NAMES_SUFFIXES or file.name.lower() == "classes.txt":
                with collecting():  # the user did not name this file, so do not report its problems
                    if len(names := read_names(file)) == classes:
                        if file.stem in stems:
                            return file
                        candidates[names] = file
        if len(candidates) == 1:
            return next(iter(candidates.values()))
    return None
