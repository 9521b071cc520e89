"""Reports nets that a fork's parser accepts, but that its program cannot run or runs wrongly on the CPU."""

from darknetpy.converters.draft import Draft, Part
from darknetpy.layers.options import Dialect

HANK_AI_STEP = 32
PJREDDIE_BUGS = {
    "batchnorm": "pjreddie's CPU build crashes on a [batchnorm] layer; --fold-batchnorm avoids it.",
    "deconvolutional": "pjreddie's program cannot load the weights of a [deconvolutional] layer.",
    "local": "pjreddie's CPU build needs a large convolution in the same net as a [local] layer, or it crashes.",
}


def check(draft: Draft, fork: Dialect) -> None:
    model, options = draft.model, draft.model.options
    sides = options.width, options.height
    if fork is Dialect.HANK_AI and model.layers[-1].kind in ("yolo", "region") and any(s % HANK_AI_STEP for s in sides):
        size = "x".join(str(side + -side % HANK_AI_STEP) for side in sides)
        key = "width" if options.width % HANK_AI_STEP else "height"
        raise draft.error(draft.net, key, f"hank-ai needs multiples of {HANK_AI_STEP} here; add --size {size}")
    for part in draft.parts:
        for key in ("tree", "map"):
            if " " in (part.section.get(key) or "") and fork is not Dialect.HANK_AI:
                raise draft.error(part.section, key, f"{fork} drops the spaces from a path; rename the {key} file")
        if bug := PJREDDIE_BUGS.get(part.layer.kind) if fork is Dialect.PJREDDIE else _newer_fork_bug(part, fork):
            draft.note(bug)
    if fork is not Dialect.PJREDDIE:
        if options.mosaic and options.letter_box:
            draft.note(f"{fork} runs this net, but does not train with both mosaic=1 and letter_box=1; remove either.")
        if all(shape[1:] == (1, 1) for shape in model.shapes):
            draft.note("alexeyab's program, and perhaps hank-ai's, divides by zero where no layer is larger than 1x1.")


def _newer_fork_bug(part: Part, fork: Dialect) -> str | None:
    kind, activation = part.layer.kind, getattr(part.layer, "activation", "")
    if kind == "reorg3d" and getattr(part.layer, "reverse", False):
        return f"{fork}'s program crashes on [reorg3d] with reverse=1."
    if fork is not Dialect.ALEXEYAB:
        return None
    if activation == "relu6" or (activation in ("swish", "mish") and kind not in ("convolutional", "shortcut")):
        return f"alexeyab's CPU build gives 0 for {activation} in [{kind}]; use its GPU build."
    if getattr(part.layer, "xnor", False):
        return "alexeyab's CPU build is not reliable with xnor=1; use its GPU build."
    return None
