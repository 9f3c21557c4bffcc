"""Write one failure through someone else's pickler: what bare would hold, and an attachment.

The bare pickle holds the exception, its members, and the exceptions inside their values. Each of
those is a step, whose values go to the calling pickler. So identity, ``persistent_id`` and buffers
work as before. The steps lie side by side, innermost first, and the pickler does not recurse.

The attachment has the links, and the causes that the bare pickle lacks. Those must never make the
load fail, so one that is more than plain data is sealed in an inner pickle.
"""

import copy
import functools
import io
import operator
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from .._model.graph import exceptions_in
from .._model.layout import members_of
from .._model.native import ATOMS
from .._model.record import has_plain_values
from .._policy.failing_closed import must_withhold
from .._policy.gate import Outgoing
from .._policy.reach import MAX_SEARCHED
from .._util.attempt import or_else
from .._util.containers import post_order
from . import fallback, steps
from . import format as fmt
from .bare import is_untouched
from .format import Row, Table
from .memory import Memory, NewExceptions, Written
from .picklers import PLAIN, UNKNOWN
from .steps import Call, Later, Prepared, Reduction
from .values import MAX_NESTING, Pass, Values, in_passes
from .write import Writer

T = TypeVar("T")

# It is cheaper to write a shorter text again than to refer to it.
MIN_SHARED_TEXT = 200
_NOTHING: Reduction = tuple, ()


