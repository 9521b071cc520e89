"""Fine-tuning: loading the starting weights, with their classes matched to the dataset's by name."""

from pathlib import Path

from darknetpy.data.datasets.class_names import Names, ids_by_name
from darknetpy.diagnostics import quote
from darknetpy.errors import DarknetError, log
from darknetpy.formats.names import read_names
from darknetpy.formats.weights import open_weights
from darknetpy.network.model import Model
from darknetpy.network.model_files import names_beside
from darknetpy.network.network import Network
from darknetpy.network.weights import match

NAMES_SHOWN = 10


def load_start(net: Network, weights: Path, names_file: Path | None = None) -> None:
    """Load a backbone or a whole net. The latter's names are in `names_file`, or else in a file beside it."""
    model, same_classes = net.model, None
    if is_whole_net(model, weights):
        count = match(model, open_weights(weights), partial=True).classes or model.classes
        if file := names_file or names_beside(count, weights):
            if len(theirs := read_names(file)) != count:
                message = f"{len(theirs)} names for the {count} classes of {weights}; give their own .names file"
                raise DarknetError(message, file)
            same_classes, note = _match_classes(net.names, theirs, file)
            if note:
                log.info(note)
                model.cfg.preamble.append(f"# {note}")
        elif count == model.classes > 1:
            log.info(f"No .names file lies beside {weights}, so its classes are matched by number")
    net.load_weights(weights, partial=True, same_classes=same_classes)


def is_whole_net(model: Model, weights: Path) -> bool:
    return len(match(model, open_weights(weights), partial=True).layers) == len(model.layers)


def _match_classes(ours: Names, theirs: Names, file: Path) -> tuple[dict[int, int] | None, str]:
    """Return the weights' id for each of our classes that they know, or None if nothing has to move, and a note."""
    pairs = {own: found for own, found in enumerate(ids_by_name(ours, theirs)) if found is not None}
    others = [own for own in range(len(ours)) if own not in pairs]
    if len(ours) == len(theirs) and all(own == found for own, found in pairs.items()):
        # The others may be the same classes under new names.
        renamed = _listed([f"{quote(ours[own])} from {quote(theirs[own])}" for own in others])
        note = f"{len(others)} of {len(ours)} classes are not in {quote(file.name)}"
        return None, f"{note}, and start from the class of their number: {renamed}" if others else ""
    note = f"{len(pairs)} of {len(ours)} classes are in {quote(file.name)} and start from their weights"
    kept, new = (_listed([quote(ours[own]) for own in part]) for part in (pairs, others))
    return pairs, note + f": {kept}" * bool(pairs) + f". These start anew: {new}" * bool(others)


def _listed(items: list[str]) -> str:
    return ", ".join(items[:NAMES_SHOWN]) + (", ..." if len(items) > NAMES_SHOWN else "")
