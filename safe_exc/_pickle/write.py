"""Hand a graph of records to one pickler, as one step for each exception.

We do not call the pickler for each exception. We give it objects, and it calls us back as it meets
them. Each exception has one such object, its handle: the exception itself if the pickler found it,
and otherwise a `Later`. The pickler remembers what it wrote for a handle, so an exception that is
met twice arrives as one object.

An exception's values are written before its step runs, so an exception inside one of them is
written as the pickler meets it. Causes and contexts are not written that way, since pickle would
recurse once for each. They go in rounds, side by side in a list, and are linked by key at the end.
"""

import copyreg
import operator
import sys
from collections.abc import Iterator
from types import TracebackType
from typing import Any

from .._model.classes import is_exception_class, is_importable, named_by
from .._model.freezing import must_freeze_unseen
from .._model.layout import layout_of
from .._model.native import ATOMS
from .._model.own_pickling import has_own_reducer
from .._model.placeholder import Placeholder
from .._model.record import Record
from .._model.synthetic import is_stand_in, real_class
from .._policy.gate import Outgoing
from .._util.attempt import or_else
from .._util.order import post_order
from . import fallback, steps
from . import format as fmt
from .fallback import Programs
from .format import BareEnd, Link, Row, Table
from .picklers import PicklerTraits
from .salvage import Salvage
from .scan import has_plain_values
from .steps import Call, Helper, Later, Reduction, bare_call, describe

# Exceptions inside each other's values, beyond which the rest wait for a later round.
MAX_NESTING = 12
_PICKLING = ("__reduce__", "__reduce_ex__", "__getstate__")


class Prepared:
    """A record whose values are ready for the pickler."""

    # The class itself, where the pickler sends it whole.
    by_value: type | None = None
    # A trial has seen, or could not rule out, exceptions inside its values.
    holds_exceptions = False

    def __init__(self, record: Record, is_plain: bool) -> None:
        self.record = record
        # Nothing in it can fail to load, or lead to another exception.
        self.is_plain = is_plain


class _Marker(Helper):
    """Tells us that the pickler has got this far."""

    reached = False

    def __reduce_ex__(self, protocol: object) -> Reduction:
        self.reached = True
        return tuple, ()


