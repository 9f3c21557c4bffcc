"""Hand a graph of records to a pickler that we run ourselves, as one step for each exception.

We give the pickler objects, and it calls us back as it meets them. Each exception has one such
object, its handle: the exception itself if the pickler found it, and otherwise a `Later`. The
pickler remembers what it wrote for a handle, so an exception that is met twice arrives once.

An exception inside a value is written as the pickler meets it. Causes and contexts are not, since
pickle would recurse once for each. They go in rounds, side by side in a list, and are linked by key
at the end.
"""

import io
import sys
from collections.abc import Container, Iterator
from types import FunctionType, TracebackType
from typing import Any

from .._model.classes import is_exception_class
from .._model.record import Record
from .._policy.gate import Outgoing
from .._policy.reducers import kept_out
from .._util.attempt import attempt
from .._util.containers import post_order
from .._util.text import name_of, package_of
from . import steps
from .format import Labels, Link, Table
from .picklers import PicklerTraits
from .steps import Helper, Later, Reduction, Style
from .values import MAX_NESTING, Pass, Values

MAX_LABELS = 1000
# More bytes than it takes to say where a duplicated descriptor can be collected.
HANDOVER_SIZE = 400


class _Marker(Helper):
    """Tells us that the pickler has got this far."""

    reached = False

    def __reduce_ex__(self, protocol: object) -> Reduction:
        self.reached = True
        return tuple, ()


