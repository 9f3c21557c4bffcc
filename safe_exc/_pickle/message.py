"""Write an exception that is a whole message: ``dumps``, and the parcel that an engine sends.

Here we run the pickler ourselves, so we can try first and ask afterwards. A healthy value is
reduced once. Only if that dump fails do we look for the part to blame, and dump again.

The result is sealed: it is bytes, which only our loader opens. So the engine's own pickler and
unpickler never meet a value that could make them fail.
"""

import binascii
import functools
import io
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

from .._model.layout import layout_of
from .._model.native import traceback_of
from .._model.record import Record
from .._policy.failing_closed import must_withhold
from .._policy.gate import Gate, Outgoing, outgoing, plain_records
from .._policy.policy import PICKLE, Locals, Policy, with_keywords
from .._policy.size import fit, shrink
from .._traceback.stack import Stack
from .._util.attempt import Caught, log_ignored
from .._util.errors import DecodeError, require_exception
from . import fallback, short_way, steps
from . import format as fmt
from .format import PROTOCOL, Notes, ParcelRow, Piece, Row, Table
from .picklers import PLAIN, PicklerTraits
from .read import open_sealed
from .steps import Call, Later, Reduction
from .values import Pass, in_passes
from .write import Writer

MAX_BARE_CHAIN = 100
# The size that a failure is cut to when there is no memory to pickle all of it, and what we take
# its size to be, since we could not measure that.
SHORT_OF_MEMORY, TOO_LARGE = 1 << 18, 1 << 30
_ONE_PICKLE = tuple(Notes(pickles=1, labels={}, has_finalizers=False))


class _Message:
    """Seals one graph. A record of plain data is a row, and any other is a step."""

    # For a receiver without us: what it builds the root from, if that is a row. Otherwise, whether
    # the root is a step that it can run, and whether it gets the chain too.
    bare_root: tuple[Any, Any] | None = None
    is_portable = bare_chain = False

    def __init__(self, graph: Outgoing, traits: PicklerTraits, is_rehearsal: bool = False) -> None:
        self.graph, self.traits, self.is_rehearsal = graph, traits, is_rehearsal
        self.table: Table = {}
        self.handed_over: dict[int, tuple[object, Any]] = {}
        self.rows: dict[int, Row] = {}

    def with_rows(self) -> "_Message":
        """Make rows of the records that are plain data. Until then, each would go as a step."""
        goes_whole = self.traits.sends_class_whole if self.traits.can_send_code else None
        self.rows = steps.plain_rows(self.graph, self.graph.order, self.table, goes_whole)
        return self

    def seal(self, file: io.BytesIO) -> Row:
        """Write the pieces, and return their `Notes`."""
        graph = self.graph
        if len(self.rows) == len(graph.records):
            links, rows = steps.links_of(graph.records, graph.order), list(self.rows.values())
            pickle.dump(((), links, self.table, rows, self.bare_root), file, PROTOCOL)  # A `Piece`.
            return _ONE_PICKLE
        return in_passes(functools.partial(self._write, file, file.tell()))

    def _write(self, file: io.BytesIO, start: int, trust: Pass, reason: str) -> Row:
        if file.closed:  # As happens when it cannot grow.
            raise MemoryError("there is no room to pickle this failure")
        file.seek(start)
        file.truncate()
        writer = Writer(self.graph, self.table, self.rows, self.traits, file, trust, reason)
        writer.is_rehearsal, writer.handed_over = self.is_rehearsal, self.handed_over
        try:
            pickles, rows = 0, list(self.rows.values())
            if self.is_portable or self.bare_root is not None:
                # A receiver without us reads this one alone, so it cannot trip on a cause's value.
                writer.style = steps.portable
                writer.pickler.dump(tuple(self._for_any_receiver(writer)))
                writer.style, pickles = steps.direct, 1
            while writer.has_more():
                turns, links = writer.next_round()
                if rows:  # As a step that goes first, since a value may hold one of them.
                    row = fmt.CHAIN, *fmt.ChainRow(self.table, rows)
                    turns.insert(0, Call(steps.direct(row)))
                if turns or links:
                    writer.pickler.dump(tuple(Piece(turns, links, self.table)))
                    pickles, rows = pickles + 1, []
            return tuple(Notes(pickles, writer.labels(), writer.has_finalizers))
        finally:
            writer.close()

    def _for_any_receiver(self, writer: Writer) -> Piece:
        if self.bare_root is not None:
            return Piece((), (), self.table, bare_root=self.bare_root)
        turns, links = writer.next_round() if self.bare_chain else ([], [])
        turns.insert(0, writer.handle(0))
        if writer.values.trust is not Pass.FAST:  # Only a trial finds the nesting that postpones.
            turns.append(Later(writer.drain))
        return Piece([*turns, *(_bare_chain(writer) if self.bare_chain else ())], links, self.table)