class Writer:
    """The base of `message.InnerPickler`, and of `embedded.Scope`."""

    # Whether each value gets a trial first, and if so, why only builtin data is to pass it.
    is_careful = True
    distrust: str | None = None
    # Whether a receiver without us must be able to run the steps.
    is_portable = False
    # How many exceptions the pickler is in the middle of, and how much of the graph's order the
    # rounds have covered.
    nesting = covered = 0
    _values: "Values | None" = None

    def __init__(self, graph: Outgoing, table: Table) -> None:
        self.graph, self.table = graph, table
        # How often the pickler has asked about each index. More than once means a cycle.
        self.visits: dict[int, int] = {}
        self.handles: dict[int, object] = {}
        self.postponed: list[int] = []
        self._prepared: dict[int, Prepared] = {}

    # What a subclass decides.

    def traits(self) -> PicklerTraits:
        raise NotImplementedError

    def step(self, row: Row, programs: Programs) -> Reduction:
        return steps.portable(row, programs) if self.is_portable else steps.direct(row)

    def kept_step(self, row: Row, programs: Programs) -> Reduction:
        """A step for a value, which this writer keeps."""
        return self.step(row, programs)

    def is_in_table(self, index: int) -> bool:
        """Whether the receiver gets this exception by some other means."""
        return False

    def new_handle(self, index: int) -> object:
        return self.later(index, self._visit)

    def later(self, index: int, reduce: Any) -> Later:
        return Later(reduce, index)

    def stand_for(self, obj: Any) -> object:
        """What the pickler must be given for an exception or a traceback inside a value."""
        return obj

    # Records.

    def values(self) -> "Values":
        self._values = self._values or Values(self)
        return self._values

    def sends_class_whole(self, cls: type[BaseException]) -> bool:
        if layout_of(cls).static or not self.traits().can_send_code:
            return False
        return not is_stand_in(cls) and self.values().goes_whole(real_class(cls))

    def prepare(self, index: int, depth: int = 0) -> Prepared:
        prepared = self._prepared.get(index)
        if prepared is None:
            record = self.graph.records[index]
            is_plain = has_plain_values(record)
            prepared = self._prepared[index] = Prepared(record, is_plain)
            if self.sends_class_whole(record.cls):
                prepared.by_value, prepared.is_plain = real_class(record.cls), False
            if not is_plain and (self.is_careful or _has_parts_to_name(record)):
                self.values().carry(prepared, depth)
        return prepared

    # Steps.

    def reduce(self, exc: BaseException, index: int) -> Reduction:
        """The answer to a pickler that has met `exc`, whose record has this index."""
        if self.is_in_table(index) or self.handles.setdefault(index, exc) is not exc:
            return steps.same_as(self.handle(index))
        return self._visit(index)

    def handle(self, index: int) -> object:
        if index not in self.handles:
            look_up = self.is_in_table(index) and Call((operator.getitem, (self.table, index)))
            self.handles[index] = look_up or self.new_handle(index)
        return self.handles[index]

    def _visit(self, index: int) -> Reduction:
        """A pickler remembers an object only after it has written the arguments of its reduction.

        So with ``exc.task.error = exc``, it asks about `exc` again while it writes ``task``. That
        time it gets an empty instance, which the first answer's step then fills.
        """
        visits = self.visits[index] = self.visits.get(index, 0) + 1
        prepared = self.prepare(index)
        if visits > 1:  # On the third, it is the recipe itself that leads back here.
            return self.reference(index, prepared, with_recipe=visits == 2)
        if prepared.holds_exceptions and self.nesting > MAX_NESTING:
            self.postponed.append(index)
            return self.reference(index, prepared, with_recipe=False)
        return self._exception(index)

    def _exception(self, index: int) -> Reduction:
        prepared = self._prepared[index]
        record, by_value, programs = prepared.record, prepared.by_value, steps.NO_PROGRAMS
        members = self._members(record) if record.members else None
        row = steps.row_of(self.graph, record, self.table, index, by_value, members)
        if self.is_portable:
            func, args = bare_call(record, members and members[1])
            func, state = by_value if func is None else func, steps.bare_state(record)
            name = layout_of(record.cls).bare_name if func is None else None
            # A value may have needed the instance before its constructor could run.
            shared = not prepared.is_plain or members is not None
            programs = fallback.for_exception(name, True, shared, state is not None)
            row += BareEnd(func, args, state, describe(record))
        if not prepared.holds_exceptions:
            return self.step(row, programs)
        self.nesting += 1
        return *self.step(row, programs), None, self._after_values()

    def _after_values(self) -> Iterator[object]:
        """A reduction's fourth item is an iterator of things to append to the object.

        The pickler reads it after it has written the arguments, so an empty generator there tells
        us when that is done, and adds nothing to the pickle.
        """
        self.nesting -= 1
        yield from ()

    def reference(self, index: int, prepared: Prepared, *, with_recipe: bool) -> Reduction:
        """An instance for a value to hold, which the exception's own step fills later."""
        record, by_value = prepared.record, prepared.by_value
        layout, freeze = layout_of(record.cls), must_freeze_unseen(record)
        members = self._members(record) if record.members else None
        # As in the bare pickle, a value that reads the instance while it loads finds its args.
        with_recipe = with_recipe and not record.singleton and bool(record.recipe or not members)
        recipe = bare_call(record, None) if with_recipe else None
        row = fmt.ReferenceRow(
            self.table, index, layout.packed_name, by_value, record.group, members, recipe, freeze
        )
        constructed = bool(with_recipe or members)
        func, args = bare_call(record, members and members[1]) if constructed else (None, ())
        end = BareEnd(by_value if func is None else func, args, None, describe(record))
        name = layout.bare_name if end.func is None else None
        programs = fallback.for_exception(name, constructed, shared=True, with_state=False)
        return self.step((fmt.REFERENCE, *row, *end), programs)

    def _members(self, record: Record) -> tuple[list[object], list[object]]:
        """The handles of the groups further down, innermost first, and then of the members.

        With the inner groups written already, the pickler does not recurse through them.
        """
        records = self.graph.records

        def new_groups(group: Record) -> list[int]:
            return [i for i in group.members if records[i].members and self._is_new(i)]

        below = post_order(new_groups(record), lambda index: new_groups(records[index]))[0]
        return [self.handle(i) for i in below], [self.handle(i) for i in record.members]

    def _is_new(self, index: int) -> bool:
        return index not in self.visits and not self.is_in_table(index)

    # Rounds.

    def has_more(self) -> bool:
        return bool(self.postponed) or self.covered < len(self.graph.order)

    def next_round(self) -> tuple[list[object], list[Link]]:
        """What is still to be pickled, and the links of the records found since the last round."""
        found = self.graph.order[self.covered :]
        self.covered += len(found)
        turns = self._take_postponed() + [self.handle(i) for i in found if self._is_new(i)]
        return turns, steps.links_of(self.graph, found)

    def _take_postponed(self) -> list[object]:
        postponed, self.postponed = self.postponed, []
        return [self.later(index, self._exception) for index in postponed]

    def drain(self) -> Reduction:
        """The reduction of a list of the postponed exceptions, and of those that they postpone."""
        return list, (), None, self._postponed_turns()

    def _postponed_turns(self) -> Iterator[object]:
        """A pickler may take many items from an iterator before it writes the first of them.

        If we stopped then, we would miss what those items postpone. So we feed it None until it
        has written a marker that follows them.
        """
        while self.postponed:
            yield from self._take_postponed()
            yield (marker := _Marker())
            while not marker.reached:
                yield None

    def close(self) -> None:
        """Break our own cycles, so that the failure's frames are freed at once."""
        if self._values is not None and self._values.salvage is not None:
            self._values.salvage.close()
        self._values = None
        self.handles.clear()
        self._prepared.clear()


