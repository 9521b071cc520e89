"""From what a user names (files, a run folder, a bundled cfg) to a network."""

from collections.abc import Sequence
from pathlib import Path

from darknetpy.errors import DarknetError, log
from darknetpy.formats.cfg import read_cfg
from darknetpy.formats.names import read_names
from darknetpy.network.model import Model, build_model
from darknetpy.network.network import Network

PACKAGE = Path(__file__).parent.parent
BUNDLED = PACKAGE / "cfg" if (PACKAGE / "cfg").is_dir() else PACKAGE.parent / "cfg"  # in a wheel; in a checkout
RUN_CFG = "model.cfg"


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

    Without weights, the net starts from random ones drawn from `seed`. `names` is a .names file or a list.
    """
    path = find_cfg(cfg)
    if weights is None and path.parent == Path(cfg):
        weights = _run_weights(path.parent)
    if names is None and path.name == RUN_CFG and path.with_suffix(".names").is_file():
        names = path.with_suffix(".names")
    model = build_model(read_cfg(path), dialect)
    return Network(model, weights, names=_class_names(model, names), device=device, threads=threads, seed=seed)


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


def _run_weights(folder: Path) -> Path:
    for name in ("best.weights", "last.weights", "model.weights"):  # the last is a conversion's
        if (folder / name).exists():
            return folder / name
    raise DarknetError(f"{folder}: this folder holds no best.weights or last.weights; name a weights file after it")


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
