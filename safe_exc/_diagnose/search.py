"""Find the parts that made a pickler fail, in a small multiple of the time that it took.

`Scan` is written in Python, and is many times slower than a pickler. So it only looks at the small
containers and objects that a value mostly starts with. The rest goes through a real pickler, a
slice at a time, and we look only into the slices that fail. Nothing is loaded.
"""

import itertools
import pickle
import time
from collections import deque
from collections.abc import Iterable, Iterator, Set
from types import TracebackType
from typing import Any

from .._model.native import ATOMS
from .._pickle.picklers import PicklerTraits
from .._pickle.scan import KEY, Part, Scan
from .._util.attempt import Caught, attempt
from .advice import TOO_DEEP

# A container with more entries than this waits until the smaller ones are done, and goes in slices.
WIDE, SLICE = 64, 1000
# We stop reading such a container after this many bad entries, since its rows are mostly alike.
MAX_BAD_ENTRIES = 10
# After this many parts, we look into one only if a pickler refuses it.
MAX_UNTRIED = 1000
# At every so many levels, we ask the pickler whether the rest is too deep for it.
DEEP = 50

# The search may take this many times as long as the failed attempt, and some spare seconds.
TIMES = 3
SPARE_FOR_THE_FIRST, SPARE_FOR_MORE = 2.0, 0.1
# A job can fail a million tasks alike. So once a search has run out of time, those of the next few
# seconds get only this share of the spare.
REST, SHARE = 5.0, 0.01


class _OutOfTime(BaseException):
    """No ``Exception``, which would count against the part that was being tried."""


class _Clock:
    """Ends a search that is overdue. A trial writes to it, since plain data calls no reducer."""

    _ran_out_at = -REST

    def __init__(self, attempt_took: float) -> None:
        now = time.monotonic()
        self._is_resting = now - _Clock._ran_out_at < REST
        self._due = now + TIMES * attempt_took
        self.allow(SPARE_FOR_THE_FIRST)

    def allow(self, spare: float) -> None:
        self._deadline = self._due + spare * (SHARE if self._is_resting else 1)

    def check(self, _data: object = None) -> None:
        if (now := time.monotonic()) > self._deadline:
            if not self._is_resting:
                _Clock._ran_out_at = now
            raise _OutOfTime

    write = check


class Search(Scan):
    """Objects of the classes in `spared` pass unread, since reducing one changes something."""

    protocol = 5  # So that an array lends its memory, and makes no copy.

    def __init__(self, traits: PicklerTraits, spared: Set[type], attempt_took: float) -> None:
        super().__init__(traits)
        self.roots: dict[Part, str] = {}
        self.refused: list[Part] = []
        # False if some of the value has not been looked at.
        self.is_complete = True
        self._spared = {id(cls) for cls in (*spared, pickle.PickleBuffer, TracebackType)}
        # Each wide part, its entries, and whether those are pairs of a key and a value.
        self._waiting: deque[tuple[Part, Iterator[Any], bool]] = deque()
        self._untried = 0
        self._on_trial: object = None
        self._clock = self.file = _Clock(attempt_took)

    def run(self, roots: Iterable[tuple[str, object]]) -> None:
        """Search these named values. A part belongs to the first of them that holds it."""
        try:
            for name, value in roots:
                if self._is_new(value):
                    root = self.add(value)
                    self.roots[root] = name
                    self.explore(root)
            while self._waiting:
                self._read_in_slices(*self._waiting.popleft())
        except _OutOfTime:
            self.is_complete = False

    def _is_new(self, value: object) -> bool:
        return type(value) not in ATOMS and id(value) not in self.parts

    def _read_in_slices(self, holder: Part, entries: Iterator[Any], are_pairs: bool) -> None:
        bad = 0
        for number, some in enumerate(iter(lambda: list(itertools.islice(entries, SLICE)), [])):
            if self._fault_in(some) is None:
                continue
            for key, value in some if are_pairs else enumerate(some, number * SLICE):
                for way, child in (KEY, key), (key, value):
                    if self._is_new(child) and self._fault_in(child) is not None:
                        bad += 1
                        part = self.add(child)
                        part.holders.append((holder, way))
                        self.explore(part)
                if bad >= MAX_BAD_ENTRIES:
                    self.is_complete = False
                    return

    def inspect(self, part: Part) -> Iterable[tuple[Any, Any]]:
        self._clock.check()
        if self._passes_unread(part.obj):
            return ()
        self._untried += 1
        is_deep = part.depth > 0 and part.depth % DEEP == 0
        if self._untried > MAX_UNTRIED or is_deep:
            if (fault := self._fault_in(part.obj)) is None:
                return ()
            if is_deep and fault.kind is RecursionError:
                raise RecursionError(TOO_DEEP)
            self._untried = 0  # Or each level down to the culprit would pickle the same rows.
        return super().inspect(part)

    def open_container(self, part: Part, container: Any) -> Iterable[tuple[Any, Any]]:
        if len(container) <= WIDE:
            return super().open_container(part, container)
        is_dict = type(container) is dict
        self._waiting.append((part, iter(container.items() if is_dict else container), is_dict))
        return ()

    def open_reduction(self, part: Part, reduction: Any) -> Iterable[tuple[Any, Any]]:
        """Leave its items for later: it is a container, such as a ``deque``, of any size."""
        func, args, state, items, pairs, setter = (*reduction, None, None, None, None)[:6]
        for entries, are_pairs in (items, False), (pairs, True):
            if entries is not None:
                self._waiting.append((part, iter(entries), are_pairs))
        return super().open_reduction(part, (func, args, state, None, None, setter))

    def refuse(self, part: Part, reason: str) -> None:
        super().refuse(part, reason)
        self.refused.append(part)

    def _passes_unread(self, obj: object) -> bool:
        """An exception does too, since safe_exc sends any."""
        return id(type(obj)) in self._spared or issubclass(type(obj), BaseException)

    def _fault_in(self, obj: object) -> Caught | None:
        if self.refused:
            self._clock.allow(SPARE_FOR_MORE)
        return attempt(self.try_dump, obj)

    def try_dump(self, obj: object) -> None:
        self._on_trial = obj
        super().try_dump(obj)

    def reduce_in_trial(self, obj: object) -> Any:
        """Skip a part that we know, or every row that refers to a culprit would fail too."""
        self._clock.check()
        is_known = id(obj) in self.parts and obj is not self._on_trial
        if is_known or self._passes_unread(obj):
            return tuple, ()
        return self.traits.reduce_in_trial(obj)
