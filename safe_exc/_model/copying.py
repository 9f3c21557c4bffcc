"""Copy exceptions within this process: `capture` and `restore`, with nothing between them."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from .._util.attempt import or_else
from .._util.text import message_of
from .capture import capture_local
from .graph import ExceptionClasses, Graph
from .layout import layout_of, members_of, read_state
from .metadata import metadata_of, tag_of, tags_of
from .native import chain_links, link, traceback_of
from .record import Record
from .reducers import own_reduction
from .restore import blank, restore, restore_graph


def copy_graph(root: BaseException, skip: ExceptionClasses = ()) -> list[BaseException]:
    """Return acyclic shallow copies of `root` and of all that it links to, the root's first."""
    graph = capture_local(root, skip)
    index = graph.index

    def point_at_copies(position: int, copies: Sequence[BaseException]) -> None:
        record = graph.records[position]
        if not index.keys().isdisjoint(map(id, record.values())):
            record.replace_values(lambda v: copies[index[id(v)]] if id(v) in index else v)

    return _restore_copies(graph, point_at_copies)


def copy_one(exc: BaseException) -> BaseException:
    """Return a shallow copy with no cause or context. A group keeps its very members."""
    record = capture_local(exc).records[0]
    if record.singleton:
        return exc
    duplicate = restore(record, members_of(exc))
    _mark_as_copy(duplicate, record)
    return duplicate


def copy_as(exc: BaseException, cls: type[BaseException]) -> BaseException:
    """Return a shallow copy with the same links, as an instance of a subclass that we made."""
    record = read_state(exc)
    record.cls, record.message, record.frames = cls, message_of(exc), traceback_of(exc)
    if layout_of(type(exc)).extension:
        duplicate = construct_subclass(cls, exc)
    else:
        duplicate = blank(cls, record.group, members_of(exc))
    restore(record, exc=duplicate)
    link(duplicate, *chain_links(exc))
    metadata = metadata_of(duplicate)
    metadata.frames, metadata.tag = metadata_of(exc).frames, tag_of(exc)
    return duplicate


def add_missing_state(duplicate: BaseException, exc: BaseException, other: BaseException) -> None:
    """Give a copy of `exc` the fields and attributes of `other` that `exc` lacks."""
    record, fields = read_state(other), layout_of(type(duplicate)).fields
    for name, value in {**(record.fields or {}), **(record.attributes or {})}.items():
        if name == "__notes__" or or_else(False, hasattr, exc, name):
            continue
        if name in fields:
            or_else(None, fields[name].__set__, duplicate, value)
        else:
            vars(duplicate)[name] = value


def construct_subclass(cls: type[BaseException], exc: BaseException) -> BaseException:
    """Run the reducer of `exc` on `cls`, since only that restores what an extension type hides."""
    func, args = own_reduction(exc)[:2]
    if getattr(func, "__self__", None) is type(exc):
        built = getattr(cls, func.__name__)(*args)
    else:
        built = cls(*args) if func is type(exc) else None
    return built if type(built) is cls else blank(cls, None, ())


def deep_copy(root: BaseException, memo: dict[int, Any]) -> BaseException:
    graph = capture_local(root)

    def copy_values(position: int, copies: Sequence[BaseException]) -> None:
        for key, index in graph.index.items() if position == 0 else ():
            memo.setdefault(key, copies[index])
        graph.records[position].replace_values(lambda value: copy.deepcopy(value, memo))

    return _restore_copies(graph, copy_values)[0]


def _restore_copies(
    graph: Graph, relink: Callable[[int, Sequence[BaseException]], None]
) -> list[BaseException]:
    copies = restore_graph(graph.records, graph.order, relink)
    for record, duplicate in zip(graph.records, copies, strict=True):
        if not record.singleton:
            _mark_as_copy(duplicate, record)
    return copies


def _mark_as_copy(duplicate: BaseException, record: Record) -> None:
    metadata, source = metadata_of(duplicate), metadata_of(record.source)
    metadata.frames, metadata.variables = source.frames, source.variables
    tags = tags_of(record.source)
    metadata.tag, metadata.kept_chain = tags.tag, tags.kept_chain
    metadata.original = record.source if source.original is None else source.original
