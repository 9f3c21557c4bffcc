"""A sealed failure inside an engine's pickle, with what a receiver without safe_exc needs."""

import io
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

from .._model.capture import capture
from .._model.graph import Graph
from .._model.layout import layout_of
from .._model.policy import Rules
from .._model.shrink import Encode, fit, shrink
from . import fallback, steps
from .rows import Table, bare_call, bare_state, describe, has_plain_values
from .sealed import Plan, rows_for, seal
from .steps import Call, Reduction
from .styles import NO_PROGRAMS, direct, portable
from .traits import PLAIN, PicklerTraits

# The size that a failure is cut to when there is no memory to pickle all of it.
SHORT_OF_MEMORY = 1 << 18


class Wrapping(NamedTuple):
    """How an engine's failure arrives."""

    traits: PicklerTraits = PLAIN
    # The name of a function that a receiver with safe_exc calls with the exception.
    on_arrival: tuple[str, str] | None = None
    # ``(func, *extra)``: a receiver without safe_exc gets ``func(exc, *extra)``.
    without_us: tuple[Any, ...] | None = None
    # Whether that receiver gets the chain too.
    bare_chain: bool = False


def parcel_of(exc: BaseException, rules: Rules, wrapping: Wrapping) -> tuple[Reduction, Graph]:
    """A reduction that any receiver can load, and the records that it holds."""
    graph, limit = capture(exc, rules), rules.max_bytes
    try:
        if limit is None:
            return _parcel(graph, *wrapping), graph
        parcel = fit(graph, limit, _measuring(_parcel, wrapping))
        for make in (_short_parcel, _parcel_for_us_alone):
            if _size(parcel[0]) <= limit:
                break
            parcel = shrink(graph, limit, _measuring(make, wrapping))
        return parcel
    except MemoryError:
        pass  # Leaving this block frees what the failed try had written.
    limit = min(limit or SHORT_OF_MEMORY, SHORT_OF_MEMORY)
    return shrink(graph, limit, _measuring(_parcel, wrapping))


def _size(reduction: Reduction) -> int:
    return len(pickle.dumps(Call(reduction), 3)) + 16  # Newer protocols add a few bytes.


def _measuring(
    make: Callable[..., Reduction], wrapping: Wrapping
) -> Encode[tuple[Reduction, Graph]]:
    def encode(graph: Graph) -> tuple[tuple[Reduction, Graph], int]:
        reduction = make(graph, *wrapping)
        return (reduction, graph), _size(reduction)

    return encode


def _short_parcel(graph: Graph, *_wrapping: object) -> Reduction:
    """Without the usual programs, so a receiver that lacks us gets only a description."""
    theirs = Exception, (ascii(describe(graph.records[0]))[1:-1][:60],)
    choices = (pickle.dumps(Call(each)) for each in (_parcel_for_us_alone(graph), theirs))
    return pickle.loads, (fallback.first_that_loads(*choices),)


def _parcel_for_us_alone(graph: Graph, *_wrapping: object) -> Reduction:
    file = io.BytesIO()
    table: Table = {}
    notes = seal(Plan(graph, PLAIN, table, rows_for(graph, PLAIN, table)), file)
    return direct((steps.PARCEL, file.getvalue(), notes, None, None, (), ""), NO_PROGRAMS)


def _parcel(
    graph: Graph,
    traits: PicklerTraits,
    on_arrival: tuple[str, str] | None,
    without_us: tuple[Any, ...] | None,
    bare_chain: bool,
) -> Reduction:
    file, root = io.BytesIO(), graph.records[0]
    table: Table = {}
    may_be_a_row = not (bare_chain or root.members) and has_plain_values(root)
    rows = rows_for(graph, traits, table) if may_be_a_row else {}
    name, state = None, None
    if 0 in rows:
        name, state = layout_of(root.cls).bare_name, bare_state(root)
        plan = Plan(graph, traits, table, rows, bare_root=(bare_call(root, None)[1], state))
    else:
        plan = Plan(graph, traits, table, {}, portable, bare_chain)
    notes = seal(plan, file)
    func, *extra = without_us or (None,)
    row = steps.PARCEL, file.getvalue(), notes, on_arrival, func, tuple(extra), describe(root)
    programs = fallback.for_parcel(name, state is not None, func is not None)
    return portable(row, programs)
