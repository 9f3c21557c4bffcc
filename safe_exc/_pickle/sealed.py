"""An exception as a whole message: inner pickles that our own loader opens.

Here we run the pickler, so we try first and ask afterwards. A healthy value is reduced once. Only
if that dump fails do we look for the part to blame, and dump again.
"""

import dataclasses
import io
import pickle
import sys
from types import FunctionType, TracebackType
from typing import Any

from .._model.capture import outgoing_stack
from .._model.graph import Graph
from .._model.native import traceback_of
from .._model.policy import PICKLE, rules_for
from .._model.reducers import displaced_reducer
from .._traceback.packing import Packer
from .._traceback.sites import walk
from .._traceback.stack import Stack
from .._util.attempt import Caught, attempt
from .._util.text import name_of, package_of
from . import fallback, steps
from .rows import Table, links_of, plain_rows
from .steps import Call, Later, Reduction, Row
from .styles import NO_PROGRAMS, Loader, Style, direct, portable
from .tolerant import Labels
from .traits import PROTOCOL, PicklerTraits
from .values import Values
from .writer import Writer

MAX_LABELS = 1000
MAX_BARE_CHAIN = 100
_OURS = frozenset({Call, Later, Loader})

# How many pickles there are, the labels, and whether any value has a finaliser.
Notes = tuple[int, Labels, bool]
ONE_PICKLE: Notes = 1, {}, False


def reduce_traceback(tb: TracebackType, style: Style = portable) -> Reduction:
    return reduce_stack(outgoing_stack(tb, rules_for(PICKLE, None)), tb, None, style)


def reduce_stack(
    stack: Stack, tb: TracebackType, last: int | None, style: Style = portable
) -> Reduction:
    """The `last` frames of a traceback, or all of them."""
    is_whole = len(stack.sites) == sum(1 for _ in walk(tb))  # A policy may have cut it.
    if last is not None:
        stack, tb = Stack(stack.sites[-last:]), list(walk(tb))[-last:][0]
    bare = _bare_traceback(tb) if is_whole and style is not direct else None
    return style((steps.TRACEBACK, Packer().pack(stack), bare), fallback.GIVE_LAST_ITEM)


def _only_without_us(func: object, *args: object) -> Call:
    return Call(portable((steps.IGNORE, func, args), fallback.CALL_OR_NONE))


def _bare_traceback(tb: TracebackType | None) -> Call | None:
    """What a receiver without us gets for a traceback, if we took tracebacks over from tblib."""
    reducer = displaced_reducer(TracebackType)
    if tb is None or reducer is None:
        return None
    pickler = pickle.Pickler(file := io.BytesIO())
    pickler.dispatch_table = {TracebackType: reducer}
    failed = attempt(pickler.dump, tb)
    return None if failed else _only_without_us(pickle.loads, file.getvalue())


@dataclasses.dataclass(slots=True)
class Plan:
    graph: Graph
    traits: PicklerTraits
    table: Table
    # The records that are plain data, by index.
    rows: dict[int, Row]
    # Portable if a receiver without us must run steps to get the root, and with it the chain.
    style: Style = direct
    bare_chain: bool = False
    # Otherwise what that receiver needs to construct the root.
    bare_root: object = None


