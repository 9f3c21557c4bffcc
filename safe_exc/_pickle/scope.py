"""Write exceptions inside someone else's pickle.

There is no second try here, so a value that is more than plain data gets a trial first. A
`DumpScope` keeps the verdicts, and which exceptions were sent, for the rest of that dump.
"""

import io
import operator
import threading
import weakref
from types import TracebackType
from typing import Any

from .._model.layout import members_of
from .._model.native import ATOMS, cause_of, context_of
from .._policy.faults import must_withhold
from .._policy.gate import Gate, Outgoing
from .._util.attempt import Caught, attempt
from . import fallback, steps
from .as_data import is_untouched
from .caller import traits_of_caller
from .fallback import Programs
from .last_resort import or_withheld
from .rows import Table, has_plain_values, links_of, plain_rows
from .salvage import Salvage
from .steps import Call, Later, Reduction, Row
from .styles import Loader, direct, portable, same_as
from .tracebacks import reduce_traceback
from .traits import PLAIN, PicklerTraits
from .values import Values
from .writer import Writer


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.stack: list[weakref.ref[_Token]] = []


_scopes = _Scopes()


class _Token(Loader):
    """The loader of a scope's steps. The pickler's memo holds it until the dump is over."""

    def __init__(self, scope: "DumpScope") -> None:
        self.scope = scope
        self.times_pickled = 0

    def __reduce_ex__(self, protocol: object) -> Reduction:
        self.times_pickled += 1
        return super().__reduce_ex__(protocol)

    def __del__(self) -> None:
        self.scope.close()


class _WeakLoader(Loader):
    def __init__(self, token: "weakref.ref[_Token]") -> None:
        self.token = token

    def __reduce_ex__(self, protocol: object) -> Reduction:
        return same_as(self.token())


def current_token() -> _Token | None:
    """The token of this thread's newest scope that a pickler still holds."""
    stack = _scopes.stack
    while stack:
        if (token := stack[-1]()) is not None:
            return token
        stack.pop()
    return None


def new_token(scope: "DumpScope") -> _Token:
    token = _Token(scope)
    scope.token = weakref.ref(token)
    _scopes.stack.append(scope.token)
    return token


