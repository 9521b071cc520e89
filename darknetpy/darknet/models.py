"""Opening a net and its dataset from Darknet's three files, and finding boxes as Darknet reports them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from darknetpy.data.datasets.dataset import Dataset
from darknetpy.data.datasets.descriptions import locate_in_data_file
from darknetpy.data.datasets.sample import Sample
from darknetpy.data.images import ImageSize, ImageSource
from darknetpy.diagnostics import collecting
from darknetpy.errors import DarknetError, Location, warn
from darknetpy.formats.addresses import may_be_address
from darknetpy.formats.cfg import read_cfg
from darknetpy.formats.datafile import DataFile, read_data_file
from darknetpy.formats.names import read_names
from darknetpy.inference.load import Net, class_names_for
from darknetpy.inference.predict import apply_nms, class_name, find_candidates
from darknetpy.layers.heads.base import Candidates
from darknetpy.layers.heads.region import TREE_THRESH
from darknetpy.layers.net import DEFAULT_NMS
from darknetpy.network.model import Model, build_model
from darknetpy.network.model_files import find_cfg, with_run_settings
from darknetpy.network.network import Network
from darknetpy.zoo.pretrained import weights_file

COCO_DATA = Path("cfg/coco.data")
HIDDEN_PREFIX = "dont_show"  # Darknet reports no class whose name starts with this.


class DarknetNet(Net):
    """As in hank-ai's Darknet, the net holds the settings that its boxes are reported with."""

    nms: float = DEFAULT_NMS
    skipped: frozenset[int] = frozenset()  # class numbers


def open_net(
    cfg_path: Path, weights: Path, names: Sequence[str] | None, device: str = "cpu", letter_box: bool = False
) -> DarknetNet:
    cfg = with_run_settings(read_cfg(find_cfg(cfg_path)), weights)
    if letter_box:
        cfg.sections[0].set("letter_box", "1")
    model = build_model(cfg)
    return DarknetNet(model, weights_file(model, weights), names=class_names_for(model, names), device=device)


def check_kind(model: Model, is_detector: bool) -> None:
    if model.is_detector != is_detector:
        kind = "detector" if model.is_detector else "classifier"
        raise DarknetError(f"this net is a {kind}; use the command `{kind}`", model.cfg.path)


def check_hier(model: Model, hier_thresh: float) -> None:
    if hier_thresh != TREE_THRESH and any(getattr(head, "hierarchy", None) for head in model.detector_heads.values()):
        warn(
            f"the threshold within a class tree is always {TREE_THRESH}, so {hier_thresh:g} is ignored", model.cfg.path
        )


def names_in(path: Path, data: DataFile | None = None) -> tuple[str, ...]:
    data = data or read_data_file(path)
    if not (key := next((key for key in ("names", "labels") if key in data.paths), None)):
        raise DarknetError("this file does not name the classes; add a line `names = FILE`", path)
    return read_names(locate_in_data_file(path, data, key))


def coco_data_names(model: Model) -> tuple[str, ...]:
    """Return the class names that Darknet's `detect` would use, if they are there and fit the model."""
    names: tuple[str, ...] = ()
    with collecting():  # The user did not name this file, so do not report its problems.
        names = names_in(COCO_DATA)
    return names if len(names) == model.classes else ()


class Settings:
    """The keys of a .data file that say where to write and what to print. Its dataset has already been opened."""

    def __init__(self, path: Path) -> None:
        self._path, self._entries = path, {}
        with collecting():  # Opening the dataset has reported the file's problems.
            self._entries = read_data_file(path).settings

    def text(self, key: str, default: str = "") -> str:
        text = self._entries[key].text.strip("\"'") if key in self._entries else default
        if may_be_address(text):
            raise DarknetError(f"{key} cannot be an address; results are written to this machine", self.where(key))
        return text

    def count(self, key: str, default: int) -> int:
        text = self.text(key, str(default))
        if not (text.isdecimal() and len(text) < 10 and int(text)):
            raise DarknetError(f"{key} must be a whole number above 0", self.where(key))
        return int(text)

    def where(self, key: str) -> Location:
        return Location(self._path, self._entries[key].line)


def validation_samples(dataset: Dataset) -> Sequence[Sample]:
    """Return the `valid` list as it is written or, as Darknet does without one, the `train` list."""
    if not (has_list := "valid" in {*dataset.splits, *dataset.missing}):
        warn("there is no `valid` list, so the training images are scored; new ones will score lower", dataset.source)
    return dataset.split("valid" if has_list else "train")


def shown_objects(net: Network, image: ImageSource, thresh: float) -> tuple[Candidates, ImageSize]:
    """Return an image's detections, best first. As in Darknet, the boxes are not clipped to the image."""
    ((found, size),) = find_candidates(net, [image], thresh)
    nms, skipped = (net.nms, net.skipped) if isinstance(net, DarknetNet) else (DEFAULT_NMS, frozenset())
    found = apply_nms(net.model, found, nms)
    hidden = [i in skipped or class_name(net, i).startswith(HIDDEN_PREFIX) for i in found.class_id.tolist()]
    return found.take(~np.array(hidden, bool)), size
