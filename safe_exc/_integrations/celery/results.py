"""Read a failure that Celery stored, and raise it with its frames."""

import contextlib
import importlib
import types
from typing import Any

from ... import Placeholder
from ...integrations import Patch, hook, ignore_errors, is_received, mark_worker, restore_frames
from .store import KEY

_PICKLE = ("pickle", "application/x-python-serialize")
_MASK = "<masked>"


@hook("celery", "celery.backends.base", side="caller")
def receive_json(module: Any, patch: Patch) -> None:
    # Only a program that uses Celery pays for loading these. The second is for a worker that has
    # only decorated its tasks, and so gets its other hooks when one has already failed.
    from ... import (
        from_dict,
        to_dict,  # noqa: F401
    )

    def exception_to_python(original: Any, self: Any, exc: Any) -> Any:
        if is_received(exc):
            return exc  # Celery would turn a falsy one into None.
        whole = bare = None
        if isinstance(exc, dict) and KEY in exc:
            with ignore_errors():  # Celery's own fields may still say enough.
                if any(name in (self.accept or ()) for name in _PICKLE):
                    _import_classes(exc[KEY])
                whole = from_dict(exc[KEY])
        if whole is None:
            return original(self, exc)
        with ignore_errors():
            bare = original(self, exc)
            return _with_what_the_constructor_built(whole, bare)
        return whole

    patch.around(module.Backend, "exception_to_python", exception_to_python, "self", "exc")


def _import_classes(document: Any) -> None:
    """Only for an app that accepts pickle, and so already lets a result choose what is imported."""
    for record in document["exceptions"]:
        for name in (record["module"], *record["bases"]):
            with ignore_errors(), contextlib.suppress(SystemExit):
                importlib.import_module(name.partition(":")[0])


def _with_what_the_constructor_built(whole: BaseException, bare: BaseException) -> BaseException:
    """Celery calls the class with ``args``, which can rebuild what JSON could not hold."""
    names = {(type(exc).__module__, type(exc).__qualname__) for exc in (whole, bare)}
    if len(names) > 1:
        return whole  # The call failed, or Celery has only an ancestor or a class that it made up.
    attributes = vars(whole)
    for name, value in vars(bare).items():
        attributes[name] = _better(attributes[name], value) if name in attributes else value
    if not isinstance(whole, type(bare)):  # JSON may not choose this class, but Celery does.
        object.__setattr__(bare, "__dict__", attributes)
        for name in ("__cause__", "__context__", "__suppress_context__", "__traceback__"):
            object.__setattr__(bare, name, getattr(whole, name))
        return bare
    slots = (slot for cls in type(bare).__mro__ for slot in vars(cls).values())
    for slot in (vars(BaseException)["args"], *slots):
        if type(slot) is types.MemberDescriptorType or slot is vars(BaseException)["args"]:
            with contextlib.suppress(AttributeError, TypeError):  # Unset, or read-only.
                ours = slot.__get__(whole)
                if (better := _better(ours, slot.__get__(bare))) is not ours:
                    slot.__set__(whole, better)
    return whole


def _better(ours: Any, built: Any) -> Any:
    """`ours` is what the worker held, so it stays except where JSON lost something of it."""
    kind = type(ours)
    if kind is Placeholder:
        has_fields = not set(dir(ours)) <= set(dir(Placeholder))
        # A default, or the repr that Celery stored for an argument, says less than we do.
        return ours if built is None or (has_fields and type(built) is str) else built
    if kind is str and _MASK in ours:
        return built or ours
    if isinstance(ours, tuple) and hasattr(ours, "_fields") and isinstance(built, tuple):
        # With the same fields, `built` has the real class.
        is_same = ours._fields == getattr(built, "_fields", None)
        return tuple.__new__(type(built), map(_better, ours, built)) if is_same else ours
    if kind is dict and isinstance(built, dict) and ours.keys() == built.keys():
        ours = {key: _better(ours[key], built[key]) for key in ours}
    elif kind in (list, tuple) and isinstance(built, (list, tuple)) and len(ours) == len(built):
        items = kind(map(_better, ours, built))
        ours = ours if list(map(id, items)) == list(map(id, ours)) else items
    is_subclass = kind.__module__ == "builtins" and type(built) is not kind
    return built if is_subclass and isinstance(built, kind) and built == ours else ours


@hook("celery", "celery.result", side="caller")
def receive_frames(module: Any, patch: Patch) -> None:
    def throw(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        if args and "tb" not in kwargs and restore_frames(args[0]):
            args = args[0], args[0].__traceback__, *args[2:]
        return original(self, *args, **kwargs)

    patch.around(module.AsyncResult, "throw", throw, "self")


@hook("celery", "celery.result", side="caller")
def receive_with_a_worker_frame(module: Any, patch: Patch) -> None:
    """Not as it is decoded, since a store gives the frames that it was given."""

    def set_cache(original: Any, self: Any, d: Any) -> Any:
        if d.get("status") != "SUCCESS":
            mark_worker(d.get("result"))
        return original(self, d)

    patch.around(module.AsyncResult, "_set_cache", set_cache, "self", "d")
