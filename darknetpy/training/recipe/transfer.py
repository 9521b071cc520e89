"""Fine-tuning: matching the dataset's classes by name to those of the pretrained weights."""

from pathlib import Path

from darknetpy.data.datasets.class_names import Names, ids_by_name
from darknetpy.diagnostics import quote
from darknetpy.errors import DarknetError
from darknetpy.formats.names import read_names
from darknetpy.formats.weights import open_weights
from darknetpy.network.model import Model
from darknetpy.network.model_files import names_beside
from darknetpy.network.weights import match
from darknetpy.training.recipe.anchors import anchored_heads

NAMES_SHOWN = 10


def match_classes(model: Model, names: Names, weights: Path, given: Path | None) -> tuple[dict[int, int] | None, str]:
    """Return a map from our class ids to those of the weights, and a note. None means that classes match by number.

    The weights' names come from `given`, or else from the only .names file beside them that has the right length.
    """
    contents = match(model, open_weights(weights), partial=True)
    count = contents.classes or model.classes
    if len(contents.layers) < len(model.layers) or (model.is_detector and not anchored_heads(model)):
        return None, ""
    file = given or names_beside(count, weights)
    if file is None:
        return None, ""
    if len(theirs := read_names(file)) != count:
        raise DarknetError(
            f"{len(theirs)} names for the {count} classes of {weights}; give their own .names file", file
        )
    pairs = {ours: found for ours, found in enumerate(ids_by_name(names, theirs)) if found is not None}
    if count == len(names) and all(ours == found for ours, found in pairs.items()):
        return None, ""  # the others may be the same classes under new names
    shown = ", ".join([quote(names[ours]) for ours in pairs][:NAMES_SHOWN])
    more = ", ..." if len(pairs) > NAMES_SHOWN else ""
    note = f"{len(pairs)} of {len(names)} classes are in {quote(file.name)} and start from their weights"
    return pairs, f"{note}: {shown}{more}" if pairs else note
