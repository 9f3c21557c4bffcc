"""The loader that every stored pickle names. Its path and its steps never change."""

from __future__ import annotations

from ._attempt import Failure, attempt, or_else
from ._classes import find_global, is_exception_class, pinned, resolve
from ._errors import DecodeError
from ._format import (
    CLASS,
    CONSTRUCT,
    DELIVERY,
    EXCEPTION,
    EXISTING,
    FILL,
    FINISH,
    GLOBAL,
    GRAPH,
    PLACEHOLDER,
    SEALED,
    SHELL,
    SIMPLE,
    TRACEBACK,
    VERSION,
)
from ._frames import unpack_traceback
from ._graph import link, set_traceback
from ._layout import layout_of
from ._meta import NO_META, Meta, attach_meta, meta_of, set_dict
from ._parts import Parts, apply_state
from ._placeholder import Placeholder, holds_placeholder, missing_global, placeholder_with_names
from ._state import fill, needs_pin, pin, put_together, shell
from ._tolerant import unseal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ._layout import ClassName
    from ._parts import Group, Recipe, State


def load(version: int, kind: int, *payload: Any) -> Any:
    if version != VERSION:
        raise DecodeError(
            f"this failure was pickled in format version {version!r}, but this release of "
            f"safe_exc reads up to version {VERSION}: upgrade safe_exc here"
        )
    run = _STEPS.get(kind)
    if run is None:
        raise DecodeError(f"this pickle has an unknown step, {kind!r}: upgrade safe_exc here")
    return run(*payload)


def load_after_losses(version: int, kind: int, *payload: Any) -> Any:
    """`load`, once some value has failed to load: an exception may hold what replaced it."""
    if version == VERSION and kind in (EXCEPTION, FILL):
        *values, message, lost, sites, origin = payload
        if holds_placeholder(values[2:]):
            payload = (*values, message, (*lost, "loading"), sites, origin)
    return load(version, kind, *payload)


def _class(name: ClassName, by_value: object) -> type[BaseException]:
    if not is_exception_class(by_value):
        return resolve(name)
    if by_value.__qualname__ == name[2] != name[1]:
        by_value.__qualname__ = name[1]  # cloudpickle drops it.
    return by_value


def _exception(
    name: ClassName,
    by_value: object,
    group: Group | None,
    members: list[BaseException] | None,
    recipe: Recipe | None,
    args: tuple[Any, ...],
    fields: dict[str, Any] | None,
    attributes: dict[str, Any] | None,
    state: State | None,
    message: str | None,
    lost: tuple[str, ...],
    sites: list[bytes],
    origin: tuple[str, int] | None,
) -> BaseException:
    cls = resolve(name) if by_value is None else _class(name, by_value)
    parts = Parts(cls, group, recipe, args, fields, attributes, state, message, lost)
    exc, meta = put_together(parts, members or ())
    _arrive(exc, meta, sites, origin)
    return exc


def _simple(
    name: ClassName,
    args: tuple[Any, ...],
    fields: dict[str, Any] | None,
    attributes: dict[str, Any] | None,
    message: str | None,
    sites: list[bytes],
    origin: tuple[str, int],
    cause: BaseException | None = None,
    context: BaseException | None = None,
    suppress: bool = False,
) -> BaseException:
    cls = resolve(name)
    layout = layout_of(cls)
    if fields is not None or not layout.ordinary:
        parts = Parts(cls, None, None, args, fields, attributes, None, message)
        exc, meta = put_together(parts, ())
        _arrive(exc, meta, sites, origin)
        link(exc, cause, context, suppress)
        return exc
    # The same, by plain assignment, which is several times faster than through descriptors.
    exc = layout.new(cls)
    exc.args = args
    set_dict(exc, meta := Meta(attributes) if attributes else Meta())
    meta.origin = origin
    exc.__traceback__ = meta.frames = unpack_traceback(sites, origin)
    if cause is not None or context is not None or suppress:
        exc.__cause__, exc.__context__, exc.__suppress_context__ = cause, context, suppress
    return exc