class DumpScope:
    """`asks_about` says whether a pickler with these traits will ask us about some object."""

    token: "weakref.ref[_Token]"

    def __init__(self, gate: Gate, asks_about: Any, traits: PicklerTraits | None) -> None:
        self.graph = graph = Outgoing(gate)
        self._asks_about = asks_about
        self._traits = gate.reducers.pickler = traits
        # The objects that lead to no entrypoint's policy, by id().
        self.searched: dict[int, Any] = {}
        # The causes that we have shown to the pickler, by index, and whether it gave them back.
        self._offered: dict[int, bool] = {}
        # How many records `_adopt_held` has been through.
        self._looked_into = 0
        values = Values(graph, self.traits, self._style_of_values, self._stand_for)
        self.writer = Writer(graph, {}, values, self._style)
        self.writer.is_offered = self._is_offered
        self.writer.guard = or_withheld if gate.rules.restricts else None
        self._annex: _Annex | None = None
        self._loader: _WeakLoader | None = None

    def traits(self) -> PicklerTraits:
        if self._traits is None:
            self._traits = self.graph.gate.reducers.pickler = traits_of_caller()
        return self._traits

    def _is_offered(self, exc: BaseException) -> bool:
        """Whether only the pickler itself can say what it does with `exc`."""
        traits = self._traits or PLAIN
        return traits.writes_itself(exc) if traits.known else bool(self._asks_about(exc, traits))

    def _style(self, row: Row, programs: Programs) -> Reduction:
        return portable(row, programs, self.token())

    def _style_of_values(self, row: Row, programs: Programs) -> Reduction:
        """We keep these steps, so they must not keep the token alive."""
        self._loader = self._loader or _WeakLoader(self.token)
        return portable(row, programs, self._loader)

    def _stand_for(self, obj: Any) -> object:
        """A proxy for an exception or traceback that the pickler would not ask us about."""
        if self._asks_about(obj, self.traits()):
            return obj
        if type(obj) is TracebackType:
            return Call(reduce_traceback(self.graph.gate, obj, self._style))
        return Later(lambda: same_as(self.writer.handle(self.graph.adopt(obj))))

    def is_concerned_with(self, exc: BaseException) -> bool:
        return self.writer.nesting > 0 or id(exc) in self.graph.index

    def reduce(self, exc: BaseException) -> Reduction:
        writer, graph = self.writer, self.graph
        if writer.nesting:
            index = graph.adopt(exc)
            return (
                self._take_back(exc, index) if index in self._offered else writer.reduce(exc, index)
            )
        if cause_of(exc) is not None or context_of(exc) is not None or members_of(exc):
            self.traits()  # The pickler has not seen those, and may have reducers for them.
        known, index = len(graph.records), graph.add_root(exc)
        record = graph.records[index]
        # Mere data, whose pickle people hash, must not have our pid in it.
        if record.frames is None and is_untouched(exc):
            for each in graph.records[known:]:
                each.origin = None if is_untouched(each.source) else each.origin
        is_linked = record.suppress or record.cause is not None or record.context is not None
        alone = not (is_linked or record.members or writer.values.prepare(index).holds_exceptions)
        if alone or index in writer.visits:
            return writer.reduce(exc, index)
        writer.nesting = 1
        turns = self.token(), writer.handle(index), Later(self._finish)
        return operator.getitem, (turns, 1)

    def _offer(self, indexes: list[int]) -> Reduction:
        """Show these causes to the pickler, so that its own reducers have their say.

        Whatever it writes for one goes into the table. If it has no reducer, it asks us.
        """
        self._offered.update(dict.fromkeys(indexes, False))
        table, handle = self.writer.table, self.writer.handle
        puts = (Call((operator.setitem, (table, index, handle(index)))) for index in indexes)
        return operator.getitem, ((*puts, Later(self._finish)), -1)

    def _take_back(self, exc: BaseException, index: int) -> Reduction:
        """The pickler has no reducer for this cause. Its values still belong in the annex."""
        self._offered[index], record = True, self.graph.records[index]
        if record.singleton or has_plain_values(record):
            return self.writer.reduce(exc, index)
        return self.writer.reserve(index)

    def _finish(self) -> Reduction:
        """Runs when the pickler has written all that it would have written without us."""
        try:
            return self._write_the_rest()
        except Exception as fault:
            if not must_withhold(fault, self.graph.gate.root):
                raise
        self.writer.covered, self.writer.nesting = len(self.graph.order), 0
        return tuple, ()

    def _write_the_rest(self) -> Reduction:
        if self.writer.has_postponed():
            return operator.getitem, ((Later(self.writer.drain), Later(self._finish)), 1)
        graph, writer = self.graph, self.writer
        start, annex = writer.covered, None
        if self._traits is not None and not self._traits.known:
            self._adopt_held()
        for index, was_given_back in self._offered.items():
            if not was_given_back:
                writer.visits.setdefault(index, 1)  # The pickler has written it in its own way.
        unsent = [index for index in graph.order[start:] if index not in writer.visits]
        new = [i for i in unsent if i not in self._offered and self._is_offered(graph.found[i])]
        if new:
            return self._offer(new)
        self._offered.clear()
        rows = plain_rows(graph, unsent, writer.table, writer.values.class_goes_by_value)
        if len(rows) < len(unsent):
            rows, annex = {}, self._write_annex(start)
        writer.covered, writer.nesting = len(graph.order), 0
        links = links_of(graph, graph.order[start:])
        row = steps.CHAIN, writer.table, tuple(rows.values()), links, annex, None
        return self._style(row, fallback.GIVE_LAST_ITEM)

    def _adopt_held(self) -> None:
        """Find the exceptions inside the causes' values, so that they are offered too."""
        graph = self.graph

        def adopt(obj: Any) -> object:
            if type(obj) is not TracebackType:
                graph.adopt(obj)
            return obj

        finder = Salvage(PLAIN, direct, adopt)
        finder.takes_reprs = False
        while self._looked_into < len(graph.records):
            record = graph.records[self._looked_into]
            if self._looked_into not in self.writer.visits and not has_plain_values(record):
                finder.carry((record.values(), record.recipe and record.recipe[1], record.state))
            self._looked_into += 1
        finder.close()

    def _write_annex(self, start: int) -> object:
        self._annex = self._annex or _Annex(self, None)
        written: object = attempt(self._annex.write, start)
        if isinstance(written, Caught):
            self._annex.close()
            self._annex = _Annex(
                self, f"a value passed its trial and then failed ({written.reason})"
            )
            written = attempt(self._annex.write, start)
        if isinstance(written, Caught):  # Out of memory. The rest is what plain pickle would send.
            self._annex.close()
            self._annex = written = None
        return written

    def close(self) -> None:
        """Break our own cycles, so that the failure's frames are freed at once."""
        self.writer.close()
        if self._annex is not None:
            self._annex.close()
            self._annex = None


