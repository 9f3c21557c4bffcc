"""Celery swaps in an ancestor, keeps only ``args`` in JSON, and clears the traceback to raise."""

from __future__ import annotations

import pickle
import sys
from typing import TYPE_CHECKING, Any

from .._attempt import Failure, attempt, or_else
from .._classes import find_global
from .._format import DELIVERY, Call, step
from .._json.read import from_dict
from .._json.write import to_dict
from .._meta import meta_of
from .._picklers import bare_dumps
from .._pickling import register
from .._sealed import dumps, loads, seal

if TYPE_CHECKING:
    from ._patch import Patch

KEY = "safe_exc"
_PICKLE = ("pickle", "application/x-python-serialize")


def keep_exception(module: Any, patch: Patch) -> None:
    def get_pickleable_exception(original: Any, exc: BaseException) -> Any:
        if not isinstance(exc, BaseException):
            return original(exc)
        register(type(exc), lasting=True)
        if isinstance(attempt(_round_trip, exc, pickle.dumps), Failure):
            # The pool sends it to its parent by plain pickle, so every value must load.
            exc = loads(dumps(exc))
            register(type(exc), lasting=True)
        return exc

    patch.around(module, "get_pickleable_exception", get_pickleable_exception, "exc")


def _round_trip(exc: BaseException, dump: Any) -> None:
    pickle.loads(dump(exc))


def send(module: Any, patch: Patch) -> None:
    helpers = sys.modules["celery.utils.serialization"]
    nearest, wrap = (
        helpers.find_pickleable_exception,
        helpers.UnpickleableExceptionWrapper.from_exception,
    )
    pickling = module.EXCEPTION_ABLE_CODECS

    def prepare_exception(original: Any, self: Any, exc: Any, serializer: str | None = None) -> Any:
        if not isinstance(exc, BaseException):
            return original(self, exc, serializer)
        if (serializer or self.serializer) in pickling:
            return Call(step(DELIVERY, None, Call(seal(exc))))
        # A client without safe_exc reads Celery's own fields, so they say what they always did.
        bare = exc
        if isinstance(attempt(_round_trip, exc, bare_dumps), Failure):
            bare = nearest(exc, dumps=bare_dumps) or wrap(exc)
        fields = original(self, bare, serializer)
        document = or_else(None, lambda: to_dict(exc, locals=bool(meta_of(exc).locals)))
        if document is None or isinstance(attempt(self.encode, document), Failure):
            return fields  # A serializer that cannot hold our form still stores the failure.
        return {**fields, KEY: document}

    patch.around(
        module.Backend, "prepare_exception", prepare_exception, "self", "exc", "serializer"
    )


def receive_json(module: Any, patch: Patch) -> None:
    def exception_to_python(original: Any, self: Any, exc: Any) -> Any:
        if isinstance(exc, BaseException) and meta_of(exc).origin is not None:
            return exc  # Celery would turn a falsy one into None.
        if isinstance(exc, dict) and KEY in exc:
            if any(name in (self.accept or ()) for name in _PICKLE):
                or_else(None, _import_classes, exc[KEY])
            whole = attempt(from_dict, exc[KEY])
            if not isinstance(whole, Failure):
                return whole
        return original(self, exc)

    patch.around(module.Backend, "exception_to_python", exception_to_python, "self", "exc")


def _import_classes(document: Any) -> None:
    """Only for an app that accepts pickle, and so already lets a result choose what is imported."""
    for record in document["exceptions"]:
        for name in (f"{record['module']}:{record['class']}", *record["bases"]):
            find_global(*name.split(":", 1))


def receive_frames(module: Any, patch: Patch) -> None:
    def throw(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], BaseException) and "tb" not in kwargs:
            frames = meta_of(args[0]).frames
            args = args if frames is None else (args[0], frames, *args[2:])
        return original(self, *args, **kwargs)

    patch.around(module.AsyncResult, "throw", throw, "self")
