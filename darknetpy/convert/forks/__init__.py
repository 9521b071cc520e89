"""Between the forks of Darknet. A result means the same net to that fork's C program and to darknetpy."""

from darknetpy.convert.draft import Draft
from darknetpy.convert.folding import restate_variances
from darknetpy.convert.forks import faults, imported, keys, layers, own, recipe, spelling
from darknetpy.convert.report import Change
from darknetpy.formats.weights import ALEXEYAB_VERSION, PJREDDIE_VERSION, Header
from darknetpy.layers.options import Dialect

FITS = {"LETTERBOX": "letterboxed", "STRETCH": "stretched", "CROP": "cropped"}


def to_fork(draft: Draft, fork: Dialect) -> None:
    source = draft.model
    crossing = (source.options.dialect is Dialect.PJREDDIE) != (fork is Dialect.PJREDDIE)
    imported.rewrite(draft, fork)
    own.rewrite(draft, fork)
    layers.rewrite(draft, fork, crossing)
    recipe.rewrite(draft, fork, crossing)
    keys.translate(draft, fork)
    spelling.respell(draft, fork)
    if fork is Dialect.PJREDDIE:
        draft.set(draft.net, "dialect", fork, "nothing", "darknetpy reads it, and pjreddie's program passes over it")
    else:
        draft.drop(draft.net, "dialect", "nothing", f"darknetpy reads a cfg without it as {fork} does")
    _rewrite_weights(draft, fork, crossing)
    draft.settle()

    old, new = (FITS[model.resize_mode.name] for model in (source, draft.model))
    if old != new and source.input_shape[1:] != (1, 1):
        text = f"pictures were {old} to the input's shape, and {fork} has them {new}; results differ for other shapes"
        draft.record(draft.net, "letter_box", text, "inference")
    faults.check(draft, fork)


def _rewrite_weights(draft: Draft, fork: Dialect, crossing: bool) -> None:
    header, changes = draft.header, draft.report.changes
    if crossing and (count := restate_variances(draft, draft.model.options.dialect, fork)):
        if header:
            text = f"the variances of {count} layers are restated, so that {fork}'s batch norm gives the same result"
            changes.append(Change(text, "nothing"))
            draft.note("pjreddie's batch norm is taken to be that of its CPU build; its GPU build has alexeyab's.")
        else:
            changes.append(Change("batch norm divides in another way; convert the weights too to undo it", "inference"))
    if crossing and any(part.layer.kind in ("batchnorm", "gru", "lstm") for part in draft.parts):
        changes.append(Change(f"[batchnorm], [gru] and [lstm] store their arrays in {fork}'s order", "nothing"))
        draft.weights_differ = True
    version = PJREDDIE_VERSION if fork is Dialect.PJREDDIE else ALEXEYAB_VERSION
    if header and header.version != version:
        old = "2015's, with transposed connected weights" if header.is_from_2015 else ".".join(map(str, header.version))
        changes.append(Change(f"the weights' header is {'.'.join(map(str, version))}, was {old}", "nothing"))
        draft.header = Header(version, header.seen)
