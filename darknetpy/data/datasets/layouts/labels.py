"""Finding the label files and tables of a layout's images, and the files that name their classes."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from darknetpy.data.datasets.files import folders_of
from darknetpy.data.datasets.label_files import label_files_elsewhere, usual_label_files
from darknetpy.data.datasets.layouts.base import LabelSources, Search
from darknetpy.data.datasets.names_files import NamesFile, NamesFiles, choose_names_files
from darknetpy.data.datasets.paths import ImageIndex
from darknetpy.data.datasets.tables import Tables, read_tables, without_other_tasks
from darknetpy.data.images import is_image_name
from darknetpy.errors import DarknetError, warn


def find_labels(
    search: Search, images: list[Path], masks: set[Path], files: Sequence[Path], unlisted: Sequence[Path] = ()
) -> tuple[LabelSources, list[Path]]:
    """Return where the images' labels are, and the leftovers among `files`, which are not images.

    `masks` are only named like masks. `unlisted` images are not wanted, but keep their label files.
    """
    every = [*images, *unlisted]
    paired, is_described = usual_label_files(search.listing, every), any(each.splits for each in search.descriptions)
    owned = {file for image, own in paired.items() if image not in masks for file in own}
    for mask in [mask for mask in masks if mask in paired and owned.issuperset(paired[mask])]:
        del paired[mask]
    owned.update(file for image in masks for file in paired.get(image, ()))
    near = [file for folder in sorted(set(folders_of(list(owned)))) for file in search.listing[folder].shown_files]
    near = [file for file in near if file not in owned and not is_image_name(file.name)]
    rest = list(dict.fromkeys([*(file for file in files if file not in owned), *near]))
    index = image_index(search, images, [image for image in images if image not in paired], masks)
    elsewhere = label_files_elsewhere(rest, index, set(folders_of(every if rest else ())), search.diagnostics)
    owned = {file for own in elsewhere.values() for file in own}
    rest = without_other_tasks([file for file in rest if file not in owned])
    if elsewhere or unlisted:
        paired = {image: own for image in images if (own := paired.get(image, []) + elsewhere.get(image, []))}
    # Tables are slow to read, and a description's label files were probably converted from them.
    tables = [] if is_described and len(paired) == len(images) else rest
    found = read_tables(search.root, tables, index, search.diagnostics, are_needed=not (paired or is_described))
    if found.headers and not (paired or found.entries):
        search.diagnostics.report()
        raise DarknetError("this file lists no image that is here; export it again", next(iter(found.headers)))
    return LabelSources(paired, found), [file for file in rest if file not in found.headers]


def image_index(search: Search, images: list[Path], unpaired: list[Path], masks: set[Path]) -> ImageIndex:
    """Index the images so that a photo, and not its mask or our drawing of it, gets the labels with their name."""
    stems = Counter(image.name.rpartition(".")[0] for image in images if unpaired)
    namesakes = [image for image in unpaired if stems[image.name.rpartition(".")[0]] > 1]
    return ImageIndex(images, masks.union(search.our_output(search.outside_splits(namesakes))))


def find_names(search: Search, files: Sequence[Path], labels: LabelSources | None) -> NamesFiles:
    stated = [each.names for each in search.descriptions if each.names]
    tables = table_names(labels.tables) if labels else NamesFiles()
    if labels and tables and not (labels.files or stated):  # Without numbered labels, the tables' names win.
        return tables
    numbered = [
        file for own in (labels.files.values() if labels else ()) for file in own if file.name[-4:].lower() == ".txt"
    ]
    words = {each.words.path for each in search.descriptions if each.words}
    files = [file for file in files if file not in words]
    found = choose_names_files(
        search.listing, search.root, files, stated, set(folders_of(numbered)), search.diagnostics
    )
    for description in search.descriptions if found and not stated else ():
        if description.splits and description.classes not in (None, len(found[0].names)):
            warn(f"{description.path} has another count of classes, so these names are not used", found[0].path)
            return tables
    return found or tables


def table_names(tables: Tables) -> NamesFiles:
    used = {labels.file for labels in tables.entries.values()}
    named = {file: header.declared for file, header in tables.headers.items() if header.declared and file in used}
    names = tuple(dict.fromkeys(name for declared in named.values() for name in declared))
    return NamesFiles([NamesFile(next(iter(named)), names)] if named else [])
