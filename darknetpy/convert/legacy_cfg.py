"""Older dialects. A cfg that shows its age is updated on sight; one that does not needs the day it was written for."""

from collections.abc import Iterator
from datetime import date
from pathlib import Path

from darknetpy.convert.draft import Affects, Draft
from darknetpy.convert.report import Change, Report
from darknetpy.diagnostics import Warnings
from darknetpy.errors import DarknetError, Location
from darknetpy.formats.cfg import LIMIT_MB, Cfg, Line, Section, check_outline, parse_sections
from darknetpy.formats.files import read_text
from darknetpy.layers.base import LAYERS, Layer
from darknetpy.layers.convolutional import Convolutional
from darknetpy.layers.heads.yolo import Yolo
from darknetpy.layers.heads.yolo_v1 import YoloV1
from darknetpy.layers.local import Local
from darknetpy.layers.options import Dialect, OptionsT, Source, parse_options
from darknetpy.layers.pooling import MaxPool
from darknetpy.network.model import build_model

NET_KEYS_OF_2014 = ("batch", "width", "height", "channels", "input", "learning_rate", "momentum", "decay")

# The first day of each of today's meanings, in pjreddie's fork
PAD_AS_HALF_SIZE = date(2016, 9, 1)
ANCHORS_IN_CELLS = date(2016, 11, 11)
LETTERBOX = date(2017, 3, 26)
SOFTMAX_LOSS = date(2017, 12, 26)
PADDING_PER_SIDE = date(2016, 11, 18), date(2018, 8, 2)  # from, until; other formulas came just before and after
MAXPOOL_AS_TODAY = date(2018, 8, 4)
# And in AlexeyAB's
OBJ_NORMALIZER = date(2020, 8, 30)


def read_modernized(path: Path, dialect: str | None, day: date | None, report: Report) -> Cfg:
    """The cfg in words that mean today what it meant then."""
    old = _OldCfg(parse_sections(read_text(path, "cfg", LIMIT_MB), path), report)
    old.add_net()
    check_outline(old.cfg)
    old.rename_region()
    old.move_logistic()
    if day and dialect == Dialect.PJREDDIE:
        old.read_as_pjreddie(day)
    elif day and day < OBJ_NORMALIZER:
        for section in old.sections("yolo", "Gaussian_yolo"):
            if value := section.get("cls_normalizer"):
                old.set(section, "obj_normalizer", value, "training", "then, cls_normalizer weighed the objectness")
                section.remove("cls_normalizer")
    return old.cfg


def doubt_dialect(draft: Draft, stated: bool) -> None:
    """Both forks once wrote the older headers, so a header is only a hint."""
    if draft.header and not (stated or draft.header.is_from_alexeyab):
        draft.note(
            "The cfg was read as alexeyab's, but the weights have an older header. If pjreddie's fork trained them, "
            "add --dialect pjreddie, and --as-of if that was before August 2018."
        )


