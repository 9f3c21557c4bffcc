"""Count a failure once, though both its worker and its caller have logged it."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from .printed import Copy, Printed

# How many workers' reports may wait for their callers.
MAX_HELD = 100

T = TypeVar("T")


def _kind(printed: Printed) -> object:
    """Some logs give a class's module and some do not, and a received frame's file has a suffix."""
    places = [(frame.line, frame.function) for frame in printed.frames[-1:]]
    return (printed.name or "").rpartition(".")[2], places, printed.text[:1]


def once_each(failures: Iterable[tuple[int, T]]) -> Iterator[tuple[int, T]]:
    """Of the copies, the caller's is kept, since it has the most frames."""
    held: list[tuple[int, T]] = []
    kinds: list[object] = []
    for line, found in failures:
        copy, kind = (found.copy, _kind(found)) if isinstance(found, Printed) else (None, None)
        if copy is Copy.PASSED_ON and kind in kinds:
            continue
        if copy is Copy.FINAL and kind in kinds:
            del held[kinds.index(kind)]
        held.append((line, found))
        kinds.append(kind)
        if copy in (None, Copy.FINAL):
            yield from held
            held, kinds = [], []
        elif len(held) > MAX_HELD:
            del kinds[0]
            yield held.pop(0)
    yield from held