def _bare_chain(writer: Writer) -> list[Call]:
    """Return the steps that give a receiver without us the links and the frames."""
    calls = []
    for index, record in enumerate(writer.graph.records[:MAX_BARE_CHAIN]):
        links = {"__cause__": record.cause, "__context__": record.context}
        state = {name: None if i is None else writer.handle(i) for name, i in links.items()}
        state.update(__suppress_context__=record.suppress, __traceback__=None)
        stack, tb = record.frames, traceback_of(record.source)
        if isinstance(stack, Stack) and tb is not None:
            state["__traceback__"] = steps.bare_traceback(
                stack, tb, writer.graph.gate.restricts(tb)
            )
        calls.append(steps.only_without_us(BaseException.__setstate__, writer.handle(index), state))
    return calls


# PARCELS


class Wrapping(NamedTuple):
    """How an engine's failure travels, and how it arrives. See `integrations.wrap`."""

    traits: PicklerTraits = PLAIN
    on_arrival: tuple[str, str] | None = None
    otherwise: tuple[Any, ...] | None = None
    bare_chain: bool = False


_Make = Callable[[_Message, Wrapping], Reduction]


def parcel_of(graph: Outgoing, wrapping: Wrapping) -> tuple[Reduction, Outgoing]:
    """Return a reduction that any receiver can load, and the records that it holds."""
    limit = graph.gate.rules.max_bytes
    try:
        if limit is None:
            return _parcel(_Message(graph, wrapping.traits), wrapping), graph
        # The programs for a receiver without us take room too, so under a tight limit they go.
        for make in (_parcel, _small_parcel, _parcel_for_us_alone):
            rehearsal = fit(graph, limit, functools.partial(_rehearse, make, wrapping))
            if rehearsal.size <= limit:
                break
        return rehearsal.for_real()
    except MemoryError as error:
        log_ignored(error)  # Leaving this block frees what the failed try had written.
    limit = min(limit or SHORT_OF_MEMORY, SHORT_OF_MEMORY)
    return shrink(
        graph, limit, functools.partial(_rehearse, _parcel, wrapping), TOO_LARGE
    ).for_real()


class _Rehearsal:
    """A parcel that is written in order to be measured, and so duplicates no descriptor."""

    def __init__(self, make: _Make, wrapping: Wrapping, graph: Outgoing) -> None:
        self._make, self._wrapping = make, wrapping
        self._message = _Message(graph, wrapping.traits, is_rehearsal=True)
        self._reduction = make(self._message, wrapping)
        self.size = steps.size_of(self._reduction) + 16  # Newer protocols add a few bytes.

    def for_real(self) -> tuple[Reduction, Outgoing]:
        graph, wrapping = self._message.graph, self._wrapping
        if self._message.handed_over:
            return self._make(_Message(graph, wrapping.traits), wrapping), graph
        return self._reduction, graph


def _rehearse(make: _Make, wrapping: Wrapping, graph: Outgoing) -> tuple[_Rehearsal, int]:
    rehearsal = _Rehearsal(make, wrapping, graph)
    return rehearsal, rehearsal.size


def _parcel(message: _Message, wrapping: Wrapping) -> Reduction:
    root = message.graph.records[0]
    if not (wrapping.bare_chain or root.members) and 0 in message.with_rows().rows:
        message.bare_root = _bare_root(root)
    else:
        message.rows, message.is_portable, message.bare_chain = {}, True, wrapping.bare_chain
    notes = message.seal(file := io.BytesIO())
    return _around(
        file.getvalue(), notes, root, message.bare_root, wrapping, message.graph.worker_line
    )


def plain_parcel(records: list[Record], wrapping: Wrapping, line: str | None) -> Reduction:
    """Do what `parcel_of` does, by the short way. `line` is that of the ``<worker>`` frame."""
    bare_root = _bare_root(records[0])
    short_way.seal(records, file := io.BytesIO(), bare_root)
    return _around(file.getvalue(), _ONE_PICKLE, records[0], bare_root, wrapping, line)


def _bare_root(root: Record) -> tuple[Any, Any]:
    return steps.bare_call(root, None)[1], steps.bare_state(root)