class Writer:
    """One pass of a pickler that imitates the one with these `traits`.

    The exceptions whose indexes are in `sent` reach the receiver's table by other means. `reason`
    is why the pass before this one failed.
    """

    # Whether the result is only measured, so that nobody would collect a duplicated descriptor.
    is_rehearsal = False
    has_finalizers = False

    def __init__(
        self,
        graph: Outgoing,
        table: Table,
        sent: Container[int],
        traits: PicklerTraits,
        file: io.BytesIO,
        trust: Pass,
        reason: str,
    ) -> None:
        self.graph, self.table, self._sent, self._traits = graph, table, sent, traits
        self.pickler = traits.pickler(file, self._reduce_any)
        self.values = Values(
            graph.gate, traits, self._step, graph.record_of, trust=trust, reason=reason
        )
        self.style: Style = steps.direct
        # By index: each handle, and how often the pickler has asked. Twice means a cycle.
        self._handles: dict[int, object] = {}
        self._visits: dict[int, int] = {}
        # How many exceptions the pickler is in the middle of, and those that lay too deep.
        self._nesting = 0
        self._postponed: list[int] = []
        # How much of the graph's order the rounds have covered.
        self._covered = 0
        # By id(): each socket or pipe with its reduction, which duplicates it and so is made once.
        self.handed_over: dict[int, tuple[object, Any]] = {}
        # Types that need no second look, since a large value is mostly more of the same.
        self._ordinary: set[type] = set()
        # The values to label, and by id() what a class or function that may leave has led to.
        self._opaque: list[object] = []
        self._passed: dict[int, object] = {}

    def close(self) -> None:
        """Break our own cycles, so that the failure's frames are freed at once."""
        if self.values.salvage is not None:
            self.values.salvage.close()
        vars(self).clear()

    def _step(self, row: Any, programs: Any) -> Reduction:
        return self.style(row, programs)

    # ANY OBJECT

    def _reduce_any(self, obj: Any) -> Any:
        """Serve as the pickler's ``reducer_override``, which it calls for all but builtin data."""
        kind = type(obj)
        if kind in self._ordinary or issubclass(kind, Helper):
            return NotImplemented
        traits, style = self._traits, self.style
        if issubclass(kind, BaseException):
            return self._reduce_exception(obj, self.graph.adopt(obj))
        if kind is TracebackType:
            return steps.reduce_traceback(self.graph.gate, obj, style)
        if traits.keeps_out is not None and traits.keeps_out(obj):
            return steps.reduce_placeholder(kept_out(obj), style)
        if traits.can_send_code and self._must_go_by_name(obj):
            if is_exception_class(obj):
                return steps.reduce_class(obj, style)
            return steps.reduce_global(str(obj.__module__), obj.__qualname__, style)
        if kind is type or kind is FunctionType:
            return traits.reduce(obj)
        self.has_finalizers |= hasattr(kind, "__del__")
        if traits.hands_over(obj):
            return self._hand_over(obj)
        if self._hides_its_type(kind) and len(self._opaque) < MAX_LABELS:
            self._opaque.append(obj)
        elif not (traits.can_send_code or traits.keeps_out or kind in traits.table):
            self._ordinary.add(kind)
        return traits.reduce(obj)

    def _hand_over(self, obj: Any) -> Any:
        if id(obj) not in self.handed_over:
            dummy = self.is_rehearsal and (len, (bytes(HANDOVER_SIZE),))
            self.handed_over[id(obj)] = obj, dummy or self._traits.table[type(obj)](obj)
        return self.handed_over[id(obj)][1]

    def _must_go_by_name(self, obj: Any) -> bool:
        """Whether `obj` is a class or function that holds text which ``redact`` would change.

        cloudpickle and dill send some of those whole. We cannot redact a class's body, since the
        receiver's pickler would copy the result onto the class that it has.
        """
        if not issubclass(type(obj), (type, FunctionType)) or id(obj) in self._passed:
            return False
        gate, traits, met = self.graph.gate, self._traits, {}
        if not (gate.redacts() and traits.sends_whole(obj)):
            return False
        redactors = [gate.redactor(gate.rules), *gate.redactors.values()]

        def look(part: object) -> None:
            """Refuse a part that may not leave.

            As a ``persistent_id``, this sees even each text.
            """
            met[id(part)] = part
            if issubclass(type(part), BaseException) or any(r.changes(part) for r in redactors):
                raise ValueError(f"it holds a {name_of(type(part))} that may not leave")

        if attempt(traits.trial_pickler(traits.reduce_in_trial, persistent_id=look).dump, obj):
            return True
        self._passed.update(met)
        return False

    def _hides_its_type(self, kind: Any) -> bool:
        """Whether a receiver that fails to load such a value may see only a function's name."""
        own = kind.__reduce__, kind.__reduce_ex__
        has_reducer = own != (object.__reduce__, object.__reduce_ex__) or kind in self._traits.table
        return has_reducer and package_of(kind) not in sys.stdlib_module_names

    def labels(self) -> Labels:
        """Return the type of each such value, by its place in the memo, which both sides share."""
        memo = self.pickler.memo.copy() if self._opaque else {}
        kept = (obj for obj in self._opaque if id(obj) in memo)
        return {memo[id(obj)][0]: (name_of(type(obj)), None) for obj in kept}

    # EXCEPTIONS

    def handle(self, index: int) -> object:
        if index not in self._handles:
            is_sent = index in self._sent
            handle = steps.look_up(self.table, index) if is_sent else Later(self._visit, index)
            self._handles[index] = handle
        return self._handles[index]

    def _reduce_exception(self, exc: BaseException, index: int) -> Reduction:
        if index in self._sent or self._handles.setdefault(index, exc) is not exc:
            return steps.same_as(self.handle(index))
        return self._visit(index)

    def _visit(self, index: int) -> Reduction:
        """Give the exception's own step the first time, and an empty instance within a cycle."""
        visits = self._visits[index] = self._visits.get(index, 0) + 1
        prepared = self.values.prepare(self.graph.records[index])
        if visits == 1:
            if not prepared.may_hold_exceptions or self._nesting <= MAX_NESTING:
                return self._exception(index)
            self._postponed.append(index)
        members = self._members(prepared.record)
        # On the third visit, it is the recipe itself that leads back here.
        return steps.reduce_reference(
            prepared, self.table, index, members, self.style, with_recipe=visits == 2
        )

    def _exception(self, index: int) -> Reduction:
        prepared = self.values.prepare(self.graph.records[index])
        members, packer = self._members(prepared.record), self.graph.packer
        step = steps.reduce_record(prepared, packer, self.table, index, members, self.style)
        if not prepared.may_hold_exceptions:
            return step
        self._nesting += 1
        return *step, None, self._after_values()

    def _after_values(self) -> Iterator[object]:
        """Note that the pickler has written an exception's values.

        A reduction's fourth item is an iterator of things to append to the object. The pickler
        reads it after the arguments, so an empty generator there adds nothing, and runs just then.
        """
        self._nesting -= 1
        yield from ()

    def _members(self, record: Record) -> tuple[list[object], list[object]] | None:
        """Return the handles of the groups further down, innermost first, and of the members.

        With the inner groups written already, the pickler does not recurse through them.
        """
        if not record.members:
            return None
        records = self.graph.records

        def new_groups(group: Record) -> list[int]:
            return [i for i in group.members if records[i].members and self._is_new(i)]

        below = post_order(new_groups(record), lambda index: new_groups(records[index]))[0]
        return [self.handle(i) for i in below], [self.handle(i) for i in record.members]

    def _is_new(self, index: int) -> bool:
        return index not in self._visits and index not in self._sent

    # ROUNDS

    def has_more(self) -> bool:
        return bool(self._postponed) or self._covered < len(self.graph.order)

    def next_round(self) -> tuple[list[object], list[Link]]:
        """Return what is still to be pickled, and the links of the records that are new."""
        found = self.graph.order[self._covered :]
        self._covered += len(found)
        turns = self._take_postponed() + [self.handle(i) for i in found if self._is_new(i)]
        return turns, steps.links_of(self.graph.records, found)

    def _take_postponed(self) -> list[object]:
        postponed, self._postponed = self._postponed, []
        return [Later(self._exception, index) for index in postponed]

    def drain(self) -> Reduction:
        """Reduce to a list of the postponed exceptions, and of those that they postpone."""
        return list, (), None, self._postponed_turns()

    def _postponed_turns(self) -> Iterator[object]:
        """Yield each postponed exception, until writing them postpones no more.

        A pickler may take many items from an iterator before it writes the first. So we feed it
        None until it has written a marker that follows them.
        """
        while self._postponed:
            yield from self._take_postponed()
            yield (marker := _Marker())
            while not marker.reached:
                yield None