class Failure:
    """Writes `exc` and all that it links to or holds, with a graph and a table of its own."""

    def __init__(self, exc: BaseException, memory: Memory, values: Values) -> None:
        self._memory, self._values, self._traits = memory, values, memory.traits
        self._new = NewExceptions(values.gate, memory)
        self.graph = Outgoing(values.gate, self._new.read, self._new.links)
        self._table: Table = {}
        # By id(): the index of each exception that the pickler may ask about meanwhile.
        self._expected = {id(exc): self.graph.add_root(exc)}
        # By index: the records that the bare pickle holds, in the order of their steps.
        self._prepared: dict[int, Prepared] = {}
        values.record_of = self.graph.record_of
        self._order = post_order([0], self._prepare)[0]
        # The indexes whose steps the pickler has reached, and has asked about within this step.
        self._sent: set[int] = set()
        self._asked: set[int] = set()
        self._current: int | None = None
        self._has_failed = False

    def __contains__(self, index: Any) -> bool:
        """Whether the exception with this index needs no place in the inner pickle."""
        return index in self._sent or self._is_skipped(index)

    def _is_skipped(self, index: int) -> bool:
        return id(self.graph.found[index]) in self._new.skipped

    # WHAT THE BARE PICKLE HOLDS

    def _prepare(self, index: int) -> Iterator[int]:
        """Give a record's values their trial, and yield the records that they and it contain."""
        record = self.graph.records[index]
        self._prepared[index] = self._values.prepare(record)
        # An exception that was never raised is mere data, and people hash its pickle.
        if is_untouched(record.source) and is_untouched(self.graph.found[0]):
            self._prepared[index].record.origin = None
        met, self._values.newly_met = self._values.newly_met, []
        yield from (member for member in record.members if not self._is_skipped(member))
        # Last first, since preparing a record can also prepare those that its message quotes.
        for exc in reversed(met) if self._traits.known else ():
            if not self._is_skipped(held := self.graph.adopt(exc)):
                self._expected[id(exc)] = held
                yield held

    def start(self) -> list[object]:
        """Return the steps, with the root's last. Until `attach`, we expect to be asked back."""
        turns: list[object] = []
        for index in self._order:
            prepared, members = self._prepared[index], self._members(index)
            prepared.is_plain = False  # So that even a receiver without us puts it in the table.
            step = steps.reduce_record(
                prepared, self.graph.packer, self._table, index, members, steps.portable
            )
            turns.append(Later(self._reach, index, step))
        self._memory.nesting += 1
        for key, index in self._expected.items():
            self._memory.expected.setdefault(key, functools.partial(self._refer_to, index))
        return turns

    def _reach(self, index: int | None, step: Reduction) -> Reduction:
        """Note that the pickler has finished one step, and is about to write the next."""
        if self._current is not None:
            self._sent.add(self._current)
        self._current = index
        self._asked.clear()
        return step

    def _members(self, index: int) -> Any:
        record = self.graph.records[index]
        if record.group is None:
            return None
        if index == 0 and not self._traits.known:
            return [], [self._values.stand_for(each) for each in members_of(record.source)]
        return [], [Later(self._refer_to, member) for member in record.members]

    def _refer_to(self, index: int) -> Reduction:
        """Answer for an exception that a value or a group holds. In a cycle, it is still empty."""
        if self._is_skipped(index):
            return steps.same_as(self._new.handle(self.graph.found[index]))
        if index in self._sent:
            return steps.look_up(self._table, index).reduction
        # Its recipe may itself lead back here, or through a long row of others.
        with_recipe = index not in self._asked and len(self._asked) < MAX_NESTING
        self._asked.add(index)
        prepared = self._prepared.get(index) or Prepared(self.graph.records[index], is_plain=False)
        members = self._members(index)
        return steps.reduce_reference(
            prepared, self._table, index, members, steps.portable, with_recipe=with_recipe
        )

    # THE ATTACHMENT

    def attach(self, asks_about: Callable[[BaseException], bool]) -> Reduction:
        """Return the attachment. Call it when the pickler has written the steps.

        `asks_about` says whether the pickler will ask us about an exception that it is given.
        """
        self._reach(None, _NOTHING)
        offers = None if self._traits.known else self._or_no_chain(self._offer, asks_about)
        return (tuple, ((*offers, Later(self._finish)),)) if offers else self._finish()

    def _or_no_chain(self, write: Callable[..., T], *args: object) -> T | None:
        """Run `write`. If our code fails this late, the exception arrives without its chain."""
        try:
            return None if self._has_failed else write(*args)
        except Exception as fault:
            self._has_failed = True
            must_withhold(fault, self.graph.found[0])  # For its log, and its warning.
        return None

    def _offer(self, asks_about: Callable[[BaseException], bool]) -> list[Call]:
        """Show each cause to a pickler that we cannot ask whether it has a reducer for it.

        It either writes the cause in its own way, or comes to `_take_back`.
        """
        graph, seen = self.graph, dict[int, Any]()
        for index, record in enumerate(graph.records):  # The list grows as we go.
            values = [*record.values(), record.recipe and record.recipe[1], record.state]
            for held in exceptions_in(values, MAX_SEARCHED, seen) if index else ():
                graph.adopt(held)
        offers = []
        for index in graph.order:
            exc, members = graph.found[index], graph.records[index].members
            if index not in self and all(i in self for i in members) and asks_about(exc):
                self._sent.add(index)
                offers.append(self._put(index, exc))
                if id(exc) not in self._memory.expected:
                    self._expected[id(exc)] = index
                    self._memory.expected[id(exc)] = functools.partial(self._take_back, index)
        return offers

    def _take_back(self, index: int) -> Reduction:
        record, table, members = self.graph.records[index], self._table, self._members(index)
        prepared, style = Prepared(record, is_plain=False), steps.portable
        if record.singleton or has_plain_values(record):
            return steps.reduce_record(prepared, self.graph.packer, table, index, members, style)
        self._sent.remove(index)  # The inner pickle fills this instance.
        return steps.reduce_reference(prepared, table, index, members, style, with_recipe=False)

    def _put(self, index: int, handle: object) -> Call:
        return Call((operator.setitem, (self._table, index, handle)))

    def _finish(self) -> Reduction:
        self._memory.nesting -= 1
        for key in self._expected:
            self._memory.expected.pop(key, None)
        return self._or_no_chain(self._reduce_chain) or _NOTHING

    def _reduce_chain(self) -> Reduction:
        graph, table, written = self.graph, self._table, self._memory.written
        unsent = [index for index in graph.order if index not in self]
        rows = steps.plain_rows(graph, unsent, table, self._values.sends_class_whole)
        self._sent.update(rows)
        # If even the last pass fails, we are out of memory, and the plain rows go alone.
        sealed = None if len(rows) == len(unsent) else or_else(None, in_passes, self._seal)
        puts, own = [], []
        for index, exc in enumerate(graph.found):
            if self._is_skipped(index):
                puts.append(self._put(index, self._new.handle(exc)))
                continue
            own.append(index)
            # Two picklers that we cannot identify may share a memory, and only one has this.
            if self._traits is not UNKNOWN and graph.index[id(exc)] == index:
                is_attached = index not in self._prepared
                written[id(exc)] = Written(exc, steps.look_up(table, index), is_attached)
        if not (links := steps.links_of(graph.records, own)):
            return _NOTHING
        row = fmt.ChainRow(table, tuple(rows.values()), links, sealed)
        step = steps.portable((fmt.CHAIN, *row, None), fallback.GIVE_LAST_ITEM)
        return (tuple, ((*puts, Call(step)),)) if puts else step

    def _seal(self, trust: Pass, reason: str) -> Row:
        """Write the causes that are more than plain data, and return their `SealedChain`."""
        values = (value for index in self._order for value in self._prepared[index].record.values())
        shared = {id(self._table), *(id(value) for value in values if type(value) not in ATOMS)}
        shared.update(map(id, self.graph.packer.source_parts()))
        outside, file = list[object](), io.BytesIO()
        traits = copy.copy(self._traits if self._traits.known else PLAIN)
        traits.persistent_id = functools.partial(self._place_outside, shared, outside)
        writer = Writer(self.graph, self._table, self, traits, file, trust, reason)
        pickles, memo = 0, dict[int, Any]()
        try:
            while writer.has_more():
                writer.pickler.dump(writer.next_round()[0])
                pickles += 1
            places = () if self._traits is UNKNOWN else writer.pickler.memo.copy().values()
        finally:
            writer.close()
        for place, obj in places:
            if type(obj) not in (str, bytes) or len(obj) >= MIN_SHARED_TEXT:
                self._memory.sealed[id(obj)] = obj, memo, place
        return tuple(fmt.SealedChain(memo, tuple(outside), file.getvalue(), pickles))

    def _place_outside(self, shared: set[int], outside: list[object], obj: object) -> int | None:
        """Serve as the inner pickler's ``persistent_id``, for what the outer pickle has."""
        salvage, persistent_id = self._values.salvage, self._traits.persistent_id
        if persistent_id is not None and persistent_id(obj) is not None:
            outside.append(obj)
        elif issubclass(type(obj), BaseException):
            return None
        elif id(obj) in shared or (salvage is not None and salvage.is_whole(obj)):
            outside.append(obj)
        elif id(obj) in self._memory.sealed:
            outside.append(steps.look_up(*self._memory.sealed[id(obj)][1:]))
        else:
            return None
        return len(outside) - 1
