"""Run the steps of a pickle. This is the one way to read, whichever way it was written."""

import io
import pickle
from collections.abc import Callable, Iterable
from typing import Any

from .._model.classes import LoadedClasses, find_global, resolve
from .._model.graph import exceptions_in
from .._model.layout import members_of, unpack_name
from .._model.metadata import NO_METADATA, attach_metadata, metadata_of
from .._model.native import native_reduce, set_args
from .._model.origin import add_worker_frame, after_worker_frame
from .._model.placeholder import (
    REAL_PATHS,
    Placeholder,
    holds_foreign_path,
    holds_placeholder,
    placeholder_with_names,
)
from .._model.record import Recipe, Record
from .._model.restore import add_what_the_constructor_sets, allocate, link_restored, restore
from .._traceback.packing import Packed, unpack_stack
from .._util import upcalls
from .._util.attempt import log_ignored, or_else
from .._util.errors import DecodeError
from . import format as fmt
from . import legacy
from .format import ExceptionRow, Link, Row, Table, named, position
from .tolerant import TolerantUnpickler, construct, find_or_placeholder, finish

# How many objects of a failure's values are searched for other exceptions.
MAX_SEARCHED = 1000
_ROW_LENGTH = len(ExceptionRow._fields)


def load(version: int, kind: int, *row: Any) -> Any:
    """Run one step."""
    try:
        run = STEPS[version][kind]
    except (KeyError, TypeError):
        if version in STEPS:
            raise DecodeError(
                f"this pickle has an unknown step, {kind!r}: upgrade safe_exc here"
            ) from None
        raise DecodeError(
            f"this failure was pickled in format version {version!r}, but this release of "
            f"safe_exc reads up to version {max(STEPS)}: upgrade safe_exc here"
        ) from None
    return run(*row)


def load_portable(options: dict[str, Any]) -> Any:
    """Run a step that also carries two programs for a receiver without us. See `fallback`."""
    _, _, row = options["buffers"]
    return _STEPS[row[0]](*row[1:])


# The path that stored pickles hold, wherever these functions live.
load.__module__ = load_portable.__module__ = "safe_exc._wire"


def _maker_of(row: ExceptionRow | fmt.ReferenceRow) -> tuple[type[BaseException], Recipe | None]:
    """Return the row's class, and its recipe."""
    table, recipe, by_value = row.table, row.recipe, row.by_value
    # The table also remembers classes, because a missing one is slow to look for.
    key = row.name if by_value is None else (row.name, id(by_value))
    if (cls := table.get(key)) is None:
        loaded = table.setdefault(LoadedClasses, LoadedClasses())
        cls = table[key] = resolve(unpack_name(row.name), by_value, loaded)
    return cls, (cls, recipe[1]) if recipe is not None and recipe[0] is None else recipe


def _members_of(row: ExceptionRow | fmt.ReferenceRow) -> Any:
    return [row.table[key] for key in row.members] if type(row.members) is list else row.members[1]


def _exception(*items: Any, singleton: bool = False) -> BaseException:
    row = named(ExceptionRow, items)
    table, (cls, recipe) = row.table, _maker_of(row)
    record = Record(cls, row.args, row.fields, row.attributes, row.group, recipe, row.state)
    record.message, record.lost, record.subject = row.message, row.lost, row.subject
    record.origin, record.singleton = row.origin, singleton
    record.frames = None if row.frames is None else unpack_stack(row.frames)
    message = table.setdefault("", [])  # Stands for the whole message, and keeps nothing alive.
    members = _members_of(row) if row.members else ()
    exc = table[row.key] = restore(record, members, table.get(row.key), message)
    if len(items) > _ROW_LENGTH:  # It has a `BareEnd`, so the bare pickle would have held it.
        add_what_the_constructor_sets(exc)
    return exc


def _singleton(*items: Any) -> object:
    row = named(ExceptionRow, items)
    is_found = row.key in row.table and metadata_of(row.table[row.key]) is NO_METADATA
    return row.table[row.key] if is_found else _exception(*items, singleton=True)


def _reference(*items: Any) -> object:
    row = named(fmt.ReferenceRow, items)
    if row.key not in row.table:
        cls, recipe = _maker_of(row)
        record = Record(cls, group=row.group, recipe=recipe, freeze=row.freeze)
        exc = row.table[row.key] = allocate(record, _members_of(row) if row.members else ())
        attach_metadata(exc).is_constructed = recipe is not None
        if recipe and recipe[0] is cls and not native_reduce(exc)[1]:
            set_args(exc, recipe[1])  # The constructor has failed, and so has not set them.
    return row.table[row.key]


def _link(table: Table, links: Iterable[Link]) -> None:
    for key, cause, context, suppress in links:
        link_restored(table.get(key), table.get(cause), table.get(context), suppress)


def _chain(*items: Any) -> None:
    chain = named(fmt.ChainRow, items)
    for row in chain.rows:
        _STEPS[row[0]](*row[1:])
    if chain.sealed is not None:
        sealed = named(fmt.SealedChain, chain.sealed)
        unpickler = TolerantUnpickler(sealed.payload, {}, AFTER_LOSSES)
        unpickler.memo, unpickler.persistent_load = sealed.memo, sealed.outside.__getitem__
        for _ in range(sealed.pickles):
            unpickler.load()
    _link(chain.table, chain.links)


