"""Go through a value as a pickler would, and find each part that it would refuse.

A pickler says only that something failed, and stops. To name every such part, we follow its rules
ourselves: containers are opened, and any other object is replaced by what its reducer gives.
"""

import itertools
import types
from collections.abc import Iterable, Iterator
from typing import Any

from .._model.native import ATOMS, CONTAINERS
from .._model.record import Recipe, State
from .._model.reducers import split_reduction
from .._util.attempt import Caught, attempt
from .picklers import PicklerTraits

# A hostile reducer can offer items for ever.
MAX_ITEMS = 10_000_000

# How a part travels: as it is, as something equal, or with a loss. A holder is as bad as its worst.
WHOLE, REWRITTEN, LOST = range(3)


class Part:
    """One object inside a value."""

    __slots__ = ("depth", "fault", "holders", "obj", "objects", "opened", "reduction", "status")

    def __init__(self, obj: Any, depth: int) -> None:
        self.obj = obj  # Also keeps its id() from being reused.
        self.depth = depth
        # How many of the levels above it are objects, rather than builtin containers.
        self.objects = 0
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

    protocol = 4
    # What a trial writes to. None discards it.
    file: object = None

    def __init__(self, traits: PicklerTraits) -> None:
        self.traits = traits
        self.parts: dict[int, Part] = {}
        # Every part, each after those that it holds.
        self.finished: list[Part] = []
        self._trial_pickler: Any = None

    def visit(self, value: object) -> Part:
        root = self.parts.get(id(value))
        if root is None:
            root = self.add(value)
            self.explore(root)
        return root

    def add(self, value: object) -> Part:
        """Make the part of a value that has not been met, for `explore` to start from."""
        part = self.parts[id(value)] = Part(value, 0)
        return part

    def explore(self, root: Part) -> None:
        """Visit all that a new part holds."""
        path = [(root, self._enter(root))]
        while path:
            holder, children = path[-1]
            for key, child in children:
                if type(child) in ATOMS:
                    continue
                part = self.parts.get(id(child))
                if part is None:
                    part = self.parts[id(child)] = Part(child, len(path))
                    part.objects = holder.objects + (holder.reduction is not None)
                    part.holders.append((holder, key))
                    path.append((part, self._enter(part)))
                    break
                part.holders.append((holder, key))
                self.raise_status(holder, part.status)
            else:
                self.finished.append(path.pop()[0])

    def _enter(self, part: Part) -> Iterator[tuple[Any, Any]]:
        children = attempt(self.inspect, part)
        if isinstance(children, Caught):
            self.refuse(part, children.reason)
            return iter(())
        return iter(children)

    def inspect(self, part: Part) -> Iterable[tuple[Any, Any]]:
        """Return the (key, object) pairs that pickling this part leads to.

        Raises if it is refused.
        """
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
        """Return the reduction of `obj`, or None if the pickler saves it by name or by itself."""
        kind: Any = type(obj)
        traits = self.traits
        if traits.persistent_id is not None and traits.persistent_id(obj) is not None:
            return None
        reduction = traits.reduce(obj)
        if reduction is NotImplemented:
            if kind in getattr(traits.python_class, "dispatch", ()) or self.traits.hands_over(obj):
                return None
            if kind in traits.table:
                reduction = traits.table[kind](obj)
            elif issubclass(kind, (type, types.FunctionType)) or kind is bytearray:
                return None
            else:
                reduction = obj.__reduce_ex__(self.protocol)
        return None if isinstance(reduction, str) else reduction

    def try_dump(self, obj: object) -> None:
        """Raise what the pickler would. Its memo stays, so a shared value is tried once."""
        trial = self._trial_pickler or self.traits.trial_pickler(self.reduce_in_trial, self.file)
        self._trial_pickler = None  # If the dump fails, its memo lists objects that did not pass.
        trial.reducer_override = self.reduce_in_trial
        trial.dump(obj)
        trial.reducer_override = None  # A cycle would keep the values alive after the failure.
        self._trial_pickler = trial

    def reduce_in_trial(self, obj: object) -> Any:
        return self.traits.reduce_in_trial(obj)

    def refuse(self, part: Part, reason: str) -> None:
        part.fault = reason
        self.raise_status(part, LOST)

    @staticmethod
    def raise_status(part: Part, status: int) -> None:
        pending = [part]
        while pending:
            part = pending.pop()
            if part.status < status:
                part.status = status
                pending += [holder for holder, _ in part.holders]

    def close(self) -> None:
        """Break the cycles among the parts of a cyclic value, so that it is freed sooner."""
        for part in self.finished:
            part.holders.clear()


# Keys under which a part holds a piece of its reduction, or a key of its own.
INTERNAL, KEY = object(), object()


def _entries(pairs: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    return [entry for key, value in pairs for entry in ((KEY, key), (key, value))]
