"""One record as a row: the tuple that a pickle holds for it.

A record of plain data needs no help from the pickler and cannot fail to load, so its row is written
as it is. Any other is the argument of a step, which `writer` arranges.
"""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._model.layout import layout_of
from .._model.native import ATOMS
from .._model.record import Record
from .._model.state import constructor_args
from .._model.synthetic import real_class
from .._policy.gate import Outgoing
from .._traceback.stack import Stack
from . import steps
from .scan import CONTAINERS
from .steps import Row

MAX_PLAIN_ITEMS = 200
MAX_DESCRIPTION = 1000

# An index, those of its cause and context, and whether it suppresses the context.
Link = tuple[int, int | None, int | None, bool]
# The receiver's exceptions by index. It is empty when written, and every row names the same one.
Table = dict[Any, Any]


def is_plain(values: list[Any]) -> bool:
    """Whether these are a little builtin data, which needs no trial. Uses the list up."""
    for value in values:
        kind = type(value)
        if kind not in ATOMS:
            if kind not in CONTAINERS or len(values) + len(value) > MAX_PLAIN_ITEMS:
                return False
            values += value
            if kind is dict:
                values += value.values()
    return True


def has_plain_values(record: Record) -> bool:
    values = [*record.args, record.fields, record.attributes, record.state]
    if record.recipe is not None:
        func, args = record.recipe
        values += args if func is record.cls else (func,)
    return is_plain(values)


def row_of(
    record: Record,
    graph: Outgoing,
    table: Table,
    index: int,
    by_value: type | None = None,
    members: object = None,
) -> Row:
    return (
        steps.SINGLETON if record.singleton else steps.EXCEPTION,
        table,
        index,
        layout_of(record.cls).packed_name,
        by_value,
        record.group,
        members,
        record.recipe and packed_recipe(record),
        record.args,
        record.fields,
        record.attributes,
        record.state,
        record.message,
        record.lost,
        graph.packer.pack(record.frames) if isinstance(record.frames, Stack) else None,
        record.origin,
        record.subject,
    )


def plain_rows(
    graph: Outgoing,
    indexes: Iterable[int],
    table: Table,
    goes_by_value: Callable[[type[BaseException]], bool] | None,
) -> dict[int, Row]:
    """By index, the rows of those records that are plain data, as are their members."""
    rows: dict[int, Row] = {}
    for index in indexes:
        record = graph.records[index]
        if has_plain_values(record) and not (goes_by_value and goes_by_value(record.cls)):
            if not record.members:
                rows[index] = row_of(record, graph, table, index)
            elif rows.keys() >= set(record.members):
                rows[index] = row_of(record, graph, table, index, None, record.members)
    return rows


def links_of(graph: Outgoing, indexes: Sequence[int]) -> list[Link]:
    links = []
    for index in indexes:
        record = graph.records[index]
        if record.suppress or record.context is not None or record.cause is not None:
            links.append((index, record.cause, record.context, record.suppress))
    return links


def packed_recipe(record: Record) -> tuple[Any, Any]:
    """With None for a function that is the class itself, since the row names that already."""
    assert record.recipe is not None
    func, args = record.recipe
    return None if func is record.cls or func is real_class(record.cls) else func, args


def bare_call(record: Record, members: Sequence[object] | None) -> tuple[Any, Any]:
    """What plain pickle would call, with None for the class, and the arguments."""
    if record.recipe is not None:
        return packed_recipe(record)
    return None, constructor_args(record, members)


def bare_state(record: Record) -> Any:
    """What plain pickle would give ``__setstate__``."""
    if record.state is not None:
        return record.state[0]
    if record.recipe is not None:
        return None
    if not record.fields:
        return record.attributes
    added = layout_of(record.cls).added
    builtin = {k: v for k, v in record.fields.items() if k not in added and k != "obj"}
    return {**builtin, **(record.attributes or {})} or None


def describe(record: Record) -> str:
    """The class's name and the message, without the repr of any value."""
    message, args = record.message, record.args
    if message is None:
        is_text = len(args) == 1 and type(args[0]) is str
        message = args[0] if is_text else ", ".join(map(_brief, args[:8]))
    module, qualname = layout_of(record.cls).name[:2]
    name = qualname if module == "builtins" else f"{module}.{qualname}"
    return f"{name}: {message[:MAX_DESCRIPTION]}"


def _brief(arg: Any) -> str:
    if type(arg) is str:
        return arg[:MAX_DESCRIPTION]
    is_short = type(arg) in ATOMS and sys.getsizeof(arg) < MAX_DESCRIPTION
    return repr(arg) if is_short else "..."
