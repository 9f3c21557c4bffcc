"""An exception as a whole message: inner pickles that our own loader opens.

Here we run the pickler, so we try first and ask afterwards. A healthy value is reduced once. Only
if that dump fails do we look for the part to blame, and dump again.
"""

import binascii
import io
import pickle
import sys
from types import FunctionType, TracebackType
from typing import Any, NamedTuple

from .._model.capture import capture
from .._model.graph import Graph
from .._model.layout import layout_of
from .._model.native import traceback_of
from .._model.reducers import displaced_reducer
from .._traceback.sites import walk
from .._traceback.stack import Stack, stack_of
from .._util.attempt import Caught, attempt
from .._util.errors import DecodeError, require_exception
from .._util.text import name_of, package_of
from . import fallback, steps
from .reader import open_sealed
from .rows import Table, bare_call, bare_state, describe, links_of, plain_rows
from .steps import Call, Later, Reduction, Row
from .styles import NO_PROGRAMS, Loader, Style, direct, portable
from .tolerant import Labels
from .traits import PLAIN, PROTOCOL, PicklerTraits
from .values import Values
from .writer import Writer

MAX_LABELS = 1000
MAX_BARE_CHAIN = 100
_OURS = frozenset({Call, Later, Loader})

# How many pickles there are, the labels, and whether any value has a finaliser.
Notes = tuple[int, Labels, bool]
_ONE_PICKLE: Notes = 1, {}, False


def reduce_traceback(tb: TracebackType, style: Style = portable) -> Reduction:
    return reduce_stack(stack_of(tb), tb, None, style)


def reduce_stack(
    stack: Stack, tb: TracebackType, last: int | None, style: Style = portable
) -> Reduction:
    """The `last` frames of a traceback, or all of them."""
    if last is not None:
        stack, tb = Stack(stack.sites[-last:]), list(walk(tb))[-last:][0]
    bare = None if style is direct else _bare_traceback(tb)
    return style((steps.TRACEBACK, stack.pack(), bare), fallback.GIVE_LAST_ITEM)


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


class _Plan(NamedTuple):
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

    def __init__(self, plan: _Plan, careful: bool, distrust: str | None) -> None:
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
        elif self.traits.override is None:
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
            before = [Call(direct((steps.CHAIN, plan.table, rows, (), None), NO_PROGRAMS))]
            while writer.has_more():
                turns, links = writer.next_round()
                pickler.dump((before + turns if rows else turns, links, plan.table))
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
        state["__traceback__"] = _bare_traceback(traceback_of(record.source))
        calls.append(_only_without_us(BaseException.__setstate__, writer.handle(index), state))
    return calls


def _plain_rows(graph: Graph, traits: PicklerTraits, table: Table) -> dict[int, Row]:
    by_value = traits.sends_class_whole if traits.can_send_code else None
    return plain_rows(graph, graph.order, table, by_value)


def _seal(plan: _Plan, file: io.BytesIO) -> Notes:
    graph = plan.graph
    if len(plan.rows) == len(graph.records):
        rows = list(plan.rows.values())
        message = (), links_of(graph, graph.order), plan.table, rows, plan.bare_root
        pickle.dump(message, file, PROTOCOL)
        return _ONE_PICKLE
    start = file.tell()

    def write(careful: bool, distrust: str | None = None) -> Notes:
        file.seek(start)
        file.truncate()
        return _Attempt(plan, careful, distrust).write(file)

    notes = attempt(write, False)
    if isinstance(notes, Caught):
        notes = attempt(write, True)
    if isinstance(notes, Caught):
        notes = write(True, f"a value passed its trial and then failed ({notes.reason})")
    return notes


def parcel_reduction(
    graph: Graph,
    traits: PicklerTraits,
    on_arrival: tuple[str, str] | None,
    without_us: tuple[Any, ...] | None,
    *,
    bare_chain: bool,
) -> Reduction:
    """An engine's failure. A receiver without us calls ``func(exc, *extra)`` from `without_us`."""
    file, root = io.BytesIO(), graph.records[0]
    table: Table = {}
    rows = {} if bare_chain else _plain_rows(graph, traits, table)
    name, state = None, None
    if 0 in rows and not root.members:
        name, state = layout_of(root.cls).name[:2], bare_state(root)
        plan = _Plan(graph, traits, table, rows, bare_root=(bare_call(root, None)[1], state))
    else:
        plan = _Plan(graph, traits, table, {}, portable, bare_chain)
    notes = _seal(plan, file)
    func, *extra = without_us or (None,)
    row = steps.PARCEL, file.getvalue(), notes, on_arrival, func, tuple(extra), describe(root)
    programs = fallback.for_parcel(name, state is not None, func is not None)
    return portable(row, programs)


