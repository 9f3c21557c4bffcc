"""A sealed failure inside an engine's pickle, with what a receiver without safe_exc needs."""

import io
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

from .._model.layout import layout_of
from .._policy.gate import Outgoing
from .._policy.shrink import fit, shrink
from .._policy.sizes import Encode
from . import fallback, steps
from .rows import Table, bare_call, bare_state, describe, has_plain_values
from .sealed import Plan, rows_for, seal
from .steps import Call, Reduction
from .styles import NO_PROGRAMS, direct, first_loadable, portable
from .traits import PLAIN, PicklerTraits

# The size that a failure is cut to when there is no memory to pickle all of it.
SHORT_OF_MEMORY = 1 << 18
# What we take its size to be, since we could not measure that.
TOO_LARGE = 1 << 30


class Wrapping(NamedTuple):
    """How an engine's failure arrives."""

    traits: PicklerTraits = PLAIN
    # The name of a function that a receiver with safe_exc calls with the exception.
    on_arrival: tuple[str, str] | None = None
    # ``(func, *extra)``: a receiver without safe_exc gets ``func(exc, *extra)``.
    without_us: tuple[Any, ...] | None = None
    # Whether that receiver gets the chain too.
    bare_chain: bool = False


class _Made(NamedTuple):
    reduction: Reduction
    graph: Outgoing
    # Whether it holds a socket or a pipe.
    hands_over: bool


# Makes a parcel. The last argument says that it is a rehearsal, which is only measured.
Maker = Callable[[Outgoing, Wrapping, bool], _Made]


def parcel_of(graph: Outgoing, wrapping: Wrapping) -> tuple[Reduction, Outgoing]:
    """A reduction that any receiver can load, and the records that it holds."""
    limit = graph.gate.rules.max_bytes
    try:
        if limit is None:
            return _parcel(graph, wrapping, False)[:2]
        for make in (_parcel, _short_parcel, _parcel_for_us_alone):
            made = fit(graph, limit, _measuring(make, wrapping))
            if _size(made.reduction) <= limit:
                break
        return _for_real(made, make, wrapping)
    except MemoryError:
        pass  # Leaving this block frees what the failed try had written.
    limit = min(limit or SHORT_OF_MEMORY, SHORT_OF_MEMORY)
    made = shrink(graph, limit, _measuring(_parcel, wrapping), TOO_LARGE)
    return _for_real(made, _parcel, wrapping)


def _for_real(rehearsed: _Made, make: Maker, wrapping: Wrapping) -> tuple[Reduction, Outgoing]:
    return (make(rehearsed.graph, wrapping, False) if rehearsed.hands_over else rehearsed)[:2]


def _size(reduction: Reduction) -> int:
    return len(pickle.dumps(Call(reduction), 3)) + 16  # Newer protocols add a few bytes.


def _measuring(make: Maker, wrapping: Wrapping) -> Encode[_Made]:
    def encode(graph: Outgoing) -> tuple[_Made, int]:
        made = make(graph, wrapping, True)
        return made, _size(made.reduction)

    return encode


def _short_parcel(graph: Outgoing, wrapping: Wrapping, is_rehearsal: bool) -> _Made:
    """Without the usual programs, so a receiver that lacks us gets only a description."""
    ours = _parcel_for_us_alone(graph, wrapping, is_rehearsal)
    theirs = Exception, (ascii(describe(graph.records[0]))[1:-1][:60],)
    return ours._replace(reduction=first_loadable(Call(ours.reduction), Call(theirs)).reduction)


def _parcel_for_us_alone(graph: Outgoing, wrapping: Wrapping, is_rehearsal: bool) -> _Made:
    file, traits = io.BytesIO(), wrapping.traits
    table: Table = {}
    plan = Plan(graph, traits, table, rows_for(graph, traits, table), is_rehearsal=is_rehearsal)
    notes = seal(plan, file)
    row = steps.PARCEL, file.getvalue(), notes, None, None, (), ""
    return _Made(direct(row, NO_PROGRAMS), graph, bool(plan.handed_over))


def _parcel(graph: Outgoing, wrapping: Wrapping, is_rehearsal: bool) -> _Made:
    traits, on_arrival, without_us, bare_chain = wrapping
    file, root = io.BytesIO(), graph.records[0]
    table: Table = {}
    # The causes' rows are of use only if the root is one too.
    is_alone = len(graph.records) == 1
    may_be_a_row = not (bare_chain or root.members) and (is_alone or has_plain_values(root))
    rows = rows_for(graph, traits, table) if may_be_a_row else {}
    name, state = None, None
    if 0 in rows:
        name, state = layout_of(root.cls).bare_name, bare_state(root)
        plan = Plan(graph, traits, table, rows, bare_root=(bare_call(root, None)[1], state))
    else:
        plan = Plan(graph, traits, table, {}, portable, bare_chain)
    plan.is_rehearsal = is_rehearsal
    notes = seal(plan, file)
    func, *extra = without_us or (None,)
    row = steps.PARCEL, file.getvalue(), notes, on_arrival, func, tuple(extra), describe(root)
    programs = fallback.for_parcel(name, state is not None, func is not None)
    return _Made(portable(row, programs), graph, bool(plan.handed_over))
