"""What the failures in one foreign pickle share, so that a list of them is written in linear time.

A value that has passed its trial is not tried again, and a cause that the pickle already holds is
only referred to. A memory dies with its pickler.
"""

import functools
import operator
import threading
import weakref
from types import FrameType
from typing import Any, NamedTuple

from .._model.graph import Links
from .._model.record import Record
from .._policy.gate import Gate
from .format import Table
from .picklers import PicklerTraits
from .steps import Helper, Reduction
from .values import Values


class Written(NamedTuple):
    """An exception that the pickle holds already."""

    exc: BaseException
    # What loads as it.
    handle: object
    # Whether it is only in an attachment, which a receiver without us never opens.
    is_attached: bool


class Memory:
    """What we remember about one pickler. Each dict is by id(), and keeps that object alive."""

    def __init__(self, traits: PicklerTraits) -> None:
        self.traits = traits
        # It remembers which values have passed their trial.
        self.values: Values | None = None
        # The objects that lead to no entrypoint's policy.
        self.searched: dict[int, Any] = {}
        # What the pickler is given for an exception that it would not ask us about.
        self.handles: dict[int, object] = {}
        self.written: dict[int, Written] = {}
        # A value in an earlier inner pickle, that pickle's memo, and the value's place there.
        self.sealed: dict[int, tuple[object, Table, int]] = {}
        # An exception of a failure that is being written, and what gives the answer for it.
        self.expected: dict[int, Any] = {}
        # How many failures the pickler is in the middle of.
        self.nesting = 0


class _Keeper(Helper):
    """Ties a memory's life to its pickler's.

    Nothing tells a reducer when a dump ends. But a pickler holds each object that it has written
    until then, so we have it write this one, and hold it only weakly ourselves.
    """

    def __init__(self, memory: Memory) -> None:
        self.memory = memory

    def __reduce_ex__(self, protocol: object) -> Reduction:
        return tuple, ()


Key = tuple[int, ...]
_keepers: dict[Key, weakref.ref[_Keeper]] = {}


def key_for(traits: PicklerTraits, caller: FrameType | None) -> Key:
    """Identify a pickler by itself or, where we cannot reach it, by the frame that called it."""
    if traits.pickler_id is not None:
        return (traits.pickler_id,)
    # An unknown one can outlive that frame, so it must not lend its memory to `pickle.dumps`.
    return id(caller), threading.get_ident(), traits.known


def _keeper_for(key: Key) -> _Keeper | None:
    reference = _keepers.get(key)
    return None if reference is None else reference()


def memory_of(key: Key) -> Memory | None:
    keeper = _keeper_for(key)
    return None if keeper is None else keeper.memory


def remembering(key: Key, memory: Memory, steps: list[Any], attachment: object) -> Reduction:
    """Loads as the last of `steps`. The pickler that writes it keeps `memory` alive."""
    if (keeper := _keeper_for(key)) is None:
        keeper = _Keeper(memory)
        _keepers[key] = weakref.ref(keeper, functools.partial(_keepers.pop, key))
    return operator.getitem, ((keeper, *steps, attachment), -2)


class NewExceptions:
    """Reads a failure for its graph, and stops at each exception that we need not write."""

    def __init__(self, gate: Gate, memory: Memory) -> None:
        self._gate, self._written, self._traits = gate, memory.written, memory.traits
        self._root: BaseException | None = None
        self._members: set[int] = set()
        # The id() of each such exception. Its record is empty.
        self.skipped: set[int] = set()

    def read(self, exc: BaseException) -> Record:
        if self._root is not None and self._may_skip(exc):
            self.skipped.add(id(exc))
            return Record(type(exc), source=exc)
        record = self._gate.read(exc)
        self._root = record.source if self._root is None else self._root
        return record

    def _may_skip(self, exc: BaseException) -> bool:
        if (written := self._written.get(id(exc))) is None:
            return self._traits.writes_itself(exc)
        return not (written.is_attached and id(exc) in self._members)

    def links(self, exc: BaseException) -> Links:
        if id(exc) in self.skipped:
            return ()
        links = self._gate.links(exc)
        self._members.update(map(id, links[2:]))
        # A pickler that we cannot imitate gets the root's members as values, as it does bare.
        return links[:2] if exc is self._root and not self._traits.known else links

    def handle(self, exc: BaseException) -> object:
        """Return what loads as an exception that was skipped."""
        return self._written[id(exc)].handle if id(exc) in self._written else exc
