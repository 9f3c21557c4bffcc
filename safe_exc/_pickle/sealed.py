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

from .._model.native import traceback_of
from .._policy.gate import Outgoing
from .._policy.own_reducers import kept_out
from .._traceback.stack import Stack
from .._util.attempt import Caught, attempt
from .._util.text import name_of, package_of
from . import steps
from .rows import Table, links_of, plain_rows
from .sealing_traits import CodeCheck
from .steps import Call, Later, Row
from .styles import NO_PROGRAMS, Loader, LoaderOptions, Style, direct, reduce_placeholder
from .tolerant import Labels
from .tracebacks import bare_traceback, only_without_us, reduce_traceback
from .traits import PROTOCOL, PicklerTraits
from .values import Values
from .writer import Writer

MAX_LABELS = 1000
MAX_BARE_CHAIN = 100
# More bytes than it takes to say where a duplicated descriptor can be collected.
HANDOVER_SIZE = 400
_OURS = frozenset({Call, Later, Loader, LoaderOptions})

# How many pickles there are, the labels, and whether any value has a finaliser.
Notes = tuple[int, Labels, bool]
ONE_PICKLE: Notes = 1, {}, False


@dataclasses.dataclass(slots=True)
class Plan:
    graph: Outgoing
    traits: PicklerTraits
    table: Table
    # The records that are plain data, by index.
    rows: dict[int, Row]
    # Portable if a receiver without us must run steps to get the root, and with it the chain.
    style: Style = direct
    bare_chain: bool = False
    # Otherwise what that receiver needs to construct the root.
    bare_root: object = None
    # By id(): each socket or pipe with its reduction, which duplicates it and so is made only once.
    handed_over: dict[int, tuple[object, Any]] = dataclasses.field(default_factory=dict)
    # Whether the result is only measured. Nobody would collect those duplicates, so none is made.
    is_rehearsal: bool = False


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
        self.code_check = CodeCheck(graph.gate, traits) if traits.can_send_code else None

    def reduce(self, obj: Any) -> Any:
        kind = type(obj)
        if kind in self.ordinary:
            return NotImplemented
        traits, graph, style = self.traits, self.plan.graph, self.writer.style
        if issubclass(kind, BaseException):
            return self.writer.reduce(obj, graph.adopt(obj))
        if kind is TracebackType:
            return reduce_traceback(graph.gate, obj, style)
        if traits.keeps_out is not None and traits.keeps_out(obj):
            return reduce_placeholder(kept_out(obj), style)
        if self.code_check is not None and (by_name := self.code_check.by_name(obj, style)):
            return by_name
        if kind is type or kind is FunctionType:
            return traits.reduce(obj)
        if traits.hands_over(obj):
            return self._hand_over(obj)
        self.has_finalizers |= hasattr(kind, "__del__")
        if self._hides_its_type(kind) and len(self.opaque) < MAX_LABELS:
            self.opaque.append(obj)
        elif not (traits.can_send_code or traits.keeps_out or kind in traits.table):
            self.ordinary.add(kind)
        return traits.reduce(obj)

    def _hand_over(self, obj: Any) -> Any:
        plan = self.plan
        self.has_finalizers |= hasattr(type(obj), "__del__")
        if id(obj) not in plan.handed_over:
            if plan.is_rehearsal:
                plan.handed_over[id(obj)] = obj, (len, (bytes(HANDOVER_SIZE),))
            else:
                plan.handed_over[id(obj)] = obj, self.traits.table[type(obj)](obj)
        return plan.handed_over[id(obj)][1]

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
        stack, tb = record.frames, traceback_of(record.source)
        state["__traceback__"] = None
        if isinstance(stack, Stack) and tb is not None:
            state["__traceback__"] = bare_traceback(stack, tb, writer.graph.gate.restricts(tb))
        calls.append(only_without_us(BaseException.__setstate__, writer.handle(index), state))
    return calls


def rows_for(graph: Outgoing, traits: PicklerTraits, table: Table) -> dict[int, Row]:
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
