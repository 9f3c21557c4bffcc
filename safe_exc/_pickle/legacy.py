"""Read the forms that earlier releases stored, and that nothing writes any more.

That is all of format version 1. Version 2 is still written, so `read` has it.
"""

import pickle
from collections.abc import Callable
from typing import Any

from .._installed import INSTALLED
from .._model.classes import resolve
from .._model.layout import ClassName
from .._model.metadata import NO_METADATA, metadata_of
from .._model.placeholder import placeholder_with_names
from .._model.record import Record
from .._model.restore import allocate, link_restored, restore
from .._traceback.sites import CallSite
from .._traceback.stack import Stack
from .._util import upcalls
from .tolerant import construct, find_or_placeholder, finish


def _stack(packed: list[bytes]) -> Stack:
    """Read a stack in which each site is two pickles: one for its file, and one for the rest."""
    pairs = zip(map(pickle.loads, packed[::2]), map(pickle.loads, packed[1::2]), strict=True)
    sites = (CallSite(*file, *rest) for file, rest in pairs)
    return Stack(site._replace(variables=site.variables or ()) for site in sites)


def _record(cls: type[BaseException], group: Any, recipe: Any, *body: Any) -> Record:
    args, fields, attributes, state, message, lost, sites, origin = body
    values = args, fields, attributes, group, recipe, state
    return Record(cls, *values, message, lost, _stack(sites), origin)


def _exception(name: Any, by_value: object, group: Any, members: Any, *rest: Any) -> object:
    return restore(_record(resolve(ClassName(*name), by_value), group, *rest), members or ())


def _shell(name: Any, by_value: object, group: Any, members: Any, recipe: Any, freeze: bool) -> Any:
    cls = resolve(ClassName(*name), by_value)
    return allocate(Record(cls, group=group, recipe=recipe, freeze=freeze), members or ())


def _fill(exc: object, *rest: Any) -> object:
    # An earlier graph in the same pickle may have brought it already.
    if isinstance(exc, BaseException) and metadata_of(exc) is NO_METADATA:
        restore(_record(type(exc), *rest), (), exc)
    return exc


def _graph(nodes: list[Any], links: list[Any], root: int, *_closing: object) -> object:
    by_position: dict[int | None, object] = dict(enumerate(nodes))
    for node, link in zip(nodes, links, strict=True):
        if link is not None:
            link_restored(node, by_position.get(link[0]), by_position.get(link[1]), link[2])
    return nodes[root]


def _delivery(engine: str | None, *payload: object) -> object:
    upcalls.parcel_arrived()
    return payload[0] if engine is None else INSTALLED.deliveries[engine](*payload)


def _simple(name: Any, args: Any, fields: Any, attributes: Any, message: Any, *rest: Any) -> object:
    sites, origin, *links = rest
    body = args, fields, attributes, None, message, (), sites, origin
    exc = _exception(name, None, None, None, None, *body)
    if links:
        link_restored(exc, *links)
    return exc


def _existing(found: object, name: Any, args: Any, message: Any, sites: Any, origin: Any) -> object:
    if isinstance(found, BaseException):
        return found
    body = args, None, None, None, message, (), sites, origin
    record = _record(resolve(ClassName(*name)), None, None, *body)
    record.singleton = True
    return restore(record)


# `read` adds this step, since it opens an inner pickle.
SEALED = 5
STEPS: dict[int, Callable[..., object]] = {
    0: _exception,
    1: _shell,
    2: _fill,
    3: _graph,
    4: lambda sites: _stack(sites).to_traceback(),
    6: placeholder_with_names,
    7: find_or_placeholder,
    8: lambda name: resolve(ClassName(*name)),
    9: construct,
    10: lambda type_name, obj, state: finish(type_name, state, obj),
    11: _delivery,
    12: _simple,
    13: _existing,
}
# By step: where a row has its values, and the names of the parts that were lost.
LOSS_POSITIONS = {0: (slice(4, 9), 10), 2: (slice(2, 7), 8)}