def _load_pickles(
    payload: bytes | memoryview, pickles: int, labels: fmt.Labels, has_finalizers: bool
) -> list[Any]:
    """Load what one pickler wrote in several dumps. One unpickler must, since they share a memo."""
    # A load that fails half way would run the finalisers of all that it had built.
    if not has_finalizers:
        try:
            if pickles == 1:
                return [pickle.loads(payload)]
            unpickler = pickle.Unpickler(io.BytesIO(payload))
            return [unpickler.load() for _ in range(pickles)]
        except (Exception, SystemExit) as error:
            log_ignored(error)  # The slow load below says which value it was, and why.
    tolerant = TolerantUnpickler(payload, labels, AFTER_LOSSES)
    return [tolerant.load() for _ in range(pickles)]


def open_sealed(payload: bytes | memoryview, notes: Row) -> object:
    """Return the root of a whole message.

    A piece's steps run as it loads, and its plain rows here.
    """
    has_steps = False
    # Each is a `Piece`. An earlier release leaves its last fields out where they are empty.
    for steps, links, table, *plain in _load_pickles(payload, *notes):
        has_steps = has_steps or bool(steps)
        for row in plain[0] if plain else ():
            _STEPS[row[0]](*row[1:])
        if links:
            _link(table, links)
    root = table[0]
    if issubclass(type(root), BaseException):
        # The bare pickle would have constructed the root and what it holds, but not its causes.
        may_hold_others = 1 in table and (has_steps or members_of(root))
        for exc in exceptions_in([root], MAX_SEARCHED, {}) if may_hold_others else (root,):
            add_what_the_constructor_sets(exc)
    return root


def _parcel(*items: Any) -> object:
    row = named(fmt.ParcelRow, items)
    exc = open_sealed(row.payload, row.notes)
    if len(items) >= len(fmt.ParcelRow._fields) and isinstance(exc, BaseException):
        or_else(None, add_worker_frame, exc, row.worker_line)
    or_else(None, upcalls.parcel_arrived)
    if row.on_arrival is not None and callable(func := find_global(*row.on_arrival)):
        or_else(None, func, exc, *row.extra)
    return exc


def _class(name: str) -> type[BaseException]:
    return resolve(unpack_name(name))


def _traceback(frames: Packed, *rest: Any) -> object:
    """Build a traceback.

    The row's last item is for a receiver without us. Before it may come a ``<worker>`` frame's
    line.
    """
    tb = unpack_stack(frames).to_traceback()
    return or_else(tb, after_worker_frame, tb, rest[0]) if len(rest) > 1 else tb


def _placeholder(*items: Any) -> Placeholder:
    row = named(fmt.PlaceholderRow, items)
    names = row.names and tuple(row.names.split("\0"))
    return placeholder_with_names(row.type_name, row.value_repr, row.reason, names, row.attributes)


def _sealed_in_version_1(payload: bytes, labels: fmt.Labels, has_finalizers: bool) -> object:
    return _load_pickles(payload, 1, labels, has_finalizers)[0]


_STEPS: dict[int, Callable[..., object]] = {
    fmt.EXCEPTION: _exception,
    fmt.REFERENCE: _reference,
    fmt.SINGLETON: _singleton,
    fmt.CHAIN: _chain,
    fmt.TRACEBACK: _traceback,
    fmt.SEALED: open_sealed,
    fmt.PLACEHOLDER: _placeholder,
    fmt.GLOBAL: find_or_placeholder,
    fmt.CLASS: _class,
    fmt.CONSTRUCT: construct,
    fmt.FINISH: finish,
    fmt.PARCEL: _parcel,
    fmt.IGNORE: lambda *_: None,
}
# By format version.
STEPS = {1: {**legacy.STEPS, legacy.SEALED: _sealed_in_version_1}, fmt.VERSION: _STEPS}

_VALUES = slice(position(ExceptionRow, "recipe"), position(ExceptionRow, "state") + 1)
_LOSS_POSITIONS = {
    1: legacy.LOSS_POSITIONS,
    fmt.VERSION: {fmt.EXCEPTION: (_VALUES, position(ExceptionRow, "lost"))},
}


def _load_after_losses(version: int, kind: int, *row: Any) -> Any:
    """Do what `load` does, once some value has failed to load.

    An exception that holds a placeholder, or another system's path, has lost a part, which its
    sender could not know. We mark it so, and `restore` then checks that it still prints.
    """
    values, lost = _LOSS_POSITIONS.get(version, {}).get(kind, (slice(0), 0))
    for name, holds in ("loading", holds_placeholder), (REAL_PATHS, holds_foreign_path):
        if holds(row[values]):
            row = (*row[:lost], (*row[lost], name), *row[lost + 1 :])
    return load(version, kind, *row)


AFTER_LOSSES = {
    load: _load_after_losses,
    load_portable: lambda options: _load_after_losses(fmt.VERSION, *options["buffers"][-1]),
}
