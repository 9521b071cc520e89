"""Each key that the target lacks is dropped or refused, and each default that it does not share is written out."""

from darknetpy.convert.draft import Draft
from darknetpy.convert.forks.spelling import decimal
from darknetpy.convert.forks.vocabulary import (
    ACTIVATIONS,
    AROUND_THE_NET,
    KEYS,
    SECTION_WAYS_OUT,
    TRAINING_ONLY,
    WAYS_OUT,
)
from darknetpy.formats.cfg import Section
from darknetpy.layers.options import Dialect, Key, Options, keys_of, refused_keys

ADAM_KEYS = ("B1", "B2", "eps")
POLICY_KEYS = {"step": "step scale", "steps": "steps scales", "sgdr": "steps scales", "exp": "gamma"}
POLICY_KEYS["sigmoid"] = "gamma step"
NEAREST_ACTIVATIONS = {"relu6": "relu"}


def check_sections(draft: Draft, fork: Dialect) -> None:
    for part in draft.parts:
        if (kind := part.layer.kind) not in KEYS[fork]:
            way_out = SECTION_WAYS_OUT.get(kind, "remove the layer and retrain")
            others = [other for other in Dialect if kind in KEYS[other]]
            raise draft.refusal(part.section, None, f"{fork} has no [{kind}]; {way_out}, or {_go_to(others)}")


def translate(draft: Draft, fork: Dialect) -> None:
    check_sections(draft, fork)
    if fork is Dialect.HANK_AI:
        _drop_idle_keys(draft)
    _translate(draft, fork, "net", draft.net, draft.model.options)
    for part in draft.parts:
        _translate(draft, fork, part.layer.kind, part.section, part.layer)
        if (name := getattr(part.layer, "activation", "linear")) not in ACTIVATIONS[fork]:
            others = [other for other in Dialect if name in ACTIVATIONS[other]]
            way_out = f"use {NEAREST_ACTIVATIONS.get(name, 'leaky')} and retrain, or {_go_to(others)}"
            raise draft.refusal(part.section, "activation", f"{fork} has no activation={name}; {way_out}")


def _go_to(forks: list[Dialect]) -> str:
    return f"convert --to {forks[0] if forks else 'onnx'}"


def _drop_idle_keys(draft: Draft) -> None:
    """hank-ai stops at a key that its settings give it no cause to read."""
    options = draft.model.options
    active = POLICY_KEYS.get(options.policy, "").split()
    active += ["seq_scales"] * ("scales" in active) + [*ADAM_KEYS] * options.adam
    for key in (*ADAM_KEYS, "step", "scale", "steps", "scales", "seq_scales", "gamma"):
        if key not in active:
            draft.drop(draft.net, key, "nothing", "this solver and policy do not use it")


def _translate(draft: Draft, fork: Dialect, kind: str, section: Section, options: Options) -> None:
    read, known = KEYS[fork][kind], keys_of(type(options))
    for name, key in known.items():
        value, default = getattr(options, key.field), _default(key, fork)
        if name in ("dialect", "letter_box") or (name in ADAM_KEYS and not draft.model.options.adam):
            continue
        if name in read:
            if not section.get(name) and value != default and key.option.pjreddie is not None:
                draft.set(section, name, decimal(value), "nothing", f"{fork}'s default is {decimal(default)}")
        elif section.get(name):
            _drop_or_refuse(draft, fork, kind, section, name, is_default=value == default)
        elif key.option.pjreddie is not None and value != default and name in TRAINING_ONLY:
            draft.record(section, None, f"{name} was {decimal(value)}, and is {decimal(default)} in {fork}", "training")
    unimplemented = refused_keys(type(options), training=True)
    kept = {name.lower() for name in (*read, "dialect")}
    for name in dict.fromkeys(line.key or "" for line in section.entries()):
        if name not in kept:
            matters = name in unimplemented and section.get(name) != str(unimplemented[name])
            draft.drop(section, name, "training" if matters else "nothing", f"{fork} does not read it")


def _default(key: Key, fork: Dialect) -> object:
    return key.option.pjreddie if fork is Dialect.PJREDDIE and key.option.pjreddie is not None else key.option.default


def _drop_or_refuse(draft: Draft, fork: Dialect, kind: str, section: Section, name: str, is_default: bool) -> None:
    if is_default:
        draft.drop(section, name, "nothing", f"{fork} has no such key, and acts this way")
    elif name in TRAINING_ONLY:
        draft.drop(section, name, "training", f"{fork} has no such key")
        draft.weights_differ |= name in ("numload", "dontsave")
    elif name in AROUND_THE_NET:
        draft.drop(section, name, "inference", f"{fork} {AROUND_THE_NET[name]}")
    else:
        others = [other for other in Dialect if name in KEYS[other].get(kind, ())]
        way_out = f"{WAYS_OUT.get(name, 'remove the key and retrain')}, or {_go_to(others)}"
        raise draft.refusal(section, name, f"{fork} has no [{kind}] {name}, which changes the result; {way_out}")
