"""Ray test-pickles a task's error, ships tasks by value, and raises a class that it generates."""

import copyreg
import functools
import operator
import pickle
import sys
import traceback
from typing import Any

from .. import origin, sanitize
from .._model.engines import TASK_BODIES
from .._model.native import context_of, set_args, traceback_of
from .._pickle.fallback import call_if_importable
from .._pickle.version1 import DELIVERIES
from .._runtime.generated import mirror, subclass_of_both
from .._util.attempt import Caught, attempt, or_else
from .._util.text import message_of
from ..integrations import Patch, hook, own_exceptions, wrap

own_exceptions("ray")
TASK_BODIES["ray", "RemoteFunction"] = ("_function",)
TASK_BODIES["ray", "ActorClass"] = ("__ray_metadata__", "modified_class")

# Where ``RayTaskError`` keeps the cause in its ``args``.
_CAUSE = 2


def _with_cause(args: tuple[Any, ...], cause: object) -> tuple[Any, ...]:
    return (*args[:_CAUSE], cause, *args[_CAUSE + 1 :])


def _reduce_with(error: Any, cause: object) -> Any:
    """Rebuilds a ``RayTaskError`` without its constructor, which would test-pickle the cause."""
    state = {**vars(error), "cause": cause, "args": _with_cause(error.args, cause)}
    return functools.partial(copyreg.__newobj__), (type(error),), state  # type: ignore[attr-defined]


def _encodable(text: str) -> str:
    """Ray's worker dies on text that UTF-8 cannot hold, such as an undecodable file name."""
    return text.encode("utf-8", "backslashreplace").decode()


class _EnvelopeError(Exception):
    """Takes a ``RayTaskError``'s place while Ray formats and pickles it."""

    def __init__(self, text: str, reduction: Any = None) -> None:
        super().__init__(text)
        self.reduction = reduction

    def __reduce__(self) -> Any:
        return self.reduction or super().__reduce__()


def _behind_failed_str(cause: Any) -> Any:
    """Ray's profiler calls ``str()`` on a task's error, and reports whatever that raises."""
    if isinstance(cause, BaseException) and (context := context_of(cause)) is not None:
        names = [frame.f_code.co_name for frame, _ in traceback.walk_tb(traceback_of(cause))]
        if "ray._raylet.ProfileEvent.__exit__" in names and message_of(context) is None:
            return context
    return cause


@hook("ray", "ray.exceptions")
def send(module: Any, patch: Patch) -> None:
    task_error = module.RayTaskError
    bare_init = task_error.__init__

    def initialise(
        original: Any,
        self: Any,
        function_name: str,
        traceback_str: str,
        cause: Any,
        *a: Any,
        **k: Any,
    ) -> None:
        cause = _behind_failed_str(cause)
        original(self, function_name, _encodable(traceback_str), None, *a, **k)
        self.cause, self.args = cause, _with_cause(self.args, cause)

    def to_bytes(original: Any, self: Any) -> Any:
        if type(self) is not task_error or not isinstance(self.cause, BaseException):
            return original(self)
        parcel = attempt(wrap, self.cause, sys.modules["ray.cloudpickle"].CloudPickler)
        if isinstance(parcel, Caught):  # Let Ray make its own test of the cause after all.
            bare_init(self, *self.args, self.actor_repr, self._actor_id)
            return original(self)
        return original(_EnvelopeError(_encodable(str(self)), _reduce_with(self, parcel)))

    parameters = "self", "function_name", "traceback_str", "cause"
    patch.around(task_error, "__init__", initialise, *parameters)
    patch.around(task_error, "to_bytes", to_bytes, "self")


def _deliver_version_1(args: Any, attributes: dict[str, Any], cause: BaseException) -> object:
    task_error = sys.modules["ray.exceptions"].RayTaskError
    error = task_error.__new__(task_error)
    vars(error).update(attributes, cause=cause)
    set_args(error, _with_cause(args, cause))
    return error


DELIVERIES["ray"] = _deliver_version_1


def _is_ours(cause: object) -> bool:
    return isinstance(cause, BaseException) and origin(cause) is not None


@hook("ray", "ray.exceptions", side="caller")
def receive(module: Any, patch: Patch) -> None:
    task_error = module.RayTaskError

    def as_instance(original: Any, self: Any) -> Any:
        if type(self) is not task_error or not _is_ours(self.cause):
            return original(self)
        error = self
        if not issubclass(task_error, type(self.cause)):
            # Ray sets attributes and calls ``__new__``, which some classes refuse.
            make = getattr(self, "make_dual_exception_instance", functools.partial(original, self))
            error = or_else(self, make)
            if error is self:
                error = or_else(self, subclass_of_both, self, self.cause)
        if error is not self:  # Its class was made for this one error.
            onward = operator.methodcaller("as_instanceof_cause"), (self,)
            type(error).__reduce_ex__ = lambda *_: onward
        mirror(self.cause, error, generated=error is not self)
        return error

    def reduce(original: Any, self: Any) -> Any:
        ours = type(self) is task_error and _is_ours(self.cause)
        return _reduce_with(self, sanitize(self.cause)) if ours else original(self)

    patch.around(task_error, "as_instanceof_cause", as_instance, "self")
    patch.around(task_error, "__reduce__", reduce)


@hook("ray", "ray.remote_function")
@hook("ray", "ray._private.function_manager")
def install_in_workers(module: Any, patch: Patch) -> None:
    """A worker never imports a task's module, so the task's own pickle calls ``install()``."""

    def pickle_dumps(original: Any, *args: Any, **kwargs: Any) -> bytes:
        data: bytes = original(*args, **kwargs)
        # A worker where that fails runs the task as before.
        prefix = call_if_importable("safe_exc", "install") + pickle.POP
        return data[:2] + prefix + data[2:]  # After the protocol number.

    patch.around(module, "pickle_dumps", pickle_dumps, "obj")
