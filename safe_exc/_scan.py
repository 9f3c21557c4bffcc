"""Go through a value as a pickler would, and find each part that it would refuse."""

from __future__ import annotations

import io
import itertools
import types

from ._attempt import Failure, attempt
from ._parts import ATOMS
from ._picklers import Discard
from ._reducing import split_reduction

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from ._parts import Recipe, State
    from ._picklers import Dialect

CONTAINERS = frozenset({list, tuple, dict, set, frozenset})
# A hostile reducer can offer items for ever.
MAX_ITEMS = 10_000_000

# How a part travels: as it is, as something equal, or with a loss. A holder is as bad as its worst.
WHOLE, REWRITTEN, LOST = range(3)


class Part:
    """One object inside a value."""

    __slots__ = ("depth", "fault", "holders", "obj", "opened", "reduction", "status")

    def __init__(self, obj: Any, depth: int) -> None:
        self.obj = obj  # Also keeps its id() from being reused.
        self.depth = depth
        self.status = WHOLE
        # Why this object itself is refused.
        self.fault: str | None = None
        # What pickle saves in its place, if it is not a builtin container.
        self.reduction: tuple[Recipe, State] | None = None
        self.opened = False
        # Who holds it, and under which key. The first is the way by which it was found.
        self.holders: list[tuple[Part, Any]] = []


class Scan:
    """Visits each object once, without recursion, in the pickler's own order."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.parts: dict[int, Part] = {}
        # Every part, each after those that it holds.
        self.finished: list[Part] = []
        self._trial: Any = None

    def visit(self, value: object) -> Part:
        root = self.parts.get(id(value))
        if root is not None:
            return root
        root = self.parts[id(value)] = Part(value, 0)
        path = [(root, self._enter(root))]
        while path:
            holder, children = path[-1]
            for key, child in children:
                if type(child) in ATOMS:
                    continue
                part = self.parts.get(id(child))
                if part is None:
                    part = self.parts[id(child)] = Part(child, len(path))
                    part.holders.append((holder, key))
                    path.append((part, self._enter(part)))
                    break
                part.holders.append((holder, key))
                self.mark(holder, part.status)
                self.revisit(part)
            else:
                self.finished.append(path.pop()[0])
        return root

    def _enter(self, part: Part) -> Iterator[tuple[Any, Any]]:
        children = attempt(self.inspect, part)
        if isinstance(children, Failure):
            self.refuse(part, children.reason)
            return iter(())
        return iter(children)

    def inspect(self, part: Part) -> Iterable[tuple[Any, Any]]:
        """The (key, object) pairs that pickling this part leads to. Raises if it is refused."""
        obj = part.obj
        if type(obj) in CONTAINERS:
            return self.open_container(part, obj)
        reduction = self._reduce(obj)
        if reduction is None:
            self.try_dump(obj)
            return ()
        return self.open_reduction(part, reduction)

    def open_container(self, part: Part, container: Any) -> Iterable[tuple[Any, Any]]:
        part.opened = True
        if type(container) is dict:
            return _entries(list(container.items()))
        return () if ATOMS.issuperset(map(type, container)) else enumerate(list(container))

    def open_reduction(self, part: Part, reduction: Any) -> Iterable[tuple[Any, Any]]:
        bounded = [
            itertools.islice(item, MAX_ITEMS) if position in (3, 4) and item is not None else item
            for position, item in enumerate(reduction)
        ]
        part.reduction = (func, args), (state, items, pairs, setter) = split_reduction(bounded)
        part.opened = True
        own = [(INTERNAL, child) for child in (func, *args, state, setter)]
        return [*own, *enumerate(items or ()), *_entries(pairs or ())]

    def _reduce(self, obj: Any) -> Any:
        """None for what the pickler saves by name, or in a way of its own."""
        kind: Any = type(obj)
        dialect = self.dialect
        if dialect.persistent_id is not None and dialect.persistent_id(obj) is not None:
            return None
        reduction = dialect.reduce(obj)
        if reduction is NotImplemented:
            if kind in getattr(dialect.python_class, "dispatch", ()) or self._is_handle(obj):
                return None
            if kind in dialect.table:
                reduction = dialect.table[kind](obj)
            elif issubclass(kind, (type, types.FunctionType)) or kind is bytearray:
                return None
            else:
                reduction = obj.__reduce_ex__(4)
        return None if isinstance(reduction, str) else reduction

    def _is_handle(self, obj: Any) -> bool:
        """A socket or pipe that this pickler hands over by duplicating its descriptor."""
        kind = type(obj)
        return (
            hasattr(kind, "fileno")
            and not issubclass(kind, io.IOBase)
            and kind in self.dialect.table
            and obj.fileno() >= 0
        )

    def try_dump(self, obj: object) -> None:
        """Raise what the pickler would. Its memo stays, so a shared value is tried once."""
        trial, self._trial = self._trial, None  # A failed dump leaves the memo untrue.
        if trial is None:
            trial = self.dialect.pickler(
                Discard(), self.reduce_in_trial, buffer_callback=_out_of_band
            )
        trial.dump(obj)
        self._trial = trial

    def reduce_in_trial(self, obj: object) -> Any:
        # Nobody would collect the duplicate that a trial made.
        return (tuple, ()) if self._is_handle(obj) else self.dialect.reduce(obj)

    def revisit(self, part: Part) -> None:
        """Called when a second way leads to `part`."""

    def refuse(self, part: Part, reason: str) -> None:
        part.fault = reason
        self.mark(part, LOST)

    @staticmethod
    def mark(part: Part, status: int) -> None:
        pending = [part]
        while pending:
            part = pending.pop()
            if part.status < status:
                part.status = status
                pending += [holder for holder, _ in part.holders]

    def close(self) -> None:
        """Break our own cycles, so that the values are freed at once."""
        self._trial = None
        for part in self.finished:
            part.holders.clear()


# Keys under which a part holds a piece of its reduction, or a key of its own.
INTERNAL, KEY = object(), object()


def _entries(pairs: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    return [entry for key, value in pairs for entry in ((KEY, key), (key, value))]


def _out_of_band(_buffer: object) -> bool:
    return False
