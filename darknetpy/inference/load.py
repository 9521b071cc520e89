"""Loading a net from a cfg and weights, a run folder or a bundled name."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from darknetpy.errors import DarknetError, log
from darknetpy.formats.cfg import read_cfg
from darknetpy.formats.names import read_names
from darknetpy.formats.run_record import RECORD_FILE
from darknetpy.formats.weights import open_weights
from darknetpy.network.model import Model, build_model
from darknetpy.network.model_files import best_weights, find_cfg, find_names, find_run_folder, with_run_defaults
from darknetpy.network.network import Network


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


def _check_trained(weights: Path) -> None:
    """A run folder appears before the first step, so a run that was killed early holds its starting weights."""
    folder = weights.parent
    if (folder / RECORD_FILE).exists() and not open_weights(weights).header.seen:
        command = shlex.join(["darknetpy", "train", "--resume", str(folder)])
        raise DarknetError(
            f"{folder}: this run has not trained yet, so it holds only the weights that it started from; "
            f"wait for its first checkpoint, or go on with: {command}"
        )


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