class Values:
    """Turns the values of a writer's records into what its pickler can be given."""

    def __init__(self, writer: Writer) -> None:
        self._writer, self._traits, self._style = writer, writer.traits(), writer.kept_step
        self.salvage: Salvage | None = None
        self._goes_whole: dict[int, bool] = {}
        # The exceptions inside each value, by its id(), and those inside the value being judged.
        self._held: dict[int, list[BaseException]] = {}
        self._met: list[BaseException] = []

    def carry(self, prepared: Prepared, depth: int) -> None:
        writer, record = self._writer, prepared.record.copy()
        prepared.record, cls, lost = record, record.cls, dict[str, None]()
        untouched = self._in_the_bare_pickle(record)
        # The exceptions that its message may quote.
        quoted: list[BaseException] = []

        def carry(name: str, value: object, *, shown: bool = False) -> Any:
            if type(value) in ATOMS or type(value) is Call:
                return value
            if type(value) is Placeholder:
                return Call(steps.reduce_placeholder(value, self._style))
            if id(value) in untouched:
                prepared.holds_exceptions = True
                return value
            if prepared.by_value is None:
                sentinel = or_else(None, _sentinel_name, value, cls)
                if sentinel is not None and not self._traits.persistent_id:
                    return Call(steps.reduce_global(*sentinel, self._style))
            if not writer.is_careful:
                return value
            self._met = self._held.setdefault(id(value), [])
            carried, lossy = self._judge().carry(value)
            if lossy:
                lost[name] = None
            if self._met:
                prepared.holds_exceptions = True
                quoted.extend(self._met if shown or not layout_of(cls).builtin_str else ())
            return carried

        if record.recipe is not None:
            func, args = record.recipe
            if func is not cls and func is not real_class(cls):
                func = carry("recipe", self._by_name(func))
            record.recipe = func, tuple([carry("recipe", self._by_name(arg)) for arg in args])
        record.args = tuple([carry("args", arg, shown=True) for arg in record.args])
        if record.fields:
            record.fields = {k: carry(k, v, shown=True) for k, v in record.fields.items()}
        if record.attributes:
            record.attributes = {
                k if type(k) is str else carry("key", k): carry(k if type(k) is str else "key", v)
                for k, v in record.attributes.items()
            }
        if record.state is not None:
            state, items, pairs, setter = (carry("state", part) for part in record.state)
            record.state = state, items, pairs, setter
        if quoted and depth < MAX_NESTING:  # If one of them prints differently, so will this one.
            others = (writer.prepare(writer.graph.adopt(exc), depth + 1) for exc in quoted)
            if any(other.record.lost for other in others):
                lost["args"] = None
        if lost:
            record.message = writer.graph.gate.message(record)
            record.lost = tuple(dict.fromkeys((*record.lost, *lost)))

    def _in_the_bare_pickle(self, record: Record) -> set[int]:
        """For a pickler that we cannot imitate: the values that it would be given without us.

        A trial would prove nothing about those, so they go to it as they are.
        """
        if self._traits.known:
            return set()
        values = [*record.args, *(record.state or ()), *(record.recipe or (None, ()))[1]]
        if not has_own_reducer(real_class(record.cls)):
            values += (record.attributes or {}).values()
        return set(map(id, values))

    def _judge(self) -> Salvage:
        if self.salvage is None:
            self.salvage = Salvage(self._traits, self._style, self._meet, self._writer.distrust)
            # The repr of a container would quote the exceptions in it, which are not yet redacted.
            self.salvage.takes_reprs = not self._writer.graph.gate.redacts()
        return self.salvage

    def _meet(self, obj: Any) -> object:
        if type(obj) is not TracebackType:
            self._met.append(obj)
        return self._writer.stand_for(obj)

    def goes_whole(self, code: Any) -> bool:
        """Whether the pickler will send this class or function itself, and not only its name."""
        if not self._traits.can_send_code or self._writer.distrust is not None:
            return False
        if id(code) not in self._goes_whole:
            self._goes_whole[id(code)] = self._traits.sends_whole(code) and (
                not self._writer.is_careful or self._judge().carry(code)[0] is code
            )
        return self._goes_whole[id(code)]

    def _by_name(self, obj: Any) -> object:
        """Name a recipe's classes and functions, so that one which is missing breaks nothing."""
        owner = named_by(obj)
        if owner is None or self.goes_whole(owner):
            return obj
        if is_exception_class(obj):
            return Call(steps.reduce_class(obj, self._style))
        module, qualname = str(owner.__module__), owner.__qualname__
        if not is_importable(owner, module, qualname):
            return obj
        qualname += f".{obj.__name__}" if owner is not obj else ""
        return Call(steps.reduce_global(module, qualname, self._style))


