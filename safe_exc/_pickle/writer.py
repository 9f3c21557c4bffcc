"""Hand a graph of records to one pickler, as one step for each exception.

Each exception has a handle: the exception itself, or a `Later` if the pickler was not the one to
find it. The pickler's memo of that handle keeps identity. Values go first, so an exception inside
one is written as the pickler meets it. Causes and contexts are written in rounds, and linked by
index at the end, so nothing recurses on the length of a chain.
"""

import operator
from collections.abc import Callable, Iterator

from .._model.layout import layout_of
from .._model.record import Record
from .._model.synthetic import real_class
from .._policy.gate import Outgoing
from .._util.order import post_order
from . import fallback, steps
from .rows import Link, Table, bare_call, bare_state, describe, links_of, row_of
from .steps import Later, Reduction
from .styles import NO_PROGRAMS, Style, direct, same_as
from .values import Prepared, Values

# Exceptions inside each other's values, beyond which the rest wait for a later round.
MAX_NESTING = 12


class _Marker:
    reached = False

    def __reduce_ex__(self, protocol: object) -> Reduction:
        self.reached = True
        return tuple, ()


class Writer:
    """`was_sent` says which exceptions are in the table already, by some other means."""

    # Set only inside someone else's pickle. The first says whether that pickler must be shown an
    # exception itself, and the second runs each step that the pickler asks for later.
    is_offered: Callable[[BaseException], bool] | None = None
    guard: Callable[..., Reduction] | None = None

    def __init__(
        self,
        graph: Outgoing,
        table: Table,
        values: Values,
        style: Style,
        was_sent: Callable[[int], bool] = frozenset[int]().__contains__,
    ) -> None:
        self.graph, self.table, self.values, self.style = graph, table, values, style
        self._is_in_table = was_sent
        self._handles: dict[int, object] = {}
        # How often the pickler has asked about each index. More than once means a cycle.
        self.visits: dict[int, int] = {}
        self.nesting = 0
        self._postponed: list[int] = []
        # How much of the graph's order the rounds have covered.
        self.covered = 0

    def reduce(self, exc: BaseException, index: int) -> Reduction:
        """The answer to a pickler that has met `exc`, whose record has this index."""
        if self._is_in_table(index) or self._handles.setdefault(index, exc) is not exc:
            return same_as(self.handle(index))
        return self._visit(index)

    def handle(self, index: int) -> object:
        handle = self._handles.get(index)
        if handle is None:
            exc = self.graph.found[index]
            if self._is_in_table(index):
                handle = Later(self._look_up, index)
            elif self.is_offered is not None and self.is_offered(exc):
                handle = exc
            else:
                handle = self._later(index, self._visit, index)
            self._handles[index] = handle
        return handle

    def _later(self, index: int, step: Callable[..., Reduction], *args: object) -> Later:
        if self.guard is None:
            return Later(step, *args)
        return Later(self.guard, self.graph.found[index], step, *args)

    def reserve(self, index: int) -> Reduction:
        """An empty instance, which another writer's step will fill."""
        prepared = Prepared(self.graph.records[index], plain=False)
        return self._reference(index, prepared, with_recipe=False)

    def _look_up(self, index: int) -> Reduction:
        return operator.getitem, (self.table, index)

    def _visit(self, index: int) -> Reduction:
        visits = self.visits[index] = self.visits.get(index, 0) + 1
        prepared = self.values.prepare(index)
        if visits > 1:  # On the third, it is the recipe itself that leads back here.
            return self._reference(index, prepared, with_recipe=visits == 2)
        if prepared.holds_exceptions and self.nesting > MAX_NESTING:
            self._postponed.append(index)
            return self._reference(index, prepared, with_recipe=False)
        return self._exception(index, prepared)

    def _exception(self, index: int, prepared: Prepared) -> Reduction:
        record = prepared.record
        members = self._members(record) if record.members else None
        row = row_of(record, self.graph, self.table, index, prepared.by_value, members)
        if self.style is direct:
            reduction = direct(row, NO_PROGRAMS)
        else:
            func, args = bare_call(record, members and members[1])
            func, state = prepared.by_value if func is None else func, bare_state(record)
            name = layout_of(record.cls).bare_name if func is None else None
            # A value may have needed the instance before its constructor could run.
            shared = not prepared.plain or members is not None
            programs = fallback.for_exception(name, True, shared, state is not None)
            reduction = self.style((*row, func, args, state, describe(record)), programs)
        if not prepared.holds_exceptions:
            return reduction
        self.nesting += 1
        return *reduction, None, self._after_values()

    def _after_values(self) -> Iterator[object]:
        """A pickler reads a reduction's list items last, so this tells us that it is done."""
        self.nesting -= 1
        yield from ()

    def _reference(self, index: int, prepared: Prepared, *, with_recipe: bool) -> Reduction:
        """An instance for a value to hold, which the exception's own step fills later."""
        record = prepared.record
        layout = layout_of(record.cls)
        members = self._members(record) if record.members else None
        # As in the bare pickle, a value that reads the instance while it loads finds its args.
        with_recipe = with_recipe and not record.singleton and bool(record.recipe or not members)
        row = (
            *(steps.REFERENCE, self.table, index, layout.packed_name, prepared.by_value),
            *(record.group, members, bare_call(record, None) if with_recipe else None),
            # An instance of a builtin class cannot change class once it is held, so decide now.
            "args" in record.lost and layout_of(real_class(record.cls)).builtin_str,
        )
        constructed = bool(with_recipe or members)
        func, args = bare_call(record, members and members[1]) if constructed else (None, ())
        func = prepared.by_value if func is None else func
        name = layout.bare_name if func is None else None
        programs = fallback.for_exception(
            name, constructed=constructed, shared=True, with_state=False
        )
        return self.style((*row, func, args, None, describe(record)), programs)

    def _members(self, record: Record) -> tuple[list[object], list[object]]:
        """The handles of the groups further down, innermost first, and then of the members."""
        records = self.graph.records

        def new_groups(index: int) -> Iterator[int]:
            return (i for i in records[index].members if records[i].members and self._is_new(i))

        inner = [i for i in record.members if records[i].members and self._is_new(i)]
        below = post_order(inner, new_groups)[0] if inner else ()
        return [self.handle(i) for i in below], [self.handle(i) for i in record.members]

    def _is_new(self, index: int) -> bool:
        return index not in self.visits and not self._is_in_table(index)

    def drain(self) -> Reduction:
        """The reduction of a list of the postponed exceptions, and of those that they postpone."""
        return list, (), None, self._postponed_turns()

    def _postponed_turns(self) -> Iterator[object]:
        while self._postponed:
            yield from self._take_postponed()
            marker = _Marker()
            yield marker
            while not marker.reached:  # A pickler reads ahead, so feed it until it has caught up.
                yield None

    def _take_postponed(self) -> list[object]:
        postponed, self._postponed = self._postponed, []
        return [self._later(i, self._exception, i, self.values.prepare(i)) for i in postponed]

    def next_round(self) -> tuple[list[object], list[Link]]:
        """What is still to be pickled, and the links of the records found since the last round."""
        found = self.graph.order[self.covered :]
        self.covered += len(found)
        turns = self._take_postponed() if self._postponed else []
        turns += [self.handle(index) for index in found if self._is_new(index)]
        return turns, links_of(self.graph, found)

    def has_postponed(self) -> bool:
        return bool(self._postponed)

    def has_more(self) -> bool:
        return self.has_postponed() or self.covered < len(self.graph.order)

    def close(self) -> None:
        """Break our own cycles, so that the failure's frames are freed at once."""
        self.values.close()
        self._handles.clear()
        self.is_offered = None
        del self.values, self.style, self._is_in_table
