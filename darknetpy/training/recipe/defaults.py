"""The model that `train` chooses when the user does not."""

from pathlib import Path

from darknetpy.data.datasets.dataset import Dataset
from darknetpy.errors import DarknetError
from darknetpy.network.model import Model
from darknetpy.network.model_files import BUNDLED


def default_cfg(dataset: Dataset) -> Path:
    """Unlabelled images would pass for a classifier's dataset with one class, which scores 100% and is of no use."""
    if dataset.is_classification and len(dataset.names) < 2:
        remedy = "label the objects to train a detector, or sort the images into one folder for each class"
        raise DarknetError(f"these images have neither boxes nor two classes; {remedy}", dataset.source)
    return BUNDLED / ("resnet18-classifier.cfg" if dataset.is_classification else "resnet18-detector.cfg")


def describe_choice(model: Model) -> str:
    options, kind = model.options, "detector" if model.is_detector else "classifier"
    crops = f", trained on {options.train_crop}-pixel crops" if options.train_crop else ""
    classes = f"{model.classes} class{'' if model.classes == 1 else 'es'}"
    return f"Chose the ResNet-18 {kind}: {classes}, {options.width}x{options.height} input{crops}"
