"""Translating a Caffe solver prototxt into keys of [net]."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from darknetpy.diagnostics import Warnings
from darknetpy.errors import DarknetError, Location, log, warn
from darknetpy.formats.cfg import Cfg, Line, Section
from darknetpy.formats.files import read_text
from darknetpy.layers.net import CAFFE_POLICIES, SOLVERS, NetOptions
from darknetpy.layers.options import Dialect, Source, parse_options
from darknetpy.training.optim.schedule import CAFFE_POLICY_KEYS, check_schedule

RENAMED = {"solver": "type", "learning_rate": "base_lr", "decay": "weight_decay", "max_batches": "max_iter"}
ALWAYS = ("solver", "learning_rate", "lr_policy", "max_batches", "decay", "snapshot", "snapshot_format")
IF_STATED = ("regularization_type", "clip_gradients", "iter_size")  # our defaults are Caffe's
SOLVER_KEYS = {
    "sgd": ("momentum",),
    "nesterov": ("momentum",),
    "adagrad": ("delta",),
    "rmsprop": ("rms_decay", "delta"),
    "adadelta": ("momentum", "delta"),
    "adam": ("momentum", "momentum2", "delta"),
}
PARAMETERS = ("momentum", "momentum2", "rms_decay", "delta", "gamma", "power", "stepsize", "stepvalue")
DARKNET_ONLY = ("adam", "B1", "B2", "eps", "ema_alpha", "burn_in", "policy", "step", "scale", "steps", "scales")
ALTERNATIVES = {
    "random_seed": " (use --seed)",
    "weights": " (use --weights)",
    "test_interval": " (--epochs tests each epoch)",
}


def apply_solver_file(cfg: Cfg, path: Path, pinned: Collection[str] = ()) -> None:
    """Replace the cfg's solver and schedule by the file's, except for the `pinned` keys, which --set gives."""
    from darknetpy.formats.caffe.schema import SolverParameter, read_text_message  # needs the caffe extra

    solver = read_text_message(path, SolverParameter, "solver")
    stated = [field.name for field, _ in solver.ListFields()]
    text = read_text(path, "solver", limit_mb=4)
    values = _values(solver, stated, path, text)
    overridden = {*pinned, *(["lr_policy"] if "policy" in pinned else []), *(["solver"] if "adam" in pinned else [])}
    values = {key: value for key, value in values.items() if key not in overridden}
    _check(values, path, text, is_whole=overridden.isdisjoint(("solver", "lr_policy", *PARAMETERS)))

    net = cfg.sections[0]
    unset = [key for key in (*DARKNET_ONLY, *ALWAYS, *IF_STATED, *PARAMETERS) if key not in values and net.get(key)]
    removed = [key for key in unset if key not in pinned]
    for key in removed:
        net.remove(key)
    for key, value in values.items():
        net.set(key, value)

    used = {"solver_type", *(RENAMED.get(key, key) for key in (*ALWAYS, *IF_STATED, *PARAMETERS))}
    lines = {
        "set in [net]": " ".join(f"{key}={value}" for key, value in values.items()),
        "removed from [net]": ", ".join(removed),
        "do not apply": ", ".join(field + ALTERNATIVES.get(field, "") for field in stated if field not in used),
    }
    log.info("\n  ".join([f"Took the solver from {path}:", *(f"{k}: {line}" for k, line in lines.items() if line)]))
    if values.get("learning_rate") == "0":
        warn("base_lr is 0 or missing, so nothing will be learned; set it", path)


def _values(solver: Any, stated: list[str], path: Path, text: str) -> dict[str, str]:
    from darknetpy.formats.caffe.schema import decimal, enum_name

    def error(field: str, message: str) -> DarknetError:
        return DarknetError(message, Location(path, _line_of(field, text)))

    def as_text(value: Any) -> str:
        if isinstance(value, float):
            return repr(decimal(value)).removesuffix(".0")
        return str(value).lower() if isinstance(value, int | str) else ",".join(map(str, value))

    if {"type", "solver_type"} <= set(stated):
        raise error("solver_type", "type and solver_type both name the solver; remove either")
    kind = (enum_name(solver, "solver_type") if "solver_type" in stated else solver.type).lower()
    if kind not in SOLVER_KEYS:
        raise error("type", f"unknown solver type {solver.type[:40]!r}; choose one of {', '.join(SOLVERS[1:])}")
    if (policy := solver.lr_policy.lower()) not in CAFFE_POLICIES:
        found = f"unknown lr_policy {policy[:40]!r}" if policy else "there is no lr_policy, which Caffe requires"
        raise error("lr_policy", f"{found}; give one of {', '.join(CAFFE_POLICIES)}")
    needed = {*ALWAYS, *SOLVER_KEYS[kind], *CAFFE_POLICY_KEYS.get(policy, ()), *stated}
    keys = [key for key in (*ALWAYS, *PARAMETERS, *IF_STATED) if key in needed]
    values = {key: as_text(getattr(solver, RENAMED.get(key, key))) for key in keys}
    values |= {"solver": kind, "snapshot_format": enum_name(solver, "snapshot_format").lower()}
    return {key: value for key, value in values.items() if value}


def _check(values: dict[str, str], path: Path, text: str, is_whole: bool) -> None:
    """Validate the values as keys of [net], with errors that point to the solver file's lines."""
    lines = [Line("", _line_of(RENAMED.get(key, key), text), key, value) for key, value in values.items()]
    section = Section("net", 1, "[net]", lines)
    options = parse_options(NetOptions, Source(path, section, Warnings(path)), Dialect.ALEXEYAB)
    if is_whole:
        check_schedule(Cfg(path, [section]), replace(options, max_batches=1))


def _line_of(field: str, text: str) -> int | None:
    found = re.compile(rf"\b{field}\s*:")
    return next((n for n, line in enumerate(text.split("\n"), 1) if found.search(line.partition("#")[0])), None)
