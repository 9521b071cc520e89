"""Drops or refuses each key that the target fork lacks, and writes out each default that differs there."""

from collections.abc import Container, Mapping

from darknetpy.converters.draft import Draft
from darknetpy.converters.forks.spelling import decimal
from darknetpy.converters.forks.vocabulary import (
    ACTIVATIONS,
    KEYS,
    PROCESSING,
    REMEDIES,
    SECTION_REMEDIES,
    TRAINING_ONLY,
)
from darknetpy.formats.cfg import Section
from darknetpy.layers.options import Dialect, Options, keys_of, refused_keys

ADAM_KEYS = ("B1", "B2", "eps")
STEPS_KEYS = "steps scales seq_scales"
POLICY_KEYS = {"step": "step scale", "steps": STEPS_KEYS, "sgdr": STEPS_KEYS, "exp": "gamma", "sigmoid": "gamma step"}
NEAREST_ACTIVATIONS = {"relu6": "relu"}


def check_sections(draft: Draft, fork: Dialect) -> None:
    for part in draft.parts:
        if (kind := part.layer.kind) not in KEYS[fork]:
            remedy = SECTION_REMEDIES.get(kind, "remove the layer and retrain")
            raise draft.error(part.section, None, f"{fork} has no [{kind}]; {remedy}, or {_other_target(kind, KEYS)}")


def translate(draft: Draft, fork: Dialect) -> None:
    check_sections(draft, fork)
    if fork is Dialect.HANK_AI:
        _drop_unused_keys(draft)
    for kind, section, options in draft.sections():
        _translate(draft, fork, kind, section, options)
        if (name := getattr(options, "activation", "linear")) not in ACTIVATIONS[fork]:
            remedy = f"use {NEAREST_ACTIVATIONS.get(name, 'leaky')} and retrain, or {_other_target(name, ACTIVATIONS)}"
            raise draft.error(section, "activation", f"{fork} has no activation={name}; {remedy}")


def _other_target(name: str, supported: Mapping[Dialect, Container[str]]) -> str:
    return f"convert --to {next((fork for fork in Dialect if name in supported[fork]), 'onnx')}"


def _drop_unused_keys(draft: Draft) -> None:
    """Drop the keys that this solver and policy do not use, because hank-ai rejects any key that it does not read."""
    options = draft.model.options
    active = [*POLICY_KEYS.get(options.policy, "").split(), *(ADAM_KEYS if options.adam else ())]
    for key in (*ADAM_KEYS, "step", "scale", "steps", "scales", "seq_scales", "gamma"):
        if key not in active:
            draft.drop(draft.net, key, "nothing", "this solver and policy do not use it")


def _translate(draft: Draft, fork: Dialect, kind: str, section: Section, options: Options) -> None:
    read, known = KEYS[fork][kind], keys_of(type(options))
    for name, key in known.items():
        value, forks_differ = getattr(options, key.field), key.option.pjreddie is not None
        default = key.option.pjreddie if forks_differ and fork is Dialect.PJREDDIE else key.option.default
        if name in ("dialect", "letter_box") or (name in ADAM_KEYS and not draft.model.options.adam):
            continue
        if name in read:
            if not section.get(name) and value != default and forks_differ:
                draft.set(section, name, decimal(value), "nothing", f"{fork}'s default is {decimal(default)}")
        elif section.get(name):
            _drop_or_refuse(draft, fork, kind, section, name, is_default=value == default)
        elif forks_differ and value != default and name in TRAINING_ONLY:
            draft.record(section, None, f"{name} was {decimal(value)}, and is {decimal(default)} in {fork}", "training")
    unimplemented = refused_keys(type(options), training=True)
    kept = {name.lower() for name in (*read, "dialect")}
    for name in dict.fromkeys(line.key or "" for line in section.entries()):
        if name not in kept:
            matters = name in unimplemented and section.get(name) != str(unimplemented[name])
            draft.drop(section, name, "training" if matters else "nothing", f"{fork} does not read it")


def _drop_or_refuse(draft: Draft, fork: Dialect, kind: str, section: Section, name: str, is_default: bool) -> None:
    if is_default:
        draft.drop(section, name, "nothing", f"{fork} has no such key, but behaves the same")
    elif name in TRAINING_ONLY:
        draft.drop(section, name, "training", f"{fork} has no such key")
        draft.weights_differ |= name in ("numload", "dontsave")
    elif name in PROCESSING:
        draft.drop(section, name, "inference", f"{fork} {PROCESSING[name]}")
    else:
        others = {other: KEYS[other].get(kind, ()) for other in Dialect}
        remedy = f"{REMEDIES.get(name, 'remove the key and retrain')}, or {_other_target(name, others)}"
        raise draft.error(section, name, f"{fork} has no [{kind}] {name}, which changes the result; {remedy}")
