"""Find which values make a failure large, in time that grows no faster than the failure."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from .._model.held import parts_of
from .._model.native import ATOMS
from .._model.record import Record
from .._util.attempt import or_else
from .gate import Gate, Outgoing

T = TypeVar("T")
# Gives a graph's encoding, and the size of that in bytes.
Encode = Callable[[Outgoing], tuple[T, int]]

# A placeholder takes about this many bytes, so replacing a smaller value gains nothing.
SMALL = 200
# How many times the failure's own size we encode, in order to measure its values one by one.
EFFORT = 4
# An estimate looks at this many parts of a value.
MAX_PARTS = 50


def rank_values(
    gate: Gate, values: Iterable[object], encode: Encode[Any], size: int
) -> dict[int, int]:
    """By id(), each large value's place, with the largest first. `size` is the whole failure's.

    A value is measured by encoding it alone. But if a thousand rows each point back at their batch,
    that would encode the batch a thousand times. So after some effort, the rest are only estimated.
    """

    def encoded_size(value: object) -> int:
        # Exceptions inside the value have records of their own, so here they are empty.
        alone = Outgoing(gate, lambda exc: Record(Exception, source=exc), lambda _: (None, None))
        alone.records[alone.add(Exception())].args = (value,)
        return or_else((None, size), encode, alone)[1]

    overhead, effort = encoded_size(()), EFFORT * size
    sizes: dict[int, int] = {}
    for key, value in {id(value): value for value in values}.items():
        if type(value) in ATOMS and sys.getsizeof(value) < SMALL // 2:
            continue
        if type(value) is bytes or (type(value) is str and value.isascii()):
            sizes[key] = len(value)  # With no copy, since we may be here for lack of memory.
        elif effort > 0:
            sizes[key] = encoded_size(value) - overhead
            effort -= max(sizes[key], 0)
        else:
            sizes[key] = _estimate(value, size)
    large = sorted((key for key in sizes if sizes[key] > SMALL), key=lambda key: -sizes[key])
    return {key: rank for rank, key in enumerate(large)}


def _estimate(value: object, most: int) -> int:
    parts = parts_of(value, MAX_PARTS)
    if len(parts) == MAX_PARTS:
        return most
    return sum(len(part) if type(part) in (str, bytes, bytearray) else 4 for part in parts)
