"""Hand a graph of records to one pickler, as one step for each exception.

Each exception has a handle: the exception itself, or a `Later` if the pickler was not the one to
find it. The pickler's memo of that handle keeps identity. Values go first, so an exception inside
one is written as the pickler meets it. Causes and contexts are written in rounds, and linked by
index at the end, so nothing recurses on the length of a chain.
"""

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._model.graph import Graph
from .._model.layout import layout_of
from .._model.native import ATOMS
from .._model.record import Record
from .._model.state import args_with_members
from .._model.synthetic import real_class
from .._traceback.stack import Stack
from .._util.attempt import shorten
from .._util.order import post_order
from . import fallback, steps
from .fallback import Programs
from .steps import Later, Reduction, Row
from .styles import Style, direct, same_as
from .values import Prepared, Values

# Exceptions inside each other's values, beyond which the rest wait for a later round.
MAX_NESTING = 12
MAX_DESCRIPTION = 1000
_NO_PROGRAMS = b"", b""

# An index, those of its cause and context, and whether it suppresses the context.
Link = tuple[int, int | None, int | None, bool]
# The receiver's exceptions by index. It is empty when written, and every step names the same one.
Table = dict[Any, Any]


class _Marker:
    reached = False

    def __reduce_ex__(self, protocol: object) -> Reduction:
        self.reached = True
        return tuple, ()


class Writer:
    """`was_sent` says which exceptions another pickler has already put in the table."""

    def __init__(
        self,
        graph: Graph,
        table: Table,
        values: Values,
        style: Style,
        was_sent: Callable[[int], bool] | None = None,
    ) -> None:
        self.graph, self.table, self.values, self.style = graph, table, values, style
        self._was_sent = was_sent
        self._handles: dict[int, object] = {}
        # How often the pickler has asked about each index. More than once means a cycle.
        self.visits: dict[int, int] = {}
        self.nesting = 0
        self._postponed: list[int] = []
        # How much of the graph's order the rounds have covered.
        self.covered = 0

    def reduce(self, exc: BaseException, index: int) -> Reduction:
        """The answer to a pickler that has met `exc`, whose record has this index."""
        if index not in self._handles and not self._is_in_table(index):
            self._handles[index] = exc
        handle = self.handle(index)
        return self._visit(index) if handle is exc else same_as(handle)

    def handle(self, index: int) -> object:
        handle = self._handles.get(index)
        if handle is None:
            turn = self._look_up if self._is_in_table(index) else self._visit
            handle = self._handles[index] = Later(turn, index)
        return handle

    def _is_in_table(self, index: int) -> bool:
        return self._was_sent is not None and self._was_sent(index)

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
        return self._exception(index)

    def _exception(self, index: int) -> Reduction:
        prepared = self.values.prepare(index)
        members = self._members(prepared.record) if prepared.record.members else None
        row = self.row(index, prepared, members)
        if self.style is direct:
            reduction = direct(row, _NO_PROGRAMS)
        else:
            programs, bare = _bare(prepared, members and members[1])
            reduction = self.style((*row, *bare), programs)
        if not prepared.holds_exceptions:
            return reduction
        self.nesting += 1
        return *reduction, None, self._after_values()

    def _after_values(self) -> Iterator[object]:
        """A pickler reads a reduction's list items last, so this tells us that it is done."""
        self.nesting -= 1
        yield from ()

    def row(self, index: int, prepared: Prepared, members: object) -> Row:
        record = prepared.record
        return (
            steps.SINGLETON if record.singleton else steps.EXCEPTION,
            self.table,
            index,
            layout_of(record.cls).packed_name,
            prepared.by_value,
            record.group,
            members,
            record.recipe and _packed_recipe(record),
            record.args,
            record.fields,
            record.attributes,
            record.state,
            record.message,
            record.lost,
            record.frames.pack() if isinstance(record.frames, Stack) else None,
            record.origin,
        )

    def _reference(self, index: int, prepared: Prepared, *, with_recipe: bool) -> Reduction:
        """An empty instance for a value to hold, which the exception's own step fills later."""
        record = prepared.record
        layout = layout_of(record.cls)
        members = self._members(record) if record.members else None
        with_recipe = with_recipe and record.recipe is not None and not record.singleton
        row = (
            *(steps.REFERENCE, self.table, index, layout.packed_name, prepared.by_value),
            *(record.group, members, _packed_recipe(record) if with_recipe else None),
            # An instance of a builtin class cannot change class once it is held, so decide now.
            "args" in record.lost and layout_of(real_class(record.cls)).builtin_str,
        )
        func, args = prepared.by_value, ()
        if with_recipe or members:
            func, args = _bare_call(prepared, members and members[1])
        name = layout.name[:2] if func is None else None
        constructed = bool(with_recipe or members)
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
        return [Later(self._exception, index) for index in postponed]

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
        vars(self).clear()


def links_of(graph: Graph, indexes: Sequence[int]) -> list[Link]:
    links = []
    for index in indexes:
        record = graph.records[index]
        if record.suppress or record.context is not None or record.cause is not None:
            links.append((index, record.cause, record.context, record.suppress))
    return links


def _packed_recipe(record: Record) -> tuple[Any, Any]:
    """With None for a function that is the class itself, since the row names that already."""
    assert record.recipe is not None
    func, args = record.recipe
    return None if func is record.cls or func is real_class(record.cls) else func, args


def _bare_call(prepared: Prepared, members: Sequence[object] | None) -> tuple[Any, Any]:
    """What plain pickle would call, with None for the class if it goes by name."""
    record = prepared.record
    if record.recipe is not None:
        func, args = _packed_recipe(record)
        return prepared.by_value if func is None else func, args
    args = record.args if members is None else args_with_members(record, members)
    fields = record.fields
    if fields and "filename" in fields and len(args) == 2 and issubclass(record.cls, OSError):
        second = (None, fields["filename2"]) if "filename2" in fields else ()
        args = (*args, fields["filename"], *second)
    return prepared.by_value, args


def _bare(prepared: Prepared, members: Sequence[object] | None) -> tuple[Programs, Row]:
    """The programs, and the end of the row, for a receiver without us."""
    record = prepared.record
    layout = layout_of(record.cls)
    func, args = _bare_call(prepared, members)
    # A value may have needed the instance before its constructor could run.
    shared = not prepared.plain or members is not None
    state: Any = record.attributes
    if record.state is not None:
        state = record.state[0]
    elif record.recipe is not None:
        state = None
    elif fields := record.fields:
        builtin = {k: v for k, v in fields.items() if k not in layout.added and k != "obj"}
        state = {**builtin, **(state or {})} or None
    name = layout.name[:2] if func is None else None
    programs = fallback.for_exception(
        name, constructed=True, shared=shared, with_state=state is not None
    )
    return programs, (func, args, state, describe(record))


def describe(record: Record) -> str:
    """The class's name and the message, without the repr of any value."""
    message = record.message
    if message is None:
        message = ", ".join([_brief(arg) for arg in record.args[:8]])
    module, qualname = layout_of(record.cls).name[:2]
    name = qualname if module == "builtins" else f"{module}.{qualname}"
    return f"{name}: {shorten(message, MAX_DESCRIPTION)}"


def _brief(arg: Any) -> str:
    if type(arg) is str:
        return arg[:MAX_DESCRIPTION]
    is_short = type(arg) in ATOMS and sys.getsizeof(arg) < MAX_DESCRIPTION
    return repr(arg) if is_short else "..."
