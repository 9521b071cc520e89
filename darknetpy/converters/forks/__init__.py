"""Converts between Darknet's forks. The result is the same net to the target's C program and to darknetpy."""

from darknetpy.converters.draft import Draft
from darknetpy.converters.folding import adjust_variances
from darknetpy.converters.forks import extensions, keys, known_bugs, layers, recipe, spelling
from darknetpy.converters.report import Change
from darknetpy.formats.weights import ALEXEYAB_VERSION, PJREDDIE_VERSION, Header
from darknetpy.layers.options import Dialect

RESIZE_WORDS = {"LETTERBOX": "letterboxed", "STRETCH": "stretched", "CROP": "cropped"}


def to_fork(draft: Draft, fork: Dialect) -> None:
    source = draft.model
    # pjreddie's fork differs most from the other two, so many rewrites apply only on the way to or from it.
    crossing = (source.options.dialect is Dialect.PJREDDIE) != (fork is Dialect.PJREDDIE)
    extensions.rewrite(draft, fork)
    layers.rewrite(draft, fork, crossing)
    recipe.rewrite(draft, fork, crossing)
    keys.translate(draft, fork)
    spelling.respell(draft, fork)
    if fork is Dialect.PJREDDIE:
        draft.set(draft.net, "dialect", fork, "nothing", "darknetpy reads it, and pjreddie's program ignores it")
    else:
        draft.drop(draft.net, "dialect", "nothing", f"darknetpy reads a cfg without it as {fork} does")
    _rewrite_weights(draft, fork, crossing)
    draft.rebuild()

    old, new = (RESIZE_WORDS[model.resize_mode.name] for model in (source, draft.model))
    if old != new and source.input_shape[1:] != (1, 1):
        text = f"images were {old}, and in {fork} they are {new}; results differ unless they have the input's shape"
        draft.record(draft.net, "letter_box", text, "inference")
    known_bugs.check(draft, fork)


def _rewrite_weights(draft: Draft, fork: Dialect, crossing: bool) -> None:
    header, changes = draft.header, draft.report.changes
    if crossing and (count := adjust_variances(draft, draft.model.options.dialect, fork)):
        if header:
            text = f"the variances of {count} layers are adjusted, so that {fork}'s batch norm gives the same result"
            changes.append(Change(text, "nothing"))
            draft.note("pjreddie's batch norm is assumed to be its CPU build's. Its GPU build uses alexeyab's.")
        else:
            changes.append(Change("batch norm's formula differs; convert the weights too, to compensate", "inference"))
    if crossing and any(part.layer.kind in ("batchnorm", "gru", "lstm") for part in draft.parts):
        changes.append(Change(f"[batchnorm], [gru] and [lstm] store their arrays in {fork}'s order", "nothing"))
        draft.weights_differ = True
    version = PJREDDIE_VERSION if fork is Dialect.PJREDDIE else ALEXEYAB_VERSION
    if header and header.version != version:
        old = "2015's, with transposed connected weights" if header.is_from_2015 else ".".join(map(str, header.version))
        changes.append(Change(f"the weights' header is {'.'.join(map(str, version))}, was {old}", "nothing"))
        draft.header = Header(version, header.seen)
