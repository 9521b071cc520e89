"""What `train` chooses when the user does not: the model for a dataset, and the recipe for a cfg."""

import hashlib
from pathlib import Path

from darknetpy.data.datasets.dataset import Dataset
from darknetpy.data.datasets.discover import is_classification
from darknetpy.errors import DarknetError
from darknetpy.formats.cfg import Cfg
from darknetpy.network.model import Model
from darknetpy.network.model_files import BUNDLED, is_model

# The bundled cfgs that the fast recipe improves. They are recognised by their keys, not by their paths, because people
# edit cfg/ in place, and an edited cfg is their own.
FAST_BY_DEFAULT = {
    "resnet18-classifier": "aef4fd5c9ed72f61",
    "resnet18-detector": "5c85f996a6a379e1",
    "yolov2-tiny": "b14c21443ec45bc6",
    "yolov3-tiny": "8ba2c5aeda9c6fac",
    "yolov4-tiny": "4cfdc762be2665fc",
}


def default_cfg(data: Path) -> Path:
    if is_model(data):
        raise DarknetError("this is a model, not a dataset; give the dataset after it", data)
    return BUNDLED / ("resnet18-classifier.cfg" if is_classification(data) else "resnet18-detector.cfg")


def default_recipe(cfg: Cfg) -> str:
    return "fast" if fingerprint(cfg) in FAST_BY_DEFAULT.values() else "cfg"


def fingerprint(cfg: Cfg) -> str:
    """Hash the cfg's sections and keys, without its comments, spaces and line ends."""
    keys = [(section.name, [(line.key, line.value) for line in section.entries()]) for section in cfg.sections]
    return hashlib.sha256(repr(keys).encode()).hexdigest()[:16]


def check_has_classes(dataset: Dataset) -> None:
    """Unlabelled images would pass for a classifier's dataset with one class, which scores 100% and is of no use."""
    if dataset.is_classification and len(dataset.names) < 2:
        remedy = "label the objects to train a detector, or sort the images into one folder per class"
        raise DarknetError(f"these images have neither boxes nor two classes; {remedy}", dataset.source)


def describe_choice(model: Model) -> str:
    options, kind = model.options, "detector" if model.is_detector else "classifier"
    crops = f", trained on {options.train_crop}-pixel crops" if options.train_crop else ""
    classes = f"{model.classes} class{'' if model.classes == 1 else 'es'}"
    return f"Chose the ResNet-18 {kind}: {classes}, {options.width}x{options.height} input{crops}"
