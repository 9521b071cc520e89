"""A labelled data set, whatever its layout on disk."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from darknetpy.data.boxes import label_boxes
from darknetpy.data.classes import label_classes
from darknetpy.data.coco import named_split
from darknetpy.data.idx import IdxFiles, find_idx_files, read_idx_splits
from darknetpy.data.layouts import Layout, find_layout
from darknetpy.data.sample import Sample
from darknetpy.data.scan import absolute
from darknetpy.data.splits import SPLITS, hold_out, split_name
from darknetpy.errors import DarknetError, log
from darknetpy.formats.faults import quote

__all__ = ["Dataset", "Sample", "open_dataset"]


@dataclass(frozen=True)
class Dataset:
    source: Path
    names: tuple[str, ...]
    is_classification: bool
    splits: Mapping[str, Sequence[Sample]]  # of "train", "valid" and "test"
    held_out: bool = False  # "valid" was taken from the training images
    missing: Mapping[str, str] = field(default_factory=dict)  # why a split that is named cannot be read
    scored_split: str = "valid"  # where none is named

    def split(self, name: str) -> Sequence[Sample]:
        """The samples of one split, or with "all" each image once."""
        key = split_name(name) or name.lower()
        if key in self.splits:
            return self.splits[key]
        if reasons := [reason for split, reason in self.missing.items() if key in (split, "all")]:
            raise DarknetError(reasons[0])
        if key == "all":
            return list({sample.image: sample for samples in self.splits.values() for sample in samples}.values())
        remedy = f"add a folder or a list named {key}, or `{key} =` in a .data file" if key in SPLITS else "name one"
        raise DarknetError(
            f"{self.source}: there is no split {quote(name)}; it has {', '.join(self.splits)} and all; {remedy}"
        )


def open_dataset(
    path: str | PathLike[str],
    *,
    names: Sequence[str] | None = None,
    classification: bool = False,
    scoring: bool = False,
) -> Dataset:
    """Read and check every label under a folder, a .data file, a data.yaml or a COCO file.

    `names` are a trained model's. Classes are then numbered as the model numbers them, and the result has these names.
    With `scoring`, a folder that is itself a set's validation or test split is kept whole.
    """
    if idx_files := find_idx_files(Path(path)):
        return _idx_dataset(Path(path), idx_files, None if names is None else tuple(names), classification)
    layout = find_layout(Path(path), classification)
    label = label_classes if classification else label_boxes
    class_names, samples = label(layout, None if names is None else tuple(names))
    splits = {split: [samples[i] for i in images if i in samples] for split, images in layout.splits.items()}
    if not samples:
        raise DarknetError(f"{layout.source}: no image has a class; put each in its class's folder")
    held_out = "valid" not in splits and "valid" not in layout.missing and bool(splits.get("train"))
    images = len(splits.get("train", ()))
    if held_out and scoring and (own := _unseen_split(layout)):
        return Dataset(layout.source, class_names, classification, {own: splits["train"]}, scored_split=own)
    if held_out:
        splits["train"], splits["valid"] = hold_out(splits["train"])
    if scoring and (shared := len(set(splits.get("train", ())) & set(splits.get("valid", ())))):
        log.warning(
            f"{layout.source}: {shared} of {len(splits['valid'])} validation images are also training images, "
            "so validation scores will be too high"
        )
    elif held_out:
        log.info(
            f"{layout.source}: there is no validation split, so {len(splits['valid'])} of "
            f"{images} images are held out as one"
        )
    scored = "test" if set(splits) == {"test"} and "valid" not in layout.missing else "valid"
    return Dataset(layout.source, class_names, classification, splits, held_out, layout.missing, scored)


def _idx_dataset(folder: Path, files: IdxFiles, names: tuple[str, ...] | None, classification: bool) -> Dataset:
    """By custom, such sets are trained on whole and validated on their test images."""
    if not classification:
        raise DarknetError(f"{folder}: IDX files hold no boxes; use a classifier's cfg, such as lenet5")
    class_names, splits = read_idx_splits(folder, files, names)
    held_out = set(splits) == {"train"}
    if held_out:
        splits["train"], splits["valid"] = hold_out(splits["train"])
        log.info(f"{folder}: there are no test files, so {len(splits['valid'])} images are held out for validation")
    elif "valid" not in splits:
        splits["valid"] = splits["test"]
        log.info(f"{folder}: the {len(splits['test'])} test images serve as the validation split")
    return Dataset(folder, class_names, True, splits, held_out)


def _unseen_split(layout: Layout) -> str | None:
    """The split of a COCO file such as val.json, or of a folder such as images/val with training images beside it."""
    if layout.coco and layout.names_file and (split := named_split([layout.names_file.stem])) in ("valid", "test"):
        return split
    folder = absolute(layout.source if layout.source.is_dir() else layout.source.parent)
    folder = folder.parent if folder.name == "images" else folder
    if (split := split_name(folder.name)) not in ("valid", "test"):
        return None
    has_train = any(split_name(other.name) == "train" and other.is_dir() for other in folder.parent.glob("*"))
    return split if has_train else None
