"""The learning rate at each step, and stretching a cfg's schedule to a run of another length."""

import math
import random
from dataclasses import replace
from itertools import accumulate, takewhile
from typing import Any

from darknetpy.errors import DarknetError, Location
from darknetpy.formats.cfg import Cfg
from darknetpy.layers.net import NetOptions

SCHEDULE_KEYS = ("max_batches", "burn_in", "steps", "step", "gamma", "sgdr_cycle", "ema_alpha", "stepsize", "stepvalue")
CAFFE_POLICY_KEYS = {
    "step": ("gamma", "stepsize"),
    "exp": ("gamma",),
    "inv": ("gamma", "power"),
    "multistep": ("gamma", "stepvalue"),
    "poly": ("power",),
    "sigmoid": ("gamma", "stepsize"),
}
LARGEST_EXPONENT = 80.0  # e to this power still fits a float32


def check_schedule(cfg: Cfg, options: NetOptions) -> None:
    def error(key: str, message: str) -> DarknetError:
        return DarknetError(message, Location(cfg.path, cfg.sections[0].line_of(key)))

    if options.policy == "steps" and not options.steps:
        raise error("policy", "policy=steps needs steps and scales; add both, or use policy=constant")
    if options.policy == "steps" and len(options.steps) != len(options.scales):
        counts = f"there are {len(options.steps)} steps but {len(options.scales)} scales"
        raise error("scales", f"{counts}; give one scale for each step")
    if options.policy == "exp" and not 0 < options.gamma <= 1:
        raise error("gamma", f"policy=exp needs a gamma above 0 and at most 1, not {options.gamma:g}")
    if options.policy == "step" and options.scale > 1:
        raise error("scale", f"policy=step with scale={options.scale:g} raises the rate without end; use at most 1")
    key = "lr_policy" if cfg.sections[0].get("lr_policy") else "policy"
    policy = options.lr_policy or options.policy
    if not options.max_batches and (policy == "poly" or (policy == "sgdr" and not options.sgdr_cycle)):
        raise error(key, f"{key}={policy} needs the length of the run; set max_batches")
    for needed in CAFFE_POLICY_KEYS.get(options.lr_policy, ()):
        if not cfg.sections[0].get(needed):
            raise error(key, f"{key}={policy} needs {needed}; add it")
    if options.lr_policy in ("step", "sigmoid") and not options.stepsize:
        raise error("stepsize", f"{key}={policy} needs a stepsize of 1 or more")
    if "gamma" in CAFFE_POLICY_KEYS.get(options.lr_policy, ()) and options.gamma < 0:
        raise error("gamma", f"{key}={policy} needs a gamma of 0 or more, not {options.gamma:g}")
    if options.lr_policy in ("step", "exp", "multistep") and options.gamma > 1:
        raise error("gamma", f"{key}={policy} with gamma={options.gamma:g} raises the rate without end; use at most 1")
    if options.solver == "adam" and max(options.momentum, options.momentum2) == 1:
        raise error("solver", "solver=adam needs momentum and momentum2 below 1")


