"""Celery swaps in an ancestor, keeps only ``args`` in JSON, and clears the traceback to raise."""

import pickle
import sys
from typing import Any

from .. import dumps, from_dict, loads, origin, sanitize, to_dict
from .._model.classes import find_global
from .._model.engines import TASK_BODIES, is_engines_own
from .._model.metadata import metadata_of
from .._pickle.reducer import bare_dumps
from .._util.attempt import Caught, attempt, or_else
from ..integrations import Patch, hook, own_exceptions, wrap

own_exceptions("celery", "billiard")
TASK_BODIES["celery", "Task"] = TASK_BODIES["celery", "Proxy"] = ("run",)

KEY = "safe_exc"
_PICKLE = ("pickle", "application/x-python-serialize")


def _round_trip(exc: BaseException, dump: Any) -> None:
    pickle.loads(dump(exc))


def _pickleable(original: Any, exc: Any) -> Any:
    """The pool sends the exception to its parent by plain pickle, so every value must load."""
    if not isinstance(exc, BaseException) or is_engines_own(type(exc)):
        return original(exc)
    sanitize(exc)  # Registers a class that was defined after ``install()``.
    if isinstance(attempt(_round_trip, exc, pickle.dumps), Caught):
        return sanitize(loads(dumps(exc)))
    return exc


@hook("celery", "celery.app.trace")
def keep_exception(module: Any, patch: Patch) -> None:
    patch.around(module, "get_pickleable_exception", _pickleable, "exc")


@hook("celery", "celery.backends.base")
def send(module: Any, patch: Patch) -> None:
    helpers = sys.modules["celery.utils.serialization"]
    nearest = helpers.find_pickleable_exception
    wrapper = helpers.UnpickleableExceptionWrapper.from_exception
    pickling = module.EXCEPTION_ABLE_CODECS

    def prepare_exception(original: Any, self: Any, exc: Any, serializer: str | None = None) -> Any:
        if not isinstance(exc, BaseException):
            return original(self, exc, serializer)
        if (serializer or self.serializer) in pickling:
            return wrap(exc)
        # A client without safe_exc reads Celery's own fields, so they say what they always did.
        bare = exc
        if isinstance(attempt(_round_trip, exc, bare_dumps), Caught):
            bare = nearest(exc, dumps=bare_dumps) or wrapper(exc)
        fields = original(self, bare, serializer)
        document = to_dict(exc, locals=bool(metadata_of(exc).variables))
        self.encode(document)  # A serializer that cannot hold our form still stores the failure.
        return {**fields, KEY: document}

    parameters = "self", "exc", "serializer"
    patch.around(module.Backend, "prepare_exception", prepare_exception, *parameters)


@hook("celery", "celery.backends.base", side="caller")
def receive_json(module: Any, patch: Patch) -> None:
    def exception_to_python(original: Any, self: Any, exc: Any) -> Any:
        if isinstance(exc, BaseException) and origin(exc) is not None:
            return exc  # Celery would turn a falsy one into None.
        if isinstance(exc, dict) and KEY in exc:
            if any(name in (self.accept or ()) for name in _PICKLE):
                or_else(None, _import_classes, exc[KEY])
            whole = attempt(from_dict, exc[KEY])
            if not isinstance(whole, Caught):
                return whole
        return original(self, exc)

    patch.around(module.Backend, "exception_to_python", exception_to_python, "self", "exc")


def _import_classes(document: Any) -> None:
    """Only for an app that accepts pickle, and so already lets a result choose what is imported."""
    for record in document["exceptions"]:
        for name in (f"{record['module']}:{record['class']}", *record["bases"]):
            find_global(*name.split(":", 1))


@hook("celery", "celery.result", side="caller")
def receive_frames(module: Any, patch: Patch) -> None:
    def throw(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], BaseException) and "tb" not in kwargs:
            frames = metadata_of(args[0]).frames
            args = args if frames is None else (args[0], frames, *args[2:])
        return original(self, *args, **kwargs)

    patch.around(module.AsyncResult, "throw", throw, "self")
