"""A labelled dataset, however it is arranged on disk."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path

from darknetpy.data.datasets import leftovers
from darknetpy.data.datasets.class_names import Names, are_numbers
from darknetpy.data.datasets.classification import label_classes
from darknetpy.data.datasets.detection import label_boxes
from darknetpy.data.datasets.label_files import expected_label_paths
from darknetpy.data.datasets.layouts import find_layout, start_search
from darknetpy.data.datasets.layouts.base import DRAWN, MASK, LabelSources, Layout, Search
from darknetpy.data.datasets.layouts.idx import find_idx_files, read_idx_splits
from darknetpy.data.datasets.sample import Sample, readable_samples
from darknetpy.data.datasets.splits import SPLITS, Splits, split_name
from darknetpy.data.images import is_image_name
from darknetpy.data.output_tag import is_our_output
from darknetpy.diagnostics import quote
from darknetpy.errors import DarknetError, log
from darknetpy.system import without_garbage_collection

_BACKGROUND_FOLDER = re.compile(r"background|negative|empty|^(bg|neg)s?$", re.I)


@dataclass(frozen=True)
class Dataset:
    source: Path
    names: tuple[str, ...]
    is_classification: bool
    splits: Mapping[str, Sequence[Sample]]  # of "train", "valid" and "test"
    missing: Mapping[str, DarknetError] = field(default_factory=dict)  # why a split that is named cannot be read
    is_idx: bool = False
    is_order_guessed: bool = False  # the classes have names, and no file says in which order
    unopened: frozenset[Path] = frozenset()  # the training images, if they were not asked for

    def split(self, name: str) -> Sequence[Sample]:
        """Return the samples of one split. The split "all" has each image once."""
        key = split_name(name) or name.lower()
        if key in self.splits:
            return self.splits[key]
        if reason := self.missing.get("train" if key == "all" else key):
            raise DarknetError(reason.message, reason.where)
        if key == "all":
            return list(dict.fromkeys(sample for samples in self.splits.values() for sample in samples))
        remedy = f"add a folder or a list named {key}, or `{key} =` in a .data file" if key in SPLITS else "name one"
        known = ", ".join(["train"] * bool(self.unopened) + list(self.splits))
        raise DarknetError(f"there is no split {quote(name)}; it has {known} and all; {remedy}", self.source)

    def readable(self) -> "Dataset":
        """Return the dataset without the images that cannot be decoded. Only a test split may lose them all."""
        kept = {name: [sample for sample in own if not sample.facts.error] for name, own in self.splits.items()}
        lost = [name for name, own in kept.items() if not own and name != "test"]
        readable_samples(self.split(lost[0] if lost else "all"))  # It reports them.
        return replace(self, splits={name: own for name, own in kept.items() if own})


@without_garbage_collection()
def open_dataset(
    path: str | PathLike[str],
    *,
    names: Sequence[str] | None = None,
    classification: bool | None = False,
    needs_training: bool = True,
    keeps_unlabelled: bool = False,
) -> Dataset:
    """Read and check every label and image of a dataset. It gets the splits that its files declare, and no others.

    `names` are a trained model's. Classes are then numbered as the model numbers them, and the result has these names.
    If `classification` is None, the dataset says which kind it is. Unless the caller `needs_training`, those images
    are not opened if there is a validation split. `keeps_unlabelled` takes them as background even if they are most.
    """
    search, model_names = start_search(Path(path), classification), None if names is None else tuple(names)
    if search.path.is_dir() and (idx_files := find_idx_files(search.listing[search.root].shown_files)):
        if classification is False:
            raise DarknetError("IDX files hold no boxes; use a classifier's cfg, such as lenet5", path)
        own, pixels = read_idx_splits(search.path, idx_files, model_names)
        log.info(f"{path}: read as IDX files")
        return Dataset(search.path, own, True, pixels, is_idx=True)
    layout = find_layout(search)
    log.info(f"{layout.source}: read with {layout.title}")
    # A classifier without names needs the training split's folders to number its classes.
    skips_training = not needs_training and "valid" in layout.splits and bool(layout.labels or model_names)
    splits = {split: images for split, images in layout.splits.items() if split != "train" or not skips_training}
    own, samples = _read_samples(search, layout, splits, model_names, keeps_unlabelled)
    _report_unused_images(search, layout)
    search.diagnostics.report()
    return Dataset(
        layout.source,
        own,
        layout.labels is None,
        {split: kept for split, images in splits.items() if (kept := [samples[i] for i in images if i in samples])},
        {
            split: why
            for each in layout.descriptions
            for split, why in each.missing.items()
            if split not in layout.splits
        },
        is_order_guessed=not (model_names or layout.names or are_numbers(own)),
        unopened=frozenset(layout.splits.get("train", ()) if skips_training else ()),
    )


def _read_samples(
    search: Search, layout: Layout, splits: Splits, model_names: Names | None, keeps_unlabelled: bool
) -> tuple[Names, dict[Path, Sample]]:
    images = list(dict.fromkeys(image for own in splits.values() for image in own))
    search.facts.probe(images)
    unused = list(leftovers.examine(layout.leftovers, [image for own in layout.splits.values() for image in own]))
    leftovers.report(unused, len(layout.splits) > 1, search.diagnostics)
    if layout.labels is None:
        listed = set[Path]().union(*(each.listed for each in layout.descriptions))
        if len(drawn := set(search.our_output(images)) - listed) < len(images):
            splits = {split: kept for split, own in splits.items() if (kept := search.leave_out(own, drawn, DRAWN))}
        return label_classes(search, layout, splits, model_names)
    own, samples = label_boxes(search, layout, layout.labels, images, model_names)
    with_unread_boxes = set[Path]().union(*(each.images for each in unused if each.has_boxes))
    unlabelled = [image for image in images if image not in layout.labels]
    is_unfinished = not keeps_unlabelled and _is_mostly_unlabelled(layout.splits, layout.labels)
    for image in unlabelled:
        facts = search.facts[image]
        if facts.is_drawn or facts.is_crop:
            search.diagnostics.warn("this image was drawn by darknetpy and has no label file, so it is left out", image)
        elif image in with_unread_boxes:
            search.diagnostics.warn("this image is left out, because its boxes are in a file that is not read", image)
        elif is_unfinished and not _is_in_background_folder(image, search.root):
            message = "most images have no label file, so those are left out; give an empty one to a background image"
            search.diagnostics.warn(message, image)
        else:
            message = "an image without a label file is taken as background"
            search.diagnostics.warn(message, image, f"tried {expected_label_paths(image)}")
            samples[image] = Sample(image, facts=facts)
    return own, samples


def _is_mostly_unlabelled(splits: Splits, labels: LabelSources) -> bool:
    """Such images are waiting for their labels. A test split does not count, since many are published without any."""
    images = {image for split in (splits.keys() - {"test"} or splits) for image in splits[split]}
    return 2 * sum(image in labels for image in images) < len(images)


def _is_in_background_folder(image: Path, root: Path) -> bool:
    return any(map(_BACKGROUND_FOLDER.search, image.parts[len(root.parts) : -1]))


def _report_unused_images(search: Search, layout: Layout) -> None:
    """Around a file that the user named, images may be another dataset's."""
    used = search.explained.union(*layout.splits.values())
    files = search.files if search.path.is_dir() or layout.source.is_dir() else ()
    unused = [file for file in files if file not in used and is_image_name(file.name)]
    if unused:
        unused = search.leave_out(unused, search.masks_among(search.images, may_be_classes=False), MASK)
        unused = search.leave_out(unused, set(filter(is_our_output, unused)), DRAWN)
    for image in unused:
        search.diagnostics.warn("this image is in no split and is left out; add it to a split's list or folder", image)