# The bytes of `dumps` are one pickle. It pushes our name and a CRC-32 of the rest, pops them again,
# and then runs a SEALED step. It is written by hand so that the payload is never copied.
_HEADER = pickle.PROTO + b"\x05" + pickle.SHORT_BINBYTES + b"\x0csafe_exc"
_BODY = len(_HEADER) + 5
_STEP = pickle.PROTO + b"\x05" + pickle.GLOBAL + b"safe_exc._wire\nload\n" + pickle.MARK
_STEP += b"".join(pickle.BININT1 + bytes([n]) for n in (steps.VERSION, steps.SEALED))
_OPENING = _HEADER + bytes(4) + pickle.POP + _STEP + pickle.BINBYTES8 + bytes(8)
_CLOSING = pickle.TUPLE + pickle.REDUCE + pickle.STOP
_SIZE = slice(len(_OPENING) - 8, len(_OPENING))
_CHECKSUM = slice(len(_HEADER), _BODY - 1)


def _ending(notes: Notes) -> bytes:
    return pickle.dumps(notes, 2)[2:-1] + _CLOSING


_USUAL_ENDING = _ending(_ONE_PICKLE)


def dumps(exc: BaseException, *, locals: bool = False) -> bytes:
    """Return `exc`, with its chain and frames, as bytes for `loads`. Changes nothing global.

    With ``locals=True``, each frame carries short reprs of its locals, with secrets masked.
    """
    require_exception(exc, "dumps")
    graph, file = capture(exc, with_locals=locals), io.BytesIO()
    table: Table = {}
    file.write(_OPENING)
    notes = _seal(_Plan(graph, PLAIN, table, plain_rows(graph, graph.order, table, None)), file)
    size = file.tell() - len(_OPENING)
    file.write(_USUAL_ENDING if notes == _ONE_PICKLE else _ending(notes))
    with file.getbuffer() as view:
        view[_SIZE] = size.to_bytes(8, "little")
        view[_CHECKSUM] = binascii.crc32(view[_BODY:]).to_bytes(4, "big")
    return file.getvalue()


def is_dumps_data(data: bytes) -> bool:
    return data.startswith(_HEADER)


def loads(data: bytes | bytearray | memoryview) -> BaseException:
    """Return the exception that `dumps` stored, or raise `DecodeError`.

    This is pickle, and runs what the data says: use it only on data from a sender that you trust.
    """
    if not isinstance(data, (bytes, bytearray, memoryview)):
        raise DecodeError(f"loads() takes the bytes from dumps(), but got {type(data).__name__}")
    data = bytes(data)
    if not _HEADER.startswith(data[: len(_HEADER)]):
        raise DecodeError("at byte 0: the data does not start with the header that dumps() writes")
    body = memoryview(data)[_BODY:]
    if data[len(_HEADER) : _BODY] != binascii.crc32(body).to_bytes(4, "big") + pickle.POP:
        raise DecodeError(
            f"the checksum at byte {len(_HEADER)} does not match: "
            f"these {len(data)} bytes are truncated or damaged"
        )
    try:
        if data.startswith(_STEP, _BODY) and data.endswith(_USUAL_ENDING):
            # What that step would do, without a copy of the payload.
            exc = open_sealed(body[len(_OPENING) - _BODY :], _ONE_PICKLE)
        else:
            exc = pickle.loads(body)
    except DecodeError:
        raise
    except Exception as error:
        reason = Caught(error).reason
        raise DecodeError(f"the pickle at byte {_BODY} does not load: {reason}") from error
    if not isinstance(exc, BaseException):
        raise DecodeError(
            f"the pickle at byte {_BODY} holds {type(exc).__name__}, not an exception"
        )
    return exc