def _around(
    payload: bytes, notes: Row, root: Record, bare_root: Any, wrapping: Wrapping, line: str | None
) -> Reduction:
    """Return the step that opens `payload`, with the programs for a receiver without us."""
    otherwise = wrapping.otherwise or (None,)
    name = bare_root and layout_of(root.cls).bare_name
    has_state = bare_root is not None and bare_root[1] is not None
    programs = fallback.for_parcel(name, has_state, otherwise[0] is not None)
    row = payload, notes, wrapping.on_arrival, otherwise[0], otherwise[1:]  # A `ParcelRow`.
    return steps.portable((fmt.PARCEL, *row, line, steps.describe(root)), programs)


def _small_parcel(message: _Message, wrapping: Wrapping) -> Reduction:
    """Make a parcel that gives a receiver without us only a description, to save room."""
    ours = _parcel_for_us_alone(message, wrapping)
    theirs = Exception, (ascii(steps.describe(message.graph.records[0]))[1:-1][:60],)
    return steps.first_loadable(Call(ours), Call(theirs)).reduction


def _parcel_for_us_alone(message: _Message, wrapping: Wrapping) -> Reduction:
    notes = message.with_rows().seal(file := io.BytesIO())
    return steps.direct((fmt.PARCEL, *ParcelRow(file.getvalue(), notes)))


# DUMPS AND LOADS

# The bytes of `dumps` are one pickle. It pushes our name and a CRC-32 of the rest, pops them again,
# and then runs a SEALED step. It is written by hand so that the payload is never copied: we leave
# room for the payload's size and for the checksum, and fill those in at the end.
_HEADER = pickle.PROTO + b"\x05" + pickle.SHORT_BINBYTES + b"\x0csafe_exc"
_BODY = len(_HEADER) + 5
_STEP = pickle.PROTO + b"\x05" + pickle.GLOBAL + b"safe_exc._wire\nload\n" + pickle.MARK
_STEP += b"".join(pickle.BININT1 + bytes([n]) for n in (fmt.VERSION, fmt.SEALED))
_OPENING = _HEADER + bytes(4) + pickle.POP + _STEP + pickle.BINBYTES8 + bytes(8)
_SIZE = slice(len(_OPENING) - 8, len(_OPENING))
_CHECKSUM = slice(len(_HEADER), _BODY - 1)


def _ending(notes: Row) -> bytes:
    return pickle.dumps(notes, 2)[2:-1] + pickle.TUPLE + pickle.REDUCE + pickle.STOP


_USUAL_ENDING = _ending(_ONE_PICKLE)


def dumps(
    exc: BaseException, *, locals: Locals | None = None, policy: Policy | None = None
) -> bytes:
    """Return `exc`, with its chain and frames, as bytes for `loads`. Changes nothing global.

    `policy` says what may leave. With ``locals=True``, each frame carries short reprs of its
    locals, with secrets masked.
    """
    require_exception(exc, "dumps")
    if locals is not None or policy is not None:
        policy = with_keywords(policy, locals=locals)
    try:
        if policy is None and (records := plain_records(PICKLE, exc)):
            return _encode_plain(records)
        graph = outgoing(Gate(PICKLE, exc, policy))
        if (limit := graph.gate.rules.max_bytes) is None:
            return _encode(graph)
        return fit(graph, limit, lambda graph: (data := _encode(graph), len(data)))
    except Exception as fault:
        if not must_withhold(fault, exc, policy):
            raise
    body = pickle.dumps(Call(steps.reduce_withheld(exc)), PROTOCOL)
    return _HEADER + binascii.crc32(body).to_bytes(4, "big") + pickle.POP + body


def _encode(graph: Outgoing) -> bytes:
    file = io.BytesIO()
    file.write(_OPENING)
    return _framed(file, _Message(graph, PLAIN).with_rows().seal(file))


def _encode_plain(records: list[Record]) -> bytes:
    file = io.BytesIO()
    file.write(_OPENING)
    short_way.seal(records, file)
    return _framed(file, _ONE_PICKLE)


def _framed(file: io.BytesIO, notes: Row) -> bytes:
    """End a file that has the opening and a payload, and fill in the size and the checksum."""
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
    if not data.startswith(_HEADER) and not _HEADER.startswith(data):
        raise DecodeError("at byte 0: the data does not start with the header that dumps() writes")
    body = memoryview(data)[_BODY:]
    if not data.startswith(binascii.crc32(body).to_bytes(4, "big") + pickle.POP, len(_HEADER)):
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