def learning_rate(options: NetOptions, update: int) -> float:
    """Return the learning rate at a step. The first step is number 1."""
    rate = options.learning_rate
    if update < options.burn_in:
        return rate * (update / options.burn_in) ** options.power
    if options.lr_policy:
        return rate * _caffe_factor(options, max(update - 1, 0))
    match options.policy:
        case "step":
            return rate * options.scale ** (update // options.step)
        case "steps":
            passed = takewhile(lambda pair: pair[0] <= update, zip(options.steps, options.scales, strict=True))
            return rate * math.prod(scale for _, scale in passed)
        case "exp":
            return rate * options.gamma**update
        case "poly":
            return rate * max(1 - update / options.max_batches, 0.0) ** options.power
        case "sigmoid":
            return rate / (1 + math.exp(min(options.gamma * (update - options.step), LARGEST_EXPONENT)))
        case "random":
            return rate * random.Random(update).random() ** options.power
        case "sgdr":
            floor = options.learning_rate_min
            return floor + (rate - floor) * (1 + math.cos(math.pi * _cycle_fraction(options, update))) / 2
    return rate


def _caffe_factor(options: NetOptions, done: int) -> float:
    match options.lr_policy:
        case "step" | "multistep":
            return options.gamma ** caffe_drops(options, done)
        case "exp":
            return options.gamma**done
        case "inv":
            return (1 + options.gamma * done) ** -options.power
        case "poly":
            return max(1 - done / options.max_batches, 0.0) ** options.power
        case "sigmoid":
            return 1 / (1 + math.exp(min(options.gamma * (options.stepsize - done), LARGEST_EXPONENT)))
    return 1.0


def caffe_drops(options: NetOptions, done: int) -> int:
    """Return Caffe's `current_step`: how often the rate has dropped after `done` steps, at most once a step."""
    if options.lr_policy == "multistep":
        return sum(due <= done for due in accumulate(options.stepvalue, lambda last, due: max(last + 1, due)))
    return done // options.stepsize if options.lr_policy == "step" else 0


def _cycle_fraction(options: NetOptions, update: int) -> float:
    cycle = options.sgdr_cycle
    if options.sgdr_mult == 1 and update:
        return ((update - 1) % cycle + 1) / cycle
    while update > cycle:
        update -= cycle
        cycle *= options.sgdr_mult
    return update / cycle


def stretched(options: NetOptions, updates: int, pinned: frozenset[str] = frozenset()) -> NetOptions:
    """Return the same schedule, scaled to a run of `updates` steps. The `pinned` keys stay as they are."""
    ratio = updates / options.max_batches if options.max_batches else 1.0
    changes: dict[str, Any] = {"ema_alpha": options.ema_alpha ** (1 / min(ratio, 1.0))}

    # A net needs about the same warm-up however short the run, so it shrinks only to a tenth of the run.
    rising = len(list(takewhile(lambda scale: scale > 1, options.scales))) if options.policy == "steps" else 0
    warm_up = max([options.burn_in, *options.steps[:rising], 1])
    warm_ratio = min(max(ratio, updates / 10 / warm_up), 1.0)
    changes["burn_in"] = round(options.burn_in * warm_ratio)

    if options.policy == "steps":
        changes["steps"] = tuple(round(n * (warm_ratio if i < rising else ratio)) for i, n in enumerate(options.steps))
    if options.policy in ("step", "sigmoid"):
        changes["step"] = max(round(options.step * ratio), 1)
    if options.lr_policy in ("step", "sigmoid"):
        changes["stepsize"] = max(round(options.stepsize * ratio), 1)
    if options.lr_policy == "multistep":
        changes["stepvalue"] = tuple(round(n * ratio) for n in options.stepvalue)
    if (policy := options.lr_policy or options.policy) in ("sigmoid", "inv"):
        changes["gamma"] = options.gamma / ratio
    if policy == "exp" and options.gamma > 0:
        changes["gamma"] = max(options.gamma ** (1 / ratio), 1e-30)
    if options.policy == "sgdr":
        changes["sgdr_cycle"] = max(round(options.sgdr_cycle * ratio), 1) if options.sgdr_cycle else updates
    return replace(options, max_batches=updates, **{key: changes[key] for key in changes.keys() - pinned})


def continued(old: NetOptions, new: NetOptions, done: int) -> NetOptions:
    """Switch from `old` to `new` after `done` steps. Past milestones stay put, and the others stay ahead."""

    def milestone(was: int, will_be: int) -> int:
        return was if was <= done else max(will_be, done + 1)

    return replace(
        new,
        burn_in=milestone(old.burn_in, new.burn_in),
        steps=tuple(map(milestone, old.steps, new.steps)),
        step=milestone(old.step, new.step) if new.policy == "step" else new.step,
        stepsize=milestone(old.stepsize, new.stepsize) if new.lr_policy == "step" else new.stepsize,
        stepvalue=tuple(map(milestone, old.stepvalue, new.stepvalue)),
        sgdr_cycle=old.sgdr_cycle if old.sgdr_cycle < done else max(new.sgdr_cycle, done),
    )


def write_schedule(cfg: Cfg, written: NetOptions, wanted: NetOptions) -> list[str]:
    """Edit a cfg whose schedule is `written` so that it becomes `wanted`, and return the changed lines."""
    net, changed = cfg.sections[0], []
    for key in SCHEDULE_KEYS:
        value = getattr(wanted, key)
        if key == "sgdr_cycle" and (wanted.policy != "sgdr" or (value == wanted.max_batches and not net.get(key))):
            continue
        if value != getattr(written, key):
            text = ",".join(map(str, value)) if isinstance(value, tuple) else f"{value:.10g}"
            net.set(key, text)
            changed.append(f"{key}={text}")
    return changed