class _OldCfg:
    def __init__(self, cfg: Cfg, report: Report) -> None:
        self.cfg, self.report = cfg, report

    def sections(self, *kinds: str) -> Iterator[Section]:
        return (section for section in self.cfg.sections if _kind(section) in kinds)

    def parsed(self, cls: type[OptionsT], section: Section) -> OptionsT:
        return parse_options(cls, Source(self.cfg.path, section, Warnings(self.cfg.path)), Dialect.PJREDDIE)

    def set(self, section: Section, key: str, value: object, affects: Affects, reason: str) -> None:
        section.set(key, str(value))
        self.report.changes.append(Change(f"[{section.name}] {key}={value}: {reason}", affects, section.line_of(key)))

    def refusal(self, section: Section, key: str | None, message: str) -> DarknetError:
        return DarknetError(f"{message}", Location(self.cfg.path, section.line_of(key)))

    def add_net(self) -> None:
        """In 2014 the first layer held the input's size and the solver's settings."""
        first = next(iter(self.cfg.sections), None)
        if not (first and first.name in LAYERS and (first.get("width") or first.get("input"))):
            return
        for section in self.cfg.sections:
            for key in filter(section.get, ("data", "weights", "biases")):
                raise self.refusal(section, key, "weights inside a cfg cannot be read; remove the key, and retrain")
        net = Section("net", first.line, "[net]", [Line("")])
        for key in NET_KEYS_OF_2014:
            if value := first.get(key):
                net.set("inputs" if key == "input" else key, value)
                first.remove(key)
        net.lines.sort(key=lambda line: line.key is None)
        self.cfg.sections.insert(0, net)
        self.report.changes.append(
            Change("[net] added, with the input's keys from the first layer", "nothing", net.line)
        )
        self.report.notes.append("This cfg is from 2014. Its layers are read as today's, so check their shapes.")

    def rename_region(self) -> None:
        for section in self.sections("region"):
            if section.get("side") and not section.get("anchors"):
                section.name, section.header = "detection", "[detection]"
                if not section.get("coords"):
                    section.set("coords", "4")
                self.parsed(YoloV1, section)
                text = "[region] with side is now [detection]; its layout may have changed in 2015, so check the boxes"
                self.report.changes.append(Change(text, "inference", section.line))

    def move_logistic(self) -> None:
        for prediction_layer, section in zip(self.cfg.sections, self.cfg.sections[1:], strict=False):
            is_linear = (prediction_layer.get("activation") or "").lower() == "linear" and _kind(
                prediction_layer
            ) == "convolutional"
            if is_linear and section.name == "yolo" and self.parsed(Yolo, section).new_coords:
                self.set(
                    prediction_layer,
                    "activation",
                    "logistic",
                    "inference",
                    "new_coords=1 applied it itself in late 2020",
                )

    def read_as_pjreddie(self, day: date) -> None:
        net = self.cfg.sections[0]
        if day < PAD_AS_HALF_SIZE:
            self._check_pads()
        for section in self.sections("region") if day < ANCHORS_IN_CELLS else ():
            raise self.refusal(section, None, "[region] then decoded boxes in other ways; use a later YOLOv2 model")
        if day < LETTERBOX:
            if any(self.sections("region")):
                self.set(net, "letter_box", 0, "inference", "detectors then stretched pictures")
            if not net.get("power"):
                self.set(net, "power", 1, "training", "the default then")
            if net.get("burn_in") and (net.get("policy") or "").lower() != "poly":
                self.set(net, "burn_in", 0, "training", "it then worked only with policy=poly")
        for section, following in zip(self.cfg.sections, self.cfg.sections[1:], strict=False):
            if day < SOFTMAX_LOSS and (_kind(section), _kind(following)) == ("softmax", "cost"):
                self.set(section, "noloss", 1, "training", "only the [cost] then had a loss")
        if day < MAXPOOL_AS_TODAY:
            self._restate_pools(day)

    def _check_pads(self) -> None:
        for section in self.sections("convolutional", "local"):
            layer = self.parsed(Local, section) if section.name == "local" else self.parsed(Convolutional, section)
            if layer.pad and (layer.size != 3 if section.name == "local" else layer.size % 2 == 0):
                message = f"pad=1 then gave size={layer.size} a shape that it cannot have now; use size=3, and retrain"
                raise self.refusal(section, "pad", message)

    def _restate_pools(self, day: date) -> None:
        for index, section in enumerate(self.cfg.sections):
            if _kind(section) != "maxpool":
                continue
            if day < PAD_AS_HALF_SIZE:
                if section.get("padding"):
                    pool = self.parsed(MaxPool, section)
                    self.set(section, "padding", (pool.size or pool.stride) - 1, "inference", "it was not read then")
            elif PADDING_PER_SIDE[0] <= day < PADDING_PER_SIDE[1]:
                self._total_padding(index, section)
            else:
                message = f"[maxpool] had a passing formula on {day}; give --as-of the day of a release before or after"
                raise self.refusal(section, None, message)

    def _total_padding(self, index: int, section: Section) -> None:
        """Windows started at -p, and a side was (side + 2p) // stride."""
        pool = self.parsed(MaxPool, section)
        size = pool.size or pool.stride
        each = (size - 1) // 2 if pool.padding is None else pool.padding
        earlier = Cfg(self.cfg.path, [*self.cfg.sections[:index], Section("empty", section.line, "[empty]")])
        sides = build_model(earlier, Dialect.PJREDDIE, quiet=True).shapes[-1][1:]
        wanted = [(side + 2 * each) // pool.stride for side in sides]
        for total in (2 * each + 1, 2 * each):
            if wanted == [(side + total - size) // pool.stride + 1 for side in sides]:
                if total != (size - 1 if pool.padding is None else pool.padding):
                    self.set(section, "padding", total, "inference", "it then counted one side, and sizes rounded down")
                return
        message = f"this pool then gave {wanted[1]}x{wanted[0]}, which no padding gives now; change the input size"
        raise self.refusal(section, "padding", message)


def _kind(section: Section) -> str:
    kind: type[Layer] | None = LAYERS.get(section.name)
    return kind.section_names[0] if kind else section.name
