"""Count a failure once, though both its worker and its caller have logged it."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from .printed import Copy, Printed

# How many workers' reports may wait for their callers.
MAX_HELD = 100

T = TypeVar("T")


def _kind(printed: Printed) -> object:
    """Return what two reports of one failure share: the class and the first line.

    Frames are not compared, since some logs omit them.
    """
    return printed.short_name(), printed.text[:1]


def once_each(failures: Iterable[tuple[int, T]]) -> Iterator[tuple[int, T]]:
    """Of the copies, the caller's is kept, since it has the most frames."""
    held: list[tuple[int, T]] = []
    # The kind of each, or None once no later copy can take its place.
    kinds: list[object] = []
    for line, found in failures:
        copy, kind = (found.copy, _kind(found)) if isinstance(found, Printed) else (Copy.FINAL, ())
        is_repeat, is_final = kind in kinds, copy is Copy.FINAL
        if is_repeat and copy is Copy.PASSED_ON:
            continue
        if is_repeat and is_final:
            index = kinds.index(kind)
            del held[index], kinds[index]
        elif is_final:  # The log has moved on.
            kinds = [None] * len(held)
        held.append((line, found))
        kinds.append(None if is_final else kind)
        while held and (kinds[0] is None or len(held) > MAX_HELD):
            del kinds[0]
            yield held.pop(0)
    yield from held
