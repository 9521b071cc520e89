"""Updates cfgs for old versions of Darknet. Some are recognized by their content; the others need --as-of."""

from collections.abc import Iterator
from datetime import date
from itertools import pairwise
from pathlib import Path

from darknetpy.converters.draft import Draft, Editor
from darknetpy.converters.report import Affects, Change, Report
from darknetpy.diagnostics import Warnings
from darknetpy.formats.cfg import LIMIT_MB, Cfg, Line, Section, check_outline, parse_sections
from darknetpy.formats.files import read_text
from darknetpy.layers.base import LAYERS
from darknetpy.layers.convolutional import Convolutional
from darknetpy.layers.heads.yolo import Yolo
from darknetpy.layers.heads.yolo_v1 import YoloV1
from darknetpy.layers.local import Local
from darknetpy.layers.options import Dialect, OptionsT, Source, parse_options
from darknetpy.layers.pooling import MaxPool
from darknetpy.network.model import build_model

NET_KEYS_OF_2014 = ("batch", "width", "height", "channels", "input", "learning_rate", "momentum", "decay")

# The day on which each of today's behaviours began in pjreddie's fork
PAD_AS_HALF_SIZE = date(2016, 9, 1)
ANCHORS_IN_CELLS = date(2016, 11, 11)
LETTERBOX = date(2017, 3, 26)
SOFTMAX_LOSS = date(2017, 12, 26)
PADDING_PER_SIDE = date(2016, 11, 18), date(2018, 8, 2)  # from, until; other formulas came just before and after
MAXPOOL_AS_TODAY = date(2018, 8, 4)
# The same for AlexeyAB's fork
OBJ_NORMALIZER = date(2020, 8, 30)


def read_modernized(path: Path, dialect: str | None, day: date | None, report: Report) -> Cfg:
    """Read a cfg, and rewrite it so that it means today what it meant on `day`."""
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
                old.set(section, "obj_normalizer", value, "training", "cls_normalizer weighted objectness then")
                section.remove("cls_normalizer")
    return old.cfg


def note_unclear_dialect(draft: Draft, stated: bool) -> None:
    """Note that the dialect may be wrong. Both forks once wrote the older header, so it is only a hint."""
    if draft.header and not (stated or draft.header.is_from_alexeyab):
        draft.note(
            "The cfg was read as alexeyab's, but the weights have an older header. If pjreddie's fork trained them, "
            "add --dialect pjreddie, and --as-of if that was before August 2018."
        )


class _OldCfg(Editor):
    def __init__(self, cfg: Cfg, report: Report) -> None:
        self.cfg, self.path, self.report = cfg, cfg.path, report

    def sections(self, *kinds: str) -> Iterator[Section]:
        return (section for section in self.cfg.sections if _kind(section) in kinds)

    def parsed(self, cls: type[OptionsT], section: Section) -> OptionsT:
        return parse_options(cls, Source(self.cfg.path, section, Warnings(self.cfg.path)), Dialect.PJREDDIE)

    def set(self, section: Section, key: str, value: object, affects: Affects, reason: str) -> None:
        section.set(key, str(value))
        self.record(section, key, f"{key}={value}: {reason}", affects)

    def add_net(self) -> None:
        """Add a [net] section to a cfg from 2014, whose first layer holds the input size and the solver's settings."""
        first = next(iter(self.cfg.sections), None)
        if not (first and first.name in LAYERS and (first.get("width") or first.get("input"))):
            return
        for section in self.cfg.sections:
            for key in filter(section.get, ("data", "weights", "biases")):
                raise self.error(section, key, "weights inside a cfg cannot be read; remove the key, and retrain")
        net = Section("net", first.line, "[net]", [Line("")])
        for key in NET_KEYS_OF_2014:
            if value := first.get(key):
                net.set("inputs" if key == "input" else key, value)
                first.remove(key)
        net.lines.sort(key=lambda line: line.key is None)
        self.cfg.sections.insert(0, net)
        self.record(net, None, "added, with the input's keys from the first layer", "nothing")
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
        for previous, section in pairwise(self.cfg.sections):
            is_linear = _kind(previous) == "convolutional" and (previous.get("activation") or "").lower() == "linear"
            if is_linear and section.name == "yolo" and self.parsed(Yolo, section).new_coords:
                self.set(previous, "activation", "logistic", "inference", "in late 2020, new_coords=1 implied it")

    def read_as_pjreddie(self, day: date) -> None:
        net = self.cfg.sections[0]
        if day < PAD_AS_HALF_SIZE:
            self._check_pads()
        for section in self.sections("region") if day < ANCHORS_IN_CELLS else ():
            raise self.error(section, None, "[region] then decoded boxes in other ways; use a later YOLOv2 model")
        if day < LETTERBOX:
            if any(self.sections("region")):
                self.set(net, "letter_box", 0, "inference", "detectors stretched images then")
            if not net.get("power"):
                self.set(net, "power", 1, "training", "the default then")
            if net.get("burn_in") and (net.get("policy") or "").lower() != "poly":
                self.set(net, "burn_in", 0, "training", "it then worked only with policy=poly")
        for section, following in pairwise(self.cfg.sections):
            if day < SOFTMAX_LOSS and (_kind(section), _kind(following)) == ("softmax", "cost"):
                self.set(section, "noloss", 1, "training", "only the [cost] then had a loss")
        if day < MAXPOOL_AS_TODAY:
            self._update_pools(day)

    def _check_pads(self) -> None:
        for section in self.sections("convolutional", "local"):
            layer = self.parsed(Local, section) if section.name == "local" else self.parsed(Convolutional, section)
            if layer.pad and (layer.size != 3 if section.name == "local" else layer.size % 2 == 0):
                message = f"pad=1 then gave size={layer.size} a shape that it cannot have now; use size=3, and retrain"
                raise self.error(section, "pad", message)

    def _update_pools(self, day: date) -> None:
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
                message = f"[maxpool] had a short-lived formula on {day}; give --as-of an earlier or later release date"
                raise self.error(section, None, message)

    def _total_padding(self, index: int, section: Section) -> None:
        """Convert padding per side to total padding. Windows started at -p, and a side became (side + 2p) // stride."""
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
        raise self.error(section, "padding", message)


def _kind(section: Section) -> str:
    kind = LAYERS.get(section.name)
    return kind.section_names[0] if kind else section.name
