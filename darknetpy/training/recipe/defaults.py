"""The model that `train` chooses when the user does not."""

from pathlib import Path

from darknetpy.data.datasets.dataset import Dataset
from darknetpy.errors import DarknetError
from darknetpy.formats.cfg import read_cfg
from darknetpy.formats.run_files import CFG_FILE
from darknetpy.layers.base import LAYERS, Layer
from darknetpy.layers.heads.base import DetectorHead
from darknetpy.network.model import Model
from darknetpy.network.model_files import BUNDLED


def default_cfg(dataset: Dataset, run: Path | None = None) -> Path:
    """Return the bundled cfg for this dataset, unless the starting weights are from a `run` with other layers."""
    # Unlabelled images would pass for a classifier's dataset with one class, which scores 100% and is of no use.
    if dataset.is_classification and len(dataset.names) < 2:
        remedy = "label the objects to train a detector, or sort the images into one folder for each class"
        raise DarknetError(f"these images have neither boxes nor two classes; {remedy}", dataset.source)
    bundled = BUNDLED / ("resnet18-classifier.cfg" if dataset.is_classification else "resnet18-detector.cfg")
    kinds = _layer_kinds(run / CFG_FILE) if run else []
    is_detector = any(kind and issubclass(kind, DetectorHead) for kind in kinds)
    is_same_task = is_detector != dataset.is_classification
    return run / CFG_FILE if run and is_same_task and kinds != _layer_kinds(bundled) else bundled


def _layer_kinds(cfg: Path) -> list[type[Layer] | None]:
    return [LAYERS.get(section.name) for section in read_cfg(cfg).sections]


def describe_choice(model: Model) -> str:
    if model.cfg.path.parent != BUNDLED:
        return f"Chose {model.cfg.path}, because the weights were trained with it"
    options, kind = model.options, "detector" if model.is_detector else "classifier"
    crops = f", trained on {options.train_crop}-pixel crops" if options.train_crop else ""
    classes = f"{model.classes} class{'' if model.classes == 1 else 'es'}"
    return f"Chose the ResNet-18 {kind}: {classes}, {options.width}x{options.height} input{crops}"
