"""Run the steps of a pickle: each decodes its row into a record, or into a value."""

from collections.abc import Callable, Iterable
from typing import Any

from .._model.classes import find_global, is_exception_class, resolve, resolve_copy
from .._model.constructing import add_what_the_constructor_sets
from .._model.held import exceptions_in
from .._model.layout import ClassName, unpack_name
from .._model.metadata import NO_METADATA, attach_metadata, metadata_of
from .._model.native import native_reduce, set_args
from .._model.placeholder import (
    Placeholder,
    holds_placeholder,
    missing_global,
    placeholder_with_names,
)
from .._model.record import Group, Recipe, Record, Sender, State, Subject
from .._model.restore import allocate, apply_state, link_restored, restore_one
from .._traceback.packing import Packed, unpack_stack
from .._util.attempt import Caught, attempt, or_else
from .._util.errors import DecodeError
from . import steps
from .tolerant import AFTER_LOSSES, Labels, TolerantUnpickler, unseal

Table = dict[Any, Any]
# How many objects of a failure's values are searched for other exceptions.
MAX_SEARCHED = 1000

# Called when a failure arrives from an engine, since that makes this process a caller.
ON_PARCEL: list[Callable[[], None]] = []


def load(version: int, kind: int, *row: Any) -> Any:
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
    """Run a step that also carries programs for a receiver without us."""
    row = options["buffers"][2]
    return _STEPS[row[0]](*row[1:])


# The path that stored pickles hold, wherever these functions live.
load.__module__ = load_portable.__module__ = "safe_exc._wire"


def class_for(name: ClassName, by_value: object) -> type[BaseException]:
    return resolve_copy(name, by_value) if is_exception_class(by_value) else resolve(name)


def _class_in(table: Table, name: str, by_value: object) -> type[BaseException]:
    """The table also remembers classes, because a missing one is slow to look for."""
    key = name if by_value is None else (name, id(by_value))
    if key not in table:
        unpacked = unpack_name(name)
        table[key] = resolve(unpacked) if by_value is None else class_for(unpacked, by_value)
    return table[key]  # type: ignore[no-any-return]


def _exception(
    table: Table,
    index: int,
    name: str,
    by_value: object,
    group: Group | None,
    members: Any,
    recipe: Recipe | None,
    args: tuple[Any, ...],
    fields: dict[str, Any] | None,
    attributes: dict[str, Any] | None,
    state: State | None,
    message: str | None,
    lost: tuple[str, ...],
    frames: Packed | None,
    origin: Sender | None,
    subject: Subject | None,
    *bare: object,
    singleton: bool = False,
) -> BaseException:
    cls = table[name] if by_value is None and name in table else _class_in(table, name, by_value)
    if recipe is not None and recipe[0] is None:
        recipe = cls, recipe[1]
    stack = None if frames is None else unpack_stack(frames)
    record = Record(
        cls, args, fields, attributes, group, recipe, state, message, lost, stack, origin, subject
    )
    record.singleton = singleton
    if members is not None:  # A plain row has their indexes, and a step has the exceptions.
        members = [table[i] for i in members] if type(members) is list else members[1]
    message_token = table.setdefault("", [])  # Unlike the table, it keeps nothing alive.
    exc = table[index] = restore_one(record, members or (), table.get(index), message_token)
    if bare:  # Only a step for what the bare pickle would hold has these.
        add_what_the_constructor_sets(exc)
    return exc


def _singleton(table: Table, index: int, *row: Any) -> BaseException:
    if index in table and metadata_of(table[index]) is NO_METADATA:
        return table[index]  # type: ignore[no-any-return]  # Found already.
    return _exception(table, index, *row, singleton=True)


def _reference(
    table: Table,
    index: int,
    name: str,
    by_value: object,
    group: Group | None,
    members: Any,
    recipe: Recipe | None,
    freeze: bool,
    *_bare: object,
) -> object:
    if index not in table:
        cls = _class_in(table, name, by_value)
        recipe = recipe and (cls if recipe[0] is None else recipe[0], recipe[1])
        record = Record(cls, group=group, recipe=recipe, freeze=freeze)
        exc = table[index] = allocate(record, members[1] if members else ())
        attach_metadata(exc).is_constructed = recipe is not None
        if recipe and recipe[0] is cls and not native_reduce(exc)[1]:  # The constructor failed.
            set_args(exc, recipe[1])
    return table[index]


