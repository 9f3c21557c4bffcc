"""A traceback that travels as a value, apart from its exception."""

import io
import pickle
from types import TracebackType

from .._model.native import traceback_of
from .._model.reducers import displaced_reducer
from .._policy.faults import must_withhold
from .._policy.gate import Gate, Outgoing, outgoing
from .._policy.rules import PICKLE
from .._policy.shrink import fit
from .._traceback.packing import Packer
from .._traceback.sites import walk
from .._traceback.stack import Stack
from .._util.attempt import attempt
from . import fallback, steps
from .steps import Call, Reduction
from .styles import Style, direct, portable, same_as


def reduce_traceback(gate: Gate, tb: TracebackType, style: Style = portable) -> Reduction:
    return reduce_stack(gate.stack(tb), tb, gate.restricts(tb), style)


def reduce_lone_traceback(holder: BaseException, handled: BaseException | None = None) -> Reduction:
    """For a traceback that is in no failure of ours. `holder` is from `holder_of`."""
    tb = traceback_of(holder)
    assert tb is not None

    def encode(graph: Outgoing) -> tuple[Reduction, int]:
        frames = graph.records[0].frames
        reduction = reduce_stack(frames if isinstance(frames, Stack) else Stack(()), tb, True)
        return reduction, len(pickle.dumps(Call(reduction), 3))

    try:
        gate = Gate(PICKLE, holder, None, handled)
        if (limit := gate.rules.max_bytes) is None:
            return reduce_traceback(gate, tb)
        return fit(outgoing(gate), limit, encode)
    except Exception as fault:
        if not must_withhold(fault, holder, None, handled):
            raise
    return same_as(None)


def reduce_stack(
    stack: Stack,
    tb: TracebackType,
    is_restricted: bool,
    style: Style = portable,
    last: int | None = None,
) -> Reduction:
    """`stack` is what the gate has left of `tb`. With `last`, only so many frames are sent."""
    if last is not None:
        stack, tb = Stack(stack.sites[-last:]), list(walk(tb))[-last:][0]
    bare = None if style is direct else bare_traceback(stack, tb, is_restricted)
    return style((steps.TRACEBACK, Packer().pack(stack), bare), fallback.GIVE_LAST_ITEM)


def only_without_us(func: object, *args: object) -> Call:
    return Call(portable((steps.IGNORE, func, args), fallback.CALL_OR_NONE))


def bare_traceback(stack: Stack, tb: TracebackType, is_restricted: bool) -> Call | None:
    """What a receiver without us gets for a traceback, if we took tracebacks over from tblib."""
    reducer = displaced_reducer(TracebackType)
    if reducer is None or not stack.sites:
        return None
    pickler = pickle.Pickler(file := io.BytesIO())
    pickler.dispatch_table = {TracebackType: reducer}
    # tblib can be told to read locals, so under a policy it gets only frames that we have rebuilt.
    failed = attempt(pickler.dump, stack.to_traceback() if is_restricted else tb)
    return None if failed else only_without_us(pickle.loads, file.getvalue())
