"""Leave healthy values alone, and replace the smallest part of the others."""

from __future__ import annotations

import _thread
import sys
from collections.abc import Mapping, MappingView, Sequence
from types import TracebackType

from ._attempt import Failure, attempt, name_of, or_else, repr_of
from ._classes import is_exception_class
from ._format import CLASS, CONSTRUCT, FINISH, Call, step
from ._layout import MADE_FOR, layout_of
from ._parts import ATOMS
from ._placeholder import Placeholder
from ._scan import CONTAINERS, LOST, REWRITTEN, WHOLE, Part, Scan

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from ._picklers import Dialect

# Near the top, a trial in C clears a whole healthy value at once. Below, trials would be quadratic.
TRIAL_DEPTH = 4
SMALL = 32
MAX_DEPTH = 100
# The real dump starts deeper in the pickler's stack than a trial does.
HEADROOM = 16
MAX_VIEW_ITEMS = 100_000
_LOCKS = (_thread.LockType, _thread.RLock)


class _NeedsRewriteError(Exception):
    pass


class Salvage(Scan):
    """`stand_for` gives what the pickler must see for an exception or a traceback."""

    def __init__(self, dialect: Dialect, stand_for: Callable[[Any], object] | None) -> None:
        super().__init__(dialect)
        self._stand_for = stand_for
        self._replacements: dict[int, object] = {}
        # Counts the objects met that are not builtin data, and so might fail to load.
        self.objects_met = 0

    def carry(self, value: object) -> tuple[object, bool]:
        """What to pickle for `value`, and whether that loses anything."""
        if type(value) in ATOMS:
            return value, False
        if self._is_special(value):
            return self._stand_for(value), False  # type: ignore[misc]
        part = self.visit(value)
        if part.status == WHOLE:
            return value, False
        self.objects_met += 1
        rewritten = attempt(self._rewrite, value)
        if isinstance(rewritten, Failure):
            self._replacements[id(value)] = rewritten = _placeholder(value, rewritten.reason)
        return rewritten, part.status == LOST

    def _is_special(self, obj: object) -> bool:
        return self._stand_for is not None and issubclass(type(obj), (BaseException, TracebackType))

    def reduce_in_trial(self, obj: object) -> Any:
        if self._is_special(obj):
            if self._stand_for(obj) is not obj:  # type: ignore[misc]
                raise _NeedsRewriteError
            return tuple, ()  # It gets a turn of its own, so trials never nest.
        if _is_made_class(obj):
            raise _NeedsRewriteError
        self.objects_met += 1
        return super().reduce_in_trial(obj)

    def revisit(self, part: Part) -> None:
        if self._is_special(part.obj):
            self._stand_for(part.obj)  # type: ignore[misc]

    def inspect(self, part: Part) -> Iterable[tuple[Any, Any]]:
        obj = part.obj
        if self._is_special(obj):
            stand = self._stand_for(obj)  # type: ignore[misc]
            return () if stand is obj else self._replace(part, stand)
        small = type(obj) in CONTAINERS and len(obj) <= SMALL and part.depth < TRIAL_DEPTH
        is_class = is_exception_class(obj)
        if is_class or part.depth >= MAX_DEPTH or (part.depth <= TRIAL_DEPTH and not small):
            if self._passes_trial(part):
                return ()
            if is_class:
                return self._replace(part, Call(step(CLASS, layout_of(obj).name)))
            if part.depth >= MAX_DEPTH:
                raise RecursionError("the value is nested too deeply")
        if type(obj) in CONTAINERS:
            return super().inspect(part)
        return self._inspect_object(part)

    def _passes_trial(self, part: Part) -> bool:
        padded = part.obj
        for _ in range(HEADROOM + 3 * part.depth):
            padded = (padded,)
        return not isinstance(attempt(self.try_dump, padded), Failure)

    def _inspect_object(self, part: Part) -> Iterable[tuple[Any, Any]]:
        obj = part.obj
        self.objects_met += 1
        if issubclass(type(obj), type):
            self.try_dump(obj)  # Half a class is of no use.
            return ()
        condition = getattr(sys.modules.get("threading"), "Condition", None)
        if type(obj) is condition:
            self.mark(part, LOST)
            return self.open_reduction(part, (condition, (obj._lock,)))
        children = attempt(super().inspect, part)
        if not isinstance(children, Failure):
            return children
        self.mark(part, LOST)
        if type(obj) in _LOCKS:
            new = _thread.allocate_lock if type(obj) is _thread.LockType else _thread.RLock
            return self._replace(part, Call((new, ())))
        if type(obj) is memoryview:
            return self._replace(part, obj.tobytes())
        items = or_else(None, _items_of_view, obj)
        if items is None:
            part.fault = children.reason
            return ()
        self._replacements[id(obj)] = _Items(items)
        return [(0, items)]

    def _replace(self, part: Part, replacement: object) -> tuple[()]:
        self._replacements[id(part.obj)] = replacement
        self.mark(part, REWRITTEN)
        return ()

    def _rewrite(self, obj: Any) -> Any:
        part = self.parts.get(id(obj))
        if part is None or part.status == WHOLE:
            return obj
        done = self._replacements
        if id(obj) in done:
            known = done[id(obj)]
            return self._rewrite(known.items) if type(known) is _Items else known
        if not part.opened:
            result: object = _placeholder(obj, part.fault or "it cannot be pickled")
        elif part.reduction is not None:
            result = self._rewrite_object(part)
        elif type(obj) is list:
            result = done[id(obj)] = items = []  # type: ignore[var-annotated]
            items += map(self._rewrite, obj)
        elif type(obj) is dict:
            result = done[id(obj)] = entries = {}  # type: ignore[var-annotated]
            entries.update((self._rewrite(k), self._rewrite(v)) for k, v in obj.items())
        else:
            # A cycle comes back through something mutable, and may have rewritten this already.
            result = done.setdefault(id(obj), type(obj)(map(self._rewrite, obj)))
            result = done[id(obj)]
        done[id(obj)] = result
        return result

    def _rewrite_object(self, part: Part) -> object:
        obj, done = part.obj, self._replacements
        assert part.reduction is not None
        (func, args), (state, items, pairs, setter) = part.reduction
        if part.status == LOST and hasattr(type(obj), "__del__"):
            return _placeholder(obj, "it has a finaliser, and a part of it cannot be pickled")
        makers = (self.parts.get(id(maker)) for maker in (func, type(obj), setter))
        lost = next((maker for maker in makers if maker and maker.status == LOST), None)
        fault = lost and (lost.fault or "what rebuilds it cannot be pickled")
        if fault or self._is_broken_view(obj, state):
            view = or_else(None, _items_of_view, obj)
            if fault or view is not None:
                done[id(obj)] = _placeholder(obj, fault or "it contains itself")
                return done[id(obj)] if view is None else self.carry(view)[0]
        name = name_of(type(obj))
        # Until its arguments are done there is no object for a cycle to point at.
        done[id(obj)] = Placeholder(name, None, "it is needed to construct itself")
        call = self._rewrite(func), tuple(map(self._rewrite, args))
        shell = done[id(obj)] = Call(step(CONSTRUCT, name, *call))
        rest = (
            self._rewrite(state),
            items and [self._rewrite(item) for item in items],
            pairs and [(self._rewrite(key), self._rewrite(item)) for key, item in pairs],
            setter,
        )
        return Call(step(FINISH, name, shell, rest))

    def _is_broken_view(self, obj: object, state: object) -> bool:
        """A view is of no use without whatever it reads through."""
        if type(state) is not dict or issubclass(type(obj), tuple(CONTAINERS)):
            return False
        parts = (self.parts.get(id(value)) for value in state.values())
        return any(part is not None and part.fault for part in parts)

    def close(self) -> None:
        super().close()
        self._stand_for = None


class _Items:
    """A view's items, which stand for the view."""

    def __init__(self, items: object) -> None:
        self.items = items


def _is_made_class(obj: object) -> bool:
    return issubclass(type(obj), type) and MADE_FOR in vars(obj)


def _items_of_view(obj: Any) -> object:
    if not issubclass(type(obj), (Mapping, MappingView, Sequence)) or len(obj) > MAX_VIEW_ITEMS:
        return None
    if issubclass(type(obj), Mapping):
        return {key: obj[key] for key, _ in zip(obj, range(MAX_VIEW_ITEMS), strict=False)}
    return [item for item, _ in zip(obj, range(MAX_VIEW_ITEMS), strict=False)]


def _placeholder(obj: object, reason: str) -> Placeholder:
    return Placeholder(name_of(type(obj)), repr_of(obj), reason)
