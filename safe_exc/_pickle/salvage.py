"""Leave healthy values alone, and replace the smallest part of the others.

A value first gets a trial: we pickle it to nowhere. If that fails, `scan` finds the parts to blame,
and we rewrite the path down to each. ``{"rows": rows, "db": Client(socket)}`` becomes a new dict
with the same ``rows``, and with a step that builds a ``Client`` around a placeholder. The user's
own objects are never changed.
"""

import functools
import threading
from collections.abc import Callable, Iterable, Mapping, MappingView, Sequence
from types import TracebackType
from typing import Any

from .._model.classes import is_exception_class
from .._model.layout import MADE_FOR
from .._model.native import CONTAINERS
from .._model.placeholder import Placeholder
from .._util.attempt import Caught, attempt, or_else
from .._util.cpython import lock_of_condition, new_lock
from .._util.text import bounded_repr, name_of
from . import fallback
from . import format as fmt
from .picklers import PicklerTraits
from .scan import LOST, REWRITTEN, WHOLE, Part, Scan
from .steps import Call, Later, Reduction, Style, reduce_class

# A trial in C clears a whole healthy value at once, but one that fails has told us nothing. After
# this many, only the scan goes on, so the work stays linear however the values share their parts.
MAX_FAILED_TRIALS = 2
MAX_DEPTH = 100
MAX_FAILED_DEEP_TRIALS = 8
# The real dump starts deeper in the pickler's stack than a trial does.
HEADROOM = 24
MAX_VIEW_ITEMS = 100_000
_NEW_LOCK = {
    type(threading.Lock()): new_lock,
    type(threading.RLock()): type(threading.RLock()),
}


class _NeedsRewriteError(Exception):
    """Ends the trial of a value that is healthy, but holds something which needs a step."""