class _Attempt:
    """One try at pickling what is not plain data. With `careful`, each value is judged first."""

    def __init__(self, plan: Plan, careful: bool, distrust: str | None) -> None:
        graph, traits, style = plan.graph, plan.traits, plan.style
        self.plan, self.traits = plan, traits
        values = Values(graph, lambda: traits, style, _as_it_is if careful else None, distrust)
        self.writer = Writer(graph, plan.table, values, style, plan.rows.__contains__)
        # Types that need no second look, since a large value is mostly more of the same.
        self.ordinary = set(_OURS)
        self.opaque: list[object] = []
        self.has_finalizers = False

    def reduce(self, obj: Any) -> Any:
        kind = type(obj)
        if kind in self.ordinary:
            return NotImplemented
        if kind is type or kind is FunctionType:
            return self.traits.reduce(obj)
        if issubclass(kind, BaseException):
            return self.writer.reduce(obj, self.writer.graph.adopt(obj))
        if kind is TracebackType:
            return reduce_traceback(obj, self.writer.style)
        self.has_finalizers |= hasattr(kind, "__del__")
        if self._hides_its_type(kind) and len(self.opaque) < MAX_LABELS:
            self.opaque.append(obj)
        elif not self.traits.can_send_code:
            self.ordinary.add(kind)
        return self.traits.reduce(obj)

    def _hides_its_type(self, kind: Any) -> bool:
        """A reducer may name only a function, and then the receiver cannot say what failed."""
        own = (
            kind.__reduce__ is not object.__reduce__
            or kind.__reduce_ex__ is not object.__reduce_ex__
        )
        return (own or kind in self.traits.table) and package_of(
            kind
        ) not in sys.stdlib_module_names

    def write(self, file: io.BytesIO) -> Notes:
        """Each inner pickle holds steps, links and the table. `open_sealed` opens them."""
        plan, writer = self.plan, self.writer
        pickler = self.traits.pickler(file, self.reduce)
        try:
            count = 0
            if plan.style is not direct or plan.bare_root is not None:
                # A receiver without us reads this one alone, so it cannot trip on a cause's value.
                pickler.dump(self._for_any_receiver())
                writer.style, count = direct, 1
            # The rows go first, since a value may hold one of their exceptions.
            rows = list(plan.rows.values())
            while writer.has_more():
                turns, links = writer.next_round()
                if rows:
                    step = steps.CHAIN, plan.table, rows, (), None
                    turns.insert(0, Call(direct(step, NO_PROGRAMS)))
                pickler.dump((turns, links, plan.table))
                rows, count = [], count + 1
            return count, self._labels(pickler) if self.opaque else {}, self.has_finalizers
        finally:
            writer.close()

    def _for_any_receiver(self) -> tuple[object, ...]:
        plan, writer = self.plan, self.writer
        if plan.bare_root is not None:
            return (), (), plan.table, (), plan.bare_root
        turns, links = writer.next_round() if plan.bare_chain else ([], [])
        turns = [writer.handle(0), *turns, Later(writer.drain)]
        return [*turns, *(_bare_chain(writer) if plan.bare_chain else ())], links, plan.table

    def _labels(self, pickler: Any) -> Labels:
        memo = pickler.memo.copy()
        kept = (obj for obj in self.opaque if id(obj) in memo)
        return {memo[id(obj)][0]: (name_of(type(obj)), None) for obj in kept}


def _as_it_is(obj: object) -> object:
    return obj


def _bare_chain(writer: Writer) -> list[Call]:
    """Steps that give a receiver without us the links and the frames."""
    calls = []
    for index, record in enumerate(writer.graph.records[:MAX_BARE_CHAIN]):
        links = {"__cause__": record.cause, "__context__": record.context}
        state = {name: None if i is None else writer.handle(i) for name, i in links.items()}
        state["__suppress_context__"] = record.suppress
        tb = traceback_of(record.source) if record.frames is not None else None
        state["__traceback__"] = _bare_traceback(tb)
        calls.append(_only_without_us(BaseException.__setstate__, writer.handle(index), state))
    return calls


def rows_for(graph: Graph, traits: PicklerTraits, table: Table) -> dict[int, Row]:
    by_value = traits.sends_class_whole if traits.can_send_code else None
    return plain_rows(graph, graph.order, table, by_value)


def seal(plan: Plan, file: io.BytesIO) -> Notes:
    graph = plan.graph
    if len(plan.rows) == len(graph.records):
        rows = list(plan.rows.values())
        message = (), links_of(graph, graph.order), plan.table, rows, plan.bare_root
        pickle.dump(message, file, PROTOCOL)
        return ONE_PICKLE
    return _seal_with_steps(plan, file)


def _seal_with_steps(plan: Plan, file: io.BytesIO) -> Notes:
    start = file.tell()

    def write(careful: bool, distrust: str | None = None) -> Notes:
        file.seek(start)
        file.truncate()
        return _Attempt(plan, careful, distrust).write(file)

    notes = attempt(write, False)
    if isinstance(notes, Caught):
        if file.closed:  # As happens when it cannot grow.
            raise MemoryError("there is no room to pickle this failure")
        notes = attempt(write, True)
    if isinstance(notes, Caught):
        notes = write(True, f"a value passed its trial and then failed ({notes.reason})")
    return notes