def _existing(
    found: object,
    name: ClassName,
    args: tuple[Any, ...],
    message: str | None,
    sites: list[bytes],
    origin: tuple[str, int],
) -> BaseException:
    """The receiver's own instance of an exception that pickles by reference, or else a likeness."""
    if isinstance(found, BaseException):
        return found
    parts = Parts(resolve(name), args=args, message=message, lost=("identity",))
    exc, meta = put_together(parts, ())
    _arrive(exc, meta, sites, origin)
    return exc


def _arrive(
    exc: BaseException, meta: Meta, sites: list[bytes], origin: tuple[str, int] | None
) -> None:
    meta.origin = origin
    meta.frames = tb = unpack_traceback(sites, origin)
    set_traceback(exc, tb)


def _shell(
    name: ClassName,
    by_value: object,
    group: Group | None,
    members: list[BaseException] | None,
    recipe: Recipe | None,
    pin_now: bool,
) -> BaseException:
    cls = _class(name, by_value)
    exc = shell(Parts(or_else(cls, pinned, cls) if pin_now else cls, group, recipe), members or ())
    attach_meta(exc).awaits_fill = True
    return exc


def _fill(exc: BaseException, group: Group | None, recipe: Recipe | None, *body: Any) -> object:
    meta = meta_of(exc) if isinstance(exc, BaseException) else NO_META
    if meta.awaits_fill:  # Not so if an earlier graph in this pickle has brought it already.
        meta.awaits_fill = False
        *values, sites, origin = body
        parts = Parts(type(exc), group, recipe, *values)
        fill(exc, meta, parts)
        if parts.lost and needs_pin(exc, parts):
            pin(exc, meta, parts)
        _arrive(exc, meta, sites, origin)
    return exc


def _graph(nodes: list[Any], links: list[Any], root: int, *_closing: object) -> object:
    # A pickler's ``persistent_id`` can put anything in an exception's place.
    exceptions: dict[int | None, BaseException] = {
        position: node for position, node in enumerate(nodes) if isinstance(node, BaseException)
    }
    for position, exc in exceptions.items():
        entry = links[position]  # type: ignore[index]
        if entry is not None and meta_of(exc) is not NO_META:
            link(exc, exceptions.get(entry[0]), exceptions.get(entry[1]), entry[2])
    return nodes[root]


def _global(module: str, qualname: str) -> object:
    found = find_global(module, qualname)
    return missing_global(module, qualname, found.reason) if isinstance(found, Failure) else found


def _construct(type_name: str, func: Callable[..., object], args: tuple[object, ...]) -> object:
    return _or_placeholder(type_name, attempt(func, *args))


def _finish(type_name: str, obj: object, state: State) -> object:
    if type(obj) is Placeholder:
        return obj
    failure = attempt(apply_state, obj, state)
    return obj if failure is None else _or_placeholder(type_name, failure)


def _or_placeholder(type_name: str, outcome: object) -> object:
    if type(outcome) is not Failure:
        return outcome
    return Placeholder(
        type_name, None, f"it does not load without its lost part ({outcome.reason})"
    )


def _delivery(engine: str | None, *payload: object) -> object:
    from ._hooks import deliver  # Only a process that uses an engine pays for the hooks.

    return deliver(engine, *payload)


def _sealed(payload: bytes, labels: dict[int, Any], has_finalisers: bool) -> object:
    return unseal(payload, labels, has_finalisers, {load: load_after_losses})


_STEPS: dict[int, Callable[..., object]] = {
    EXCEPTION: _exception,
    SIMPLE: _simple,
    EXISTING: _existing,
    SHELL: _shell,
    FILL: _fill,
    GRAPH: _graph,
    TRACEBACK: unpack_traceback,
    SEALED: _sealed,
    PLACEHOLDER: placeholder_with_names,
    GLOBAL: _global,
    CLASS: resolve,
    CONSTRUCT: _construct,
    FINISH: _finish,
    DELIVERY: _delivery,
}