class Salvage(Scan):
    """Judges each object once, however many values lead to it.

    `stand_for` gives what the pickler must see for an exception or a traceback. With
    `refusal`, only builtin data passes, and that is the reason given for everything else.
    """

    takes_reprs = True

    def __init__(
        self,
        traits: PicklerTraits,
        style: Style,
        stand_for: Callable[[Any], object] | None = None,
        refusal: str | None = None,
    ) -> None:
        super().__init__(traits)
        self._style, self._stand_for, self._refusal = style, stand_for, refusal
        self._replacements: dict[int, object] = {}
        self._failed_trials = self._failed_deep_trials = 0
        # By id(): the objects that have passed a trial, and those met in the trial under way.
        self._cleared: dict[int, object] = {}
        self._met: dict[int, object] = {}
        self._ordinary_types: set[type] = set()
        # Each exception that is found inside a value is added to this list.
        self.exceptions_met: list[BaseException] = []

    def is_whole(self, obj: object) -> bool:
        """Whether `obj` has been judged, and travels as it is."""
        part = self.parts.get(id(obj))
        return id(obj) in self._cleared if part is None else part.status == WHOLE

    def carry(self, value: object) -> tuple[object, bool]:
        """Return what to pickle for `value`, and whether that loses anything."""
        if self._is_special(value):
            return self._meet(value), False
        if self.is_whole(value):
            return value, False
        failure = None
        may_try = self._failed_trials < MAX_FAILED_TRIALS and self._refusal is None
        if may_try and id(value) not in self.parts:
            failure = self._trial(value, 0)
            if failure is None:
                return value, False
            self._failed_trials += 1
        part = self.visit(value)
        if part.status == WHOLE and failure is not None:  # No single part is to blame.
            self._replace(part, self._placeholder(value, failure.reason))
            self.raise_status(part, LOST)
        rewritten = attempt(self._rewrite, value)
        if isinstance(rewritten, Caught):
            self._replacements[id(value)] = rewritten = self._placeholder(value, rewritten.reason)
        return rewritten, part.status == LOST

    def _is_special(self, obj: object) -> bool:
        return self._stand_for is not None and issubclass(type(obj), (BaseException, TracebackType))

    def _meet(self, obj: Any) -> object:
        assert self._stand_for is not None
        if type(obj) is not TracebackType:
            self.exceptions_met.append(obj)
        return self._stand_for(obj)

    def _trial(self, obj: object, depth: int) -> Caught | None:
        """Pickle `obj` to nowhere, and return the error if that fails.

        The real dump starts deeper in the stack, so a value that only just fits here would overflow
        there. We wrap it in tuples to make up the difference: each costs the pickler one level.
        """
        padded, self._met = obj, {id(obj): obj}
        for _ in range(HEADROOM + 3 * depth):
            padded = (padded,)
        failure = attempt(self.try_dump, padded)
        if failure is None:
            self._cleared.update(self._met)
        return failure

    def reduce_in_trial(self, obj: Any) -> Any:
        kind = type(obj)
        if kind in self._ordinary_types:  # A large value is mostly more of the same.
            self._met[id(obj)] = obj
            return NotImplemented
        if self._is_special(obj):
            if self._meet(obj) is not obj:
                raise _NeedsRewriteError
            return tuple, ()  # It gets a turn of its own, so trials never nest.
        if issubclass(kind, type):
            if MADE_FOR in vars(obj):
                raise _NeedsRewriteError
        elif self.traits.override is None and kind not in self.traits.table:
            self._ordinary_types.add(kind)
        self._met[id(obj)] = obj
        return super().reduce_in_trial(obj)

    def inspect(self, part: Part) -> Iterable[tuple[Any, Any]]:
        obj = part.obj
        if self._is_special(obj):
            stand = self._meet(obj)
            return () if stand is obj else self._replace(part, stand)
        if id(obj) in self._cleared or type(obj) is Placeholder:
            return ()
        if is_exception_class(obj):
            if self._trial(obj, part.depth) is None:
                return ()
            return self._replace(part, Call(reduce_class(obj, self._style)))
        if self._refusal is not None and type(obj) not in CONTAINERS:
            self.refuse(part, self._refusal)
            return ()
        # What is rewritten costs the pickler more levels, so below here it is all or nothing.
        if part.depth + part.objects >= MAX_DEPTH:
            may_try = self._failed_deep_trials < MAX_FAILED_DEEP_TRIALS
            if may_try and self._trial(obj, part.depth) is None:
                return ()
            self._failed_deep_trials += 1
            raise RecursionError("the value is nested too deeply")
        return super().inspect(part) if type(obj) in CONTAINERS else self._inspect_object(part)

    def _inspect_object(self, part: Part) -> Iterable[tuple[Any, Any]]:
        obj = part.obj
        if issubclass(type(obj), type):
            self.try_dump(obj)  # Half a class is of no use.
            return ()
        if type(obj) is threading.Condition:
            self.raise_status(part, LOST)
            return self.open_reduction(part, (threading.Condition, (lock_of_condition(obj),)))
        children = attempt(super().inspect, part)
        if not isinstance(children, Caught):
            return children
        self.raise_status(part, LOST)
        if type(obj) in _NEW_LOCK:
            return self._replace(part, Call((_NEW_LOCK[type(obj)], ())))
        if type(obj) is memoryview:
            return self._replace(part, obj.tobytes())
        items = or_else(None, _items_of_view, obj)
        if items is None:
            part.fault = children.reason
            return ()
        self._replacements[id(obj)] = _Items(items)
        return [(0, items)]

    def _placeholder(self, obj: object, reason: str) -> Placeholder:
        shown = bounded_repr(obj) if self.takes_reprs else None
        return Placeholder(name_of(type(obj)), shown, reason)

    def _replace(self, part: Part, replacement: object) -> tuple[()]:
        self._replacements[id(part.obj)] = replacement
        self.raise_status(part, REWRITTEN)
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
            result: object = self._placeholder(obj, part.fault or "it cannot be pickled")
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
        done[id(obj)] = result
        return result

    def _rewrite_object(self, part: Part) -> object:
        obj, done = part.obj, self._replacements
        assert part.reduction is not None
        (func, args), (state, items, pairs, setter) = part.reduction
        if part.status == LOST and hasattr(type(obj), "__del__"):
            return self._placeholder(obj, "it has a finaliser, and a part of it cannot be pickled")
        makers = (self.parts.get(id(maker)) for maker in (func, type(obj), setter))
        lost = next((maker for maker in makers if maker and maker.status == LOST), None)
        fault = lost and (lost.fault or "what rebuilds it cannot be pickled")
        if fault or self._is_broken_view(obj, state):
            view = or_else(None, _items_of_view, obj)
            if fault or view is not None:
                done[id(obj)] = self._placeholder(obj, fault or "it contains itself")
                return done[id(obj)] if view is None else self.carry(view)[0]
        name = name_of(type(obj))
        # Until its arguments are done there is no object for a cycle to point at.
        done[id(obj)] = Placeholder(name, None, "it is needed to construct itself")
        call = self._rewrite(func), tuple(map(self._rewrite, args))
        rest: list[Any] = []
        if part.status == LOST:  # Its own code may refuse a placeholder, so our loader runs that.
            row = fmt.CONSTRUCT, name, *call, f"<{name} that lost a part>"
            made: object = Call(self._style(row, fallback.GIVE_LAST_ITEM))
        else:
            made = Later(_plain_reduction, call, rest)
        done[id(obj)] = made
        rest += (
            self._rewrite(state),
            items and [self._rewrite(item) for item in items],
            pairs and [(self._rewrite(key), self._rewrite(item)) for key, item in pairs],
            setter,
        )
        if part.status != LOST:
            return made
        return Call(self._style((fmt.FINISH, name, tuple(rest), made), fallback.GIVE_LAST_ITEM))

    def _is_broken_view(self, obj: object, state: object) -> bool:
        """Whether `obj` may be a view that has lost the object which it reads through."""
        if type(state) is not dict or issubclass(type(obj), tuple(CONTAINERS)):
            return False
        parts = (self.parts.get(id(value)) for value in state.values())
        return any(part is not None and part.fault for part in parts)


def _plain_reduction(call: tuple[Any, Any], rest: list[Any]) -> Reduction:
    state, items, pairs, setter = rest
    # Pickle checks ``copyreg.__newobj__`` against the class of what it is saving. Hide that name.
    func = functools.partial(call[0])
    return func, call[1], state, iter(items or ()), iter(pairs or ()), setter


class _Items:
    """A view's items, which stand for the view."""

    def __init__(self, items: object) -> None:
        self.items = items


def _items_of_view(obj: Any) -> object:
    if not issubclass(type(obj), (Mapping, MappingView, Sequence)) or len(obj) > MAX_VIEW_ITEMS:
        return None
    if issubclass(type(obj), Mapping):
        return {key: obj[key] for key, _ in zip(obj, range(MAX_VIEW_ITEMS), strict=False)}
    return [item for item, _ in zip(obj, range(MAX_VIEW_ITEMS), strict=False)]
