"""Folds batch norm into the weights, or rewrites its variances for another fork's formula."""

import numpy as np

from darknetpy.converters.draft import SHARING_KEYS, Draft, Part
from darknetpy.layers.options import Dialect
from darknetpy.layers.parts import BATCH_NORM_ARRAYS

INNER_EPSILON, OUTER_EPSILON = 1e-5, 1e-6
SCALES, MEAN, VARIANCE = BATCH_NORM_ARRAYS


def divisor(variance: np.ndarray, dialect: Dialect) -> np.ndarray:
    variance = variance.astype(np.float64)
    with np.errstate(invalid="ignore"):  # verification reports weights that are not finite
        return np.sqrt(variance) + OUTER_EPSILON if dialect is Dialect.PJREDDIE else np.sqrt(variance + INNER_EPSILON)


def _blocks(part: Part) -> list[str]:
    """Return the name prefix of each group of batch norm arrays. Recurrent layers have several groups."""
    return [name.removesuffix(VARIANCE) for name in part.arrays if name.endswith(VARIANCE)]


def adjust_variances(draft: Draft, source: Dialect, target: Dialect) -> int:
    """Rewrite the variances so that `target` divides by what `source` did. Return how many layers have batch norm."""
    for part in draft.parts:
        for block in _blocks(part):
            wanted = divisor(part.arrays[block + VARIANCE], source)
            exact = (wanted - OUTER_EPSILON) ** 2 if target is Dialect.PJREDDIE else wanted**2 - INNER_EPSILON
            part.arrays[block + VARIANCE] = variance = np.maximum(exact, 0).astype(np.float32)
            gain = np.where(exact < 0, divisor(variance, target) / wanted, 1)  # a variance cannot go below 0
            part.arrays[block + SCALES] = (part.arrays[block + SCALES] * gain).astype(np.float32)
    return sum(bool(_blocks(part)) for part in draft.parts)


def fold_batch_norm(draft: Draft) -> None:
    for part in draft.parts:
        for key in part.links.keys() & SHARING_KEYS:
            (owner,) = part.links[key]
            if (_has_norm(owner) or _has_norm(part)) and not (key == "share_index" and _has_norm(part)):
                draft.unshare(part, key)
    draft.rebuild()
    changes = len(draft.report.changes)
    for part in list(draft.parts):
        if _has_norm(part):
            for block in _blocks(part):
                _fold(draft, part, block, part.arrays, prior_bias=0)
            draft.drop(part.section, "batch_normalize", "training", "folded into the weights")
        elif part.layer.kind == "batchnorm":
            _fold_into_previous(draft, part)
    if len(draft.report.changes) == changes:
        draft.note("The net has no batch norm that can be folded.")
    else:
        draft.weights_differ = True
        draft.note("The folded net is for inference; to continue training, use the source model.")
    draft.rebuild()


def _has_norm(part: Part) -> bool:
    return getattr(part.layer, "batch_normalize", False)


def _fold_into_previous(draft: Draft, part: Part) -> None:
    previous = draft.before(part)
    if (
        previous
        and previous.layer.kind in ("convolutional", "connected", "deconvolutional")
        and getattr(previous.layer, "activation", None) == "linear"
        and getattr(previous.layer, "antialiasing", 0) == 0
        and getattr(previous.layer, "axis", 1) == 1
        and not (part.links or previous.links or draft.readers(previous))
    ):
        _fold(draft, previous, "", part.arrays, prior_bias=previous.arrays["biases"])
        draft.redirect(part, previous)
        draft.remove([part])
        draft.record(part.section, None, "removed: folded into the layer before it", "training")
    else:
        draft.note(f"The [batchnorm] on line {part.section.line} stays: it is not the only reader of a linear layer.")


def _fold(draft: Draft, part: Part, block: str, norm: dict[str, np.ndarray], prior_bias: np.ndarray | float) -> None:
    """Fold `norm` into a part's weights. `prior_bias` is the bias that was added before the batch norm."""
    gain = norm[block + SCALES] / divisor(norm[block + VARIANCE], draft.model.options.dialect)
    weights = part.arrays[block + "weights"]
    later_axes = weights.ndim - (2 if part.layer.kind == "deconvolutional" else 1)
    part.arrays[block + "weights"] = weights * gain.astype(np.float32).reshape(-1, *(1,) * later_axes)
    shifted = norm.get(block + "biases", 0) + gain * (prior_bias - norm[block + MEAN])
    part.arrays[block + "biases"] = shifted.astype(np.float32)
