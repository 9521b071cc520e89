"""Turning mirroring off where a mirrored image could belong to another class, such as `left` and `right`."""

import re
import unicodedata
from collections.abc import Sequence

from darknetpy.diagnostics import quote
from darknetpy.training.recipe.editor import CfgEditor

_SIDED_WORD = re.compile(
    r"""
    (?!left(over|ist)|righteous) (left|right).*
    | (?!(cleft|.*[bfw]right|(up|copy|out|al)right)$) .*(left|right)
    | (counter|anti)?clockwise | c?cw | acw | .*arrow(?<!sparrow)(?<![bfhmny]arrow)s? | uturn
    | (north|south|east|west){1,2}(bound|wards?)? | (up|down)(wards?)?
    | links|rechts|gauche|droite?|izquierd[ao]|derech[ao]|sinistra|destra|esquerda|direita | .*[左右].*
    | (digit|letter|numeral)s? | (upper|lower)case
    | zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|hundred
    | (thir|four|fif|six|seven|eigh|nine)teen | (twen|thir|for|fif|six|seven|eigh|nine)ty
    | \d+
    """,
    re.VERBOSE,
)
# In these names the number is only an index or a WordNet id, not something that the image shows.
_NUMBERED = re.compile(r"(class|cls|label|category|object|obj)[\W_]*\d+|n\d{8}", re.IGNORECASE)
_WORD = re.compile(r"\d+|[^\W\d_]+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_CASE_WORDS = {"upper", "lower", "capital", "cap", "caps", "small"}


def adapt_flip(editor: CfgEditor, names: Sequence[str]) -> None:
    """Set flip=0 if a class is sided. Unnamed classes count too: their names are numbers, and may be digits."""
    if name := sided_name(names):
        editor.set("flip", 0, f"a mirrored {quote(name)} may be another class; override with --set net.flip=1")


def sided_name(names: Sequence[str]) -> str | None:
    """Return the first "sided" name: one that shows a direction, a digit or a letter."""
    return next((name for name in names if _is_sided(unicodedata.normalize("NFC", name))), None)


def _is_sided(name: str) -> bool:
    if len(name) == 1 or "<" in name or ">" in name or any("ARROW" in unicodedata.name(sign, "") for sign in name):
        return True
    if _NUMBERED.fullmatch(name):
        return False
    words = _WORD.findall(_CAMEL_HUMP.sub(" ", name).lower())
    # A letter counts at the end, as in sign_A. At the start it is mostly a part of a word, as in t-shirt.
    rest = [word for word in words if word not in _CASE_WORDS]
    has_letter = bool(rest) and (len(rest[-1]) == 1 or rest[0] in ("l", "r"))
    return has_letter or any(map(_SIDED_WORD.fullmatch, words))