def _link(table: Table, links: Iterable[tuple[Any, ...]]) -> None:
    for index, cause, context, suppress in links:
        link_restored(table.get(index), table.get(cause), table.get(context), suppress)


def _chain(table: Table, rows: Iterable[Any], links: list[Any], annex: Any, *_bare: object) -> None:
    """The causes and contexts that the pickler did not meet: plain rows, or an inner pickle."""
    for row in rows:
        _STEPS[row[0]](*row[1:])
    if annex is not None:
        memo, outside, payload, count = annex
        unpickler = TolerantUnpickler(payload, {})
        unpickler.memo, unpickler.persistent_load = memo, outside.__getitem__
        for _ in range(count):
            unpickler.load()
    _link(table, links)


def open_sealed(payload: bytes | memoryview, notes: tuple[int, Labels, bool]) -> object:
    """Each inner pickle holds steps, links and the table, and then any plain rows."""
    for _, links, table, *rest in unseal(payload, *notes):
        if rest or links:
            _chain(table, rest[0] if rest else (), links, None)
    root = table[0]
    if issubclass(type(root), BaseException):
        # The bare pickle would have constructed the root and what it holds, but not its causes.
        others = sum(type(key) is int for key in table) > 1
        for exc in exceptions_in([root], MAX_SEARCHED, {}) if others else (root,):
            add_what_the_constructor_sets(exc)
    return root


def _parcel(
    payload: bytes,
    notes: Any,
    on_arrival: tuple[str, str] | None,
    _without_us: object,
    extra: tuple[object, ...],
    _description: str,
) -> object:
    exc = open_sealed(payload, notes)
    for listener in ON_PARCEL:
        or_else(None, listener)
    if on_arrival is not None and callable(func := find_global(*on_arrival)):
        or_else(None, func, exc, *extra)
    return exc


def _traceback(frames: Packed, *_bare: object) -> object:
    return unpack_stack(frames).to_traceback()


def _placeholder(
    type_name: str, value_repr: str | None, reason: str, names: Any, attributes: Any, *_bare: object
) -> Placeholder:
    names = names and tuple(names.split("\0"))
    return placeholder_with_names(type_name, value_repr, reason, names, attributes)


def find_or_placeholder(module: str, qualname: str) -> object:
    found = find_global(module, qualname)
    return missing_global(module, qualname, found.reason) if isinstance(found, Caught) else found


def construct(type_name: str, func: Any, args: tuple[object, ...], *_bare: object) -> object:
    return _or_placeholder(type_name, attempt(func, *args))


def finish(type_name: str, state: State, obj: object) -> object:
    if type(obj) is Placeholder:
        return obj
    caught = attempt(apply_state, obj, state)
    return obj if caught is None else _or_placeholder(type_name, caught)


def _or_placeholder(type_name: str, outcome: object) -> object:
    if type(outcome) is not Caught:
        return outcome
    reason = f"it does not load without its lost part ({outcome.reason})"
    return Placeholder(type_name, None, reason)


_STEPS: dict[int, Callable[..., object]] = {
    steps.EXCEPTION: _exception,
    steps.REFERENCE: _reference,
    steps.SINGLETON: _singleton,
    steps.CHAIN: _chain,
    steps.TRACEBACK: _traceback,
    steps.SEALED: open_sealed,
    steps.PLACEHOLDER: _placeholder,
    steps.GLOBAL: find_or_placeholder,
    steps.CLASS: lambda name: resolve(unpack_name(name)),
    steps.CONSTRUCT: construct,
    steps.FINISH: finish,
    steps.PARCEL: _parcel,
    steps.IGNORE: lambda *_: None,
}
# By format version. The reader of an older version adds itself.
STEPS = {steps.VERSION: _STEPS}
# By version and step: where a row has its values, and the names of the parts that were lost.
LOSS_POSITIONS = {(steps.VERSION, steps.EXCEPTION): (slice(6, 11), 12)}


def _load_after_losses(version: int, kind: int, *row: Any) -> Any:
    """`load`, once some value has failed to load: an exception may hold what replaced it."""
    values, lost = LOSS_POSITIONS.get((version, kind), (slice(0), 0))
    if holds_placeholder(row[values]):
        row = (*row[:lost], (*row[lost], "loading"), *row[lost + 1 :])
    return load(version, kind, *row)


AFTER_LOSSES[load] = _load_after_losses
AFTER_LOSSES[load_portable] = lambda options: _load_after_losses(2, *options["buffers"][2])
