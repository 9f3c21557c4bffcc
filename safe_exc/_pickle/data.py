"""``dumps`` and ``loads``: a sealed message, behind a header and a checksum."""

import binascii
import io
import pickle

from .._policy.faults import must_withhold
from .._policy.gate import Gate, Outgoing, outgoing
from .._policy.policy import Locals, Policy, with_keywords
from .._policy.rules import PICKLE
from .._policy.shrink import fit
from .._util.attempt import Caught
from .._util.errors import DecodeError, require_exception
from . import steps
from .last_resort import withheld_reduction
from .reader import open_sealed
from .rows import Table, plain_rows
from .sealed import ONE_PICKLE, Notes, Plan, seal
from .steps import Call
from .traits import PLAIN, PROTOCOL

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


_USUAL_ENDING = _ending(ONE_PICKLE)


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
        graph = outgoing(Gate(PICKLE, exc, policy))
        if (limit := graph.gate.rules.max_bytes) is None:
            return _encode(graph)
        return fit(graph, limit, lambda graph: (data := _encode(graph), len(data)))
    except Exception as fault:
        if not must_withhold(fault, exc, policy):
            raise
    body = pickle.dumps(Call(withheld_reduction(exc)), PROTOCOL)
    return _HEADER + binascii.crc32(body).to_bytes(4, "big") + pickle.POP + body


def _encode(graph: Outgoing) -> bytes:
    file = io.BytesIO()
    table: Table = {}
    file.write(_OPENING)
    notes = seal(Plan(graph, PLAIN, table, plain_rows(graph, graph.order, table, None)), file)
    size = file.tell() - len(_OPENING)
    file.write(_USUAL_ENDING if notes == ONE_PICKLE else _ending(notes))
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
            exc = open_sealed(body[len(_OPENING) - _BODY :], ONE_PICKLE)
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
