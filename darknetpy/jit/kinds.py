"""The types of the values in kernels, and the annotations that declare them."""

from enum import Enum, auto
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import numpy as np

from darknetpy.jit.emit import BYTE, FLOAT, INT, LONG, SHORT

BFLOAT16 = np.dtype(np.uint16)  # NumPy has no such type, so its bits stand for it


class Kind(Enum):
    NOTHING = auto()
    BOOL = auto()
    LONG = auto()
    FLOAT = auto()
    VECTOR = auto()
    MASK = auto()
    FLOATS = auto()
    BFLOATS = auto()
    BYTES = auto()
    INTS = auto()
    LONGS = auto()
    VALUES = auto()  # FLOATS or BFLOATS: a kernel is compiled for the one that it is given
    FIXED = auto()  # an integer: a kernel is compiled for the value that it is given


Floats = Annotated[Any, Kind.FLOATS]
Bytes = Annotated[Any, Kind.BYTES]
Ints = Annotated[Any, Kind.INTS]
Longs = Annotated[Any, Kind.LONGS]
Values = Annotated[Any, Kind.VALUES]
Fixed = Annotated[int, Kind.FIXED]

ELEMENTS = {Kind.FLOATS: FLOAT, Kind.BFLOATS: SHORT, Kind.BYTES: BYTE, Kind.INTS: INT, Kind.LONGS: LONG}


def kind_of(pointer: Any) -> Kind:
    """Return what an array, or an address in a buffer, points to."""
    return Kind.BFLOATS if pointer.dtype == BFLOAT16 else Kind.FLOATS


def hints_of(annotated: Any) -> list[Any]:
    return [hint for name, hint in get_type_hints(annotated, include_extras=True).items() if name != "return"]


def is_tuple(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, tuple)


def kinds_in(hint: Any) -> list[Kind]:
    """Return the kind of each argument slot that a value of this type fills."""
    if get_origin(hint) is Annotated:
        return [get_args(hint)[1]]
    if is_tuple(hint):
        return [kind for field in hints_of(hint) for kind in kinds_in(field)]
    return [{int: Kind.LONG, bool: Kind.LONG, float: Kind.FLOAT}[hint]]
