"""Converts the settings that are not layers: image resizing, the solver and the losses."""

from darknetpy.converters.draft import Draft, Part
from darknetpy.converters.forks.spelling import decimal
from darknetpy.converters.report import Affects, Change
from darknetpy.layers.heads.cost import EXACT_TYPES, Cost
from darknetpy.layers.heads.yolo_base import YoloBase
from darknetpy.layers.net import ResizeMode
from darknetpy.layers.options import Dialect


def rewrite(draft: Draft, fork: Dialect, crossing: bool) -> None:
    _resize_mode(draft, fork, crossing)
    _policy(draft, fork)
    _move_clip(draft, fork)
    for part in draft.parts:
        section, layer = part.section, part.layer
        if len(set(layer.lr_mult)) == 1 and layer.lr_mult[0] != 1:
            draft.set(section, "learning_rate", decimal(layer.learning_rate * layer.lr_mult[0]), "nothing")
            draft.drop(section, "lr_mult", "nothing", "learning_rate replaces it")
        if crossing and layer.stopbackward > 1:
            affects: Affects = "training" if fork is Dialect.PJREDDIE else "nothing"
            draft.set(section, "stopbackward", 1, affects, "pjreddie's freezing is permanent")
        if isinstance(layer, Cost):
            _cost(draft, part, layer, fork)
        if isinstance(layer, YoloBase) and fork is Dialect.PJREDDIE and layer.distance_power is None:
            for key in ("nms_kind", "beta_nms"):
                draft.drop(section, key, "nothing", "NMS uses plain IoU either way")
    if crossing:
        detectors = "random, jitter and the heads' losses, " if draft.model.is_detector else ""
        text = f"the forks differ in {detectors}weight initialization and batch norm's momentum"
        draft.report.changes.append(Change(text, "training"))
    if draft.model.is_detector and fork is not draft.model.options.dialect:
        draft.report.changes.append(Change(f"{fork} looks for label files in other folders", "training"))
    draft.rebuild()


def _resize_mode(draft: Draft, fork: Dialect, crossing: bool) -> None:
    model, net = draft.model, draft.net
    if fork is Dialect.PJREDDIE:
        draft.drop(net, "letter_box", "nothing", "pjreddie has no such key")
    elif crossing and model.is_detector and model.resize_mode is ResizeMode.LETTERBOX:
        draft.set(net, "letter_box", 1, "inference", f"pjreddie letterboxes images, and {fork} would stretch them")
        draft.drop(net, "mosaic", "training", f"{fork} does not train with it and letter_box=1")
    elif crossing and model.options.letter_box:
        draft.drop(net, "letter_box", "nothing", "it had no effect on this net")


def _policy(draft: Draft, fork: Dialect) -> None:
    options, net = draft.model.options, draft.net
    if options.solver == "adam" and not options.adam:
        for key, value in (("adam", 1), ("B1", options.momentum), ("B2", options.momentum2), ("eps", options.delta)):
            draft.set(net, key, decimal(value), "training", "Darknet's Adam in place of Caffe's")
    if options.lr_policy:
        step = {"policy": "step", "step": options.stepsize or options.step, "scale": decimal(options.gamma)}
        same: dict[str, dict[str, object]] = {"exp": {"policy": "exp"}, "poly": {"policy": "poly"}, "step": step}
        if steps := options.stepvalue or options.steps:
            scales = ",".join([decimal(options.gamma)] * len(steps))
            same["multistep"] = {"policy": "steps", "steps": ",".join(map(str, steps)), "scales": scales}
        for key, setting in same.get(options.lr_policy, {"policy": "constant"}).items():
            draft.set(net, key, setting, "training", f"the nearest to Caffe's {options.lr_policy}")
    elif options.policy == "sgdr" and fork is Dialect.PJREDDIE:
        draft.set(net, "policy", "poly", "training", "pjreddie has no sgdr, and would keep the rate constant")
    elif options.policy == "steps" and not (options.steps and options.scales):
        draft.set(net, "policy", "constant", "training", "C Darknet stops at policy=steps without steps and scales")
    elif 0 < len(options.scales) < len(options.steps):
        steps = options.steps[: len(options.scales)]
        draft.set(net, "steps", ",".join(map(str, steps)), "training", "C Darknet would read past the end of scales")


def _move_clip(draft: Draft, fork: Dialect) -> None:
    if fork is not Dialect.PJREDDIE:
        if clip := draft.net.get("clip"):
            for part in draft.parts:
                if part.layer.kind == "convolutional":
                    draft.set(part.section, "clip", clip, "training", f"{fork} reads it in each layer")
    elif clip := next(filter(None, (part.section.get("clip") for part in draft.parts)), None):
        draft.set(draft.net, "clip", clip, "training", "pjreddie reads it only here")


def _cost(draft: Draft, part: Part, cost: Cost, fork: Dialect) -> None:
    if cost.type == "mse":
        draft.set(part.section, "type", "sse", "nothing")
        draft.set(part.section, "scale", decimal(2 * cost.scale / part.shape.size), "nothing", "to match mse")
    elif cost.type == "euclidean":
        draft.set(part.section, "type", "sse", "nothing", "it has the same gradient")
    elif cost.type in EXACT_TYPES or (cost.type == "l1" and fork is Dialect.ALEXEYAB):
        draft.set(part.section, "type", "sse", "training", f"{fork} has no such cost")
