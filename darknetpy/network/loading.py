"""From what a user names (files, a run folder, a bundled cfg) to a network."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from darknetpy.diagnostics import collecting
from darknetpy.errors import DarknetError, log
from darknetpy.formats.cfg import Cfg, read_cfg
from darknetpy.formats.names import read_names
from darknetpy.formats.run_record import RECORD_FILE, SPLITS_FILE
from darknetpy.formats.weights import open_weights
from darknetpy.network.model import Model, build_model
from darknetpy.network.network import Network

PACKAGE = Path(__file__).parent.parent
BUNDLED = PACKAGE / "cfg" if (PACKAGE / "cfg").is_dir() else PACKAGE.parent / "cfg"  # in a wheel; in a checkout
RUN_CFG = "model.cfg"
NAMES_SUFFIXES = (".names", ".labels")


def load(
    cfg: str | Path,
    weights: str | Path | None = None,
    *,
    names: str | Path | Sequence[str] | None = None,
    dialect: str | None = None,
    device: str = "cpu",
    threads: int | None = None,
    seed: int = 0,
) -> Network:
    """Load a cfg file, a bundled cfg by its name, or a run folder with its best weights.

    Without weights, the net starts from random ones drawn from `seed`. `names` is a .names file or a list; by
    default it is the file beside the weights or the cfg that has one name for each class.
    """
    path = find_cfg(cfg)
    if weights is None and path.parent == Path(cfg):
        weights = best_weights(path.parent)
        _check_trained(weights)
    model = build_model(with_run_defaults(read_cfg(path)), dialect)
    if names is None:
        names = find_names(model.classes, path, None if weights is None else Path(weights))
    net = Network(model, weights, names=_class_names(model, names), device=device, threads=threads, seed=seed)
    if weights is not None:
        net.run_folder = find_run_folder(path, Path(weights))
    return net


def with_run_defaults(cfg: Cfg) -> Cfg:
    """Version 1 runs trained on antialiased images, and their cfgs do not say so."""
    if cfg.path.name == RUN_CFG and cfg.path.with_name(RECORD_FILE).exists() and not cfg.sections[0].get("antialias"):
        cfg.sections[0].set("antialias", "1")
    return cfg


def find_run_folder(cfg: Path, weights: Path) -> Path | None:
    """Return the folder, of the weights or else of the cfg, that tells which images the weights were trained on."""
    folders = (weights.absolute().parent, cfg.absolute().parent)
    return next((each for each in folders if (each / SPLITS_FILE).exists() or (each / RECORD_FILE).exists()), None)


def find_cfg(name_or_path: str | Path) -> Path:
    """The file itself, a run folder's cfg, or the bundled cfg of that name."""
    path = Path(name_or_path)
    bundled = {file.stem: file for file in sorted(BUNDLED.glob("*.cfg"))}
    name = str(name_or_path).removesuffix(".cfg")
    if path.is_dir():
        if (path / RUN_CFG).is_file():
            return path / RUN_CFG
        if name not in bundled:
            raise DarknetError(f"{path}: this folder holds no {RUN_CFG}; give a run folder or a .cfg file")
    elif path.exists():
        return path
    if name not in bundled:
        raise DarknetError(f"{path}: no such cfg; check the path, or name a bundled one: {', '.join(bundled)}")
    return bundled[name]


def best_weights(folder: Path) -> Path:
    for name in ("best.weights", "last.weights", "model.weights"):  # the last is a conversion's
        if (folder / name).exists():
            return folder / name
    raise DarknetError(f"{folder}: this folder holds no best.weights or last.weights; name a weights file after it")


def _check_trained(weights: Path) -> None:
    """A run folder appears before the first step, so a run that was killed early holds its starting weights."""
    folder = weights.parent
    if (folder / RECORD_FILE).exists() and not open_weights(weights).header.seen:
        command = shlex.join(["darknetpy", "train", "--resume", str(folder)])
        raise DarknetError(
            f"{folder}: this run has not trained yet, so it holds only the weights that it started from; "
            f"wait for its first checkpoint, or go on with: {command}"
        )


def find_names(classes: int, cfg: Path, weights: Path | None) -> Path | None:
    """Return a run's own names file, or else one that lies beside the weights or the cfg."""
    if cfg.name == RUN_CFG and cfg.with_suffix(".names").is_file():
        return cfg.with_suffix(".names")
    if found := weights and names_beside(classes, weights, cfg):
        log.info(f"Class names are from {found}")
    return found


def names_beside(classes: int, *beside: Path) -> Path | None:
    """Find a model's names file, next to the first of these files that has one with this many classes.

    A file with the same stem wins. Otherwise all that fit must agree.
    """
    for path in beside:
        fitting = {}
        for file in sorted(path.parent.glob("[!.]*")):
            if file.suffix.lower() in NAMES_SUFFIXES or file.name.lower() == "classes.txt":
                with collecting():  # nobody asked for this file, so its faults are not shown
                    if len(names := read_names(file)) == classes:
                        if file.stem in (other.stem for other in beside):
                            return file
                        fitting[names] = file
        if len(fitting) == 1:
            return next(iter(fitting.values()))
    return None


def _class_names(model: Model, names: str | Path | Sequence[str] | None) -> Sequence[str]:
    if names is None:
        return ()
    source, found = (names, read_names(Path(names))) if isinstance(names, str | Path) else ("names", tuple(names))
    counts = f"{source}: {len(found)} names for the {model.classes} classes of {model.cfg.path}"
    if len(found) < model.classes:
        raise DarknetError(f"{counts}; give one name for each class")
    if len(found) > model.classes:
        log.warning(f"{counts}; only the first {model.classes} are used, so check that this is the right list")
    return found[: model.classes]