class _Annex:
    """An inner pickle for the causes that hold more than plain data.

    Without us those values would not be in the pickle, so one that fails to load must not take the
    rest with it. What the outer pickler has been given is passed by reference, to keep identity.
    """

    def __init__(self, scope: DumpScope, distrust: str | None) -> None:
        graph, outer, traits = scope.graph, scope.writer, scope.traits()
        self._outer, self._traits = outer, traits if traits.known else PLAIN
        values = Values(graph, lambda: self._traits, direct, lambda obj: obj, distrust)
        self._writer = Writer(graph, outer.table, values, direct, self._was_sent)
        self._file = io.BytesIO()
        self._pickler = self._traits.pickler(self._file, self._reduce, self._refer)
        # The receiver's memo, which goes on from one piece of this pickle to the next.
        self._memo: Table = {}
        self._shared = {id(outer.table)}
        self._outside: list[object] = []
        self._start = self._stacks_seen = 0

    def _was_sent(self, index: int) -> bool:
        return index < self._start or index in self._outer.visits

    def _reduce(self, obj: Any) -> Any:
        if issubclass(type(obj), BaseException):
            return self._writer.reduce(obj, self._writer.graph.adopt(obj))
        if type(obj) is TracebackType:
            return reduce_traceback(self._writer.graph.gate, obj, direct)
        return self._traits.reduce(obj)

    def _refer(self, obj: object) -> int | None:
        salvage, persistent_id = self._outer.values.salvage, self._traits.persistent_id
        if type(obj) is bytes:  # Source lines travel once, in the outer pickle.
            self._stacks_seen, parts = self._outer.graph.packer.parts_since(self._stacks_seen)
            self._shared.update(map(id, parts))
        is_shared = id(obj) in self._shared or (
            salvage is not None
            and salvage.is_whole(obj)
            and not issubclass(type(obj), BaseException)
        )
        if is_shared or (persistent_id is not None and persistent_id(obj) is not None):
            self._outside.append(obj)
            return len(self._outside) - 1
        return None

    def write(self, start: int) -> tuple[Table, tuple[object, ...], bytes, int]:
        writer, records = self._writer, self._writer.graph.records
        for index in range(self._start, len(records)):
            if index in self._outer.visits:
                values = self._outer.values.prepare(index).record.values()
                self._shared.update(id(value) for value in values if type(value) not in ATOMS)
        self._start = writer.covered = start
        self._outside, count = [], 0
        self._file.seek(0)
        self._file.truncate()
        while writer.has_more():
            self._pickler.dump(writer.next_round()[0])
            count += 1
        return self._memo, tuple(self._outside), self._file.getvalue(), count

    def close(self) -> None:
        self._writer.close()
        vars(self).clear()