def _has_parts_to_name(record: Record) -> bool:
    """Whether it has a recipe, a placeholder, or a value that may be a sentinel."""
    values = record.values()
    has_steps = record.recipe is not None or Placeholder in map(type, values)
    return has_steps or any(map(_may_be_sentinel, values))


def _may_be_sentinel(value: object) -> bool:
    """Whether it has no attributes, and its class no say in how it is made or pickled."""
    kind = type(value)
    if kind.__new__ is not object.__new__:
        return False
    if kind.__dictoffset__ and or_else(1, object.__getattribute__, value, "__dict__"):
        return False
    return all(getattr(kind, name, None) is getattr(object, name, None) for name in _PICKLING)


def _sentinel_name(value: object, cls: type) -> tuple[str, str] | None:
    """The name of a stateless marker in the exception's module, such as ``UNSET = object()``.

    The class's code tests it with ``is``, and pickle would make a copy that fails that test.
    """
    kind = type(value)
    if not _may_be_sentinel(value):
        return None
    if value.__reduce_ex__(4)[:3] != (copyreg.__newobj__, (kind,), None):  # type: ignore[attr-defined]
        return None
    for module in dict.fromkeys(base.__module__ for base in cls.__mro__):
        if module not in ("builtins", "__main__") and module in sys.modules:
            for name, found in vars(sys.modules[module]).copy().items():
                if found is value:
                    return module, name
    return None
