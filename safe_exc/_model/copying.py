"""Copy exceptions within this process: `capture` and `restore`, with nothing between them."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from .capture import capture
from .graph import ExceptionClasses, Graph
from .layout import members_of
from .metadata import metadata_of
from .record import Record
from .restore import restore, restore_one
from .synthetic import Synthetic


def copy_graph(root: BaseException, skip: ExceptionClasses = ()) -> list[BaseException]:
    """Acyclic shallow copies of `root` and of all that it links to, with the root's first."""
    graph = capture(root, leaving=False, skip=skip)
    index = graph.index

    def point_at_copies(position: int, copies: Sequence[BaseException]) -> None:
        record = graph.records[position]
        if not index.keys().isdisjoint(map(id, record.values())):
            record.replace_values(lambda v: copies[index[id(v)]] if id(v) in index else v)

    return _restore_copies(graph, point_at_copies)


def copy_one(exc: BaseException) -> BaseException:
    """A shallow copy with no cause or context. A group keeps its very members."""
    record = capture(exc, leaving=False).records[0]
    if record.singleton:
        return exc
    duplicate = restore_one(record, members_of(exc))
    _mark_as_copy(duplicate, record)
    return duplicate


def _deep_copy(root: BaseException, memo: dict[int, Any]) -> BaseException:
    graph = capture(root, leaving=False)

    def copy_values(position: int, copies: Sequence[BaseException]) -> None:
        for key, index in graph.index.items() if position == 0 else ():
            memo.setdefault(key, copies[index])
        graph.records[position].replace_values(lambda value: copy.deepcopy(value, memo))

    return _restore_copies(graph, copy_values)[0]


def _restore_copies(
    graph: Graph, relink: Callable[[int, Sequence[BaseException]], None]
) -> list[BaseException]:
    copies = restore(graph.records, graph.order, relink)
    for record, duplicate in zip(graph.records, copies, strict=True):
        if not record.singleton:
            _mark_as_copy(duplicate, record)
    return copies


def _mark_as_copy(duplicate: BaseException, record: Record) -> None:
    metadata, source = metadata_of(duplicate), metadata_of(record.source)
    metadata.frames, metadata.variables = source.frames, source.variables
    metadata.original = record.source if source.original is None else source.original


Synthetic.__copy__ = copy_one  # type: ignore[attr-defined]
Synthetic.__deepcopy__ = _deep_copy  # type: ignore[attr-defined]
