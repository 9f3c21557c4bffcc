"""Ray test-pickles a task's error, and raises a class that it generates."""

import copy
import copyreg
import functools
import operator
import sys
import traceback
import weakref
from typing import Any

from ... import sanitize
from ..._installed import INSTALLED
from ...integrations import (
    Patch,
    hook,
    ignore_errors,
    is_received,
    mark_worker,
    own_exceptions,
    redact,
    restore_chain,
    unhooked,
    wrap,
)
from .._shared import loaded, own_copy, traceback_of
from .errors import (
    CAUSE,
    add_frames_of_this_task,
    deliver_version_1,
    give_the_tasks_frames,
    lend_fields,
    mirror,
    printed_once,
    subclass_of_both,
)
from .exports import current_worker

own_exceptions("ray")
INSTALLED.task_bodies["ray", "RemoteFunction"] = ("_function",)
INSTALLED.task_bodies["ray", "ActorClass"] = ("__ray_metadata__", "modified_class")
INSTALLED.callers["ray._private.serialization"] = "channel"
for _module in ("client_pickler", "server.server_pickler", "server.server"):
    INSTALLED.callers[f"ray.util.client.{_module}"] = "channel"
INSTALLED.deliveries["ray"] = deliver_version_1

# On a class that was generated for one error: the ``RayTaskError`` that it was generated from.
_DELIVERED = "__safe_exc_delivered__"
# Ray sends a task's error once for each of its results.
_sent: weakref.WeakSet[Any] = weakref.WeakSet()


def pickler() -> Any:
    return loaded("ray.cloudpickle").CloudPickler


def _as_the_task_raised_it(cause: BaseException) -> BaseException:
    restore_chain(cause)
    add_frames_of_this_task(cause)
    # Ray's profiler calls ``str()`` on a task's error, and reports whatever that raises.
    names = [frame.f_code.co_name for frame, _ in traceback.walk_tb(traceback_of(cause))]
    if "ray._raylet.ProfileEvent.__exit__" in names and cause.__context__ is not None:
        with ignore_errors():
            str(cause.__context__)
            return cause
        return cause.__context__
    return cause


def _with_cause(args: tuple[Any, ...], cause: object) -> tuple[Any, ...]:
    return (*args[:CAUSE], cause, *args[CAUSE + 1 :])


def _reduce_with(error: Any, cause: object) -> Any:
    """Rebuilds a ``RayTaskError`` without its constructor, which would test-pickle the cause."""
    state = {**vars(error), "cause": cause, "args": _with_cause(error.args, cause)}
    return functools.partial(copyreg.__newobj__), (type(error),), state  # type: ignore[attr-defined]


def _encodable(text: str) -> str:
    """Ray's worker dies on text that UTF-8 cannot hold, such as an undecodable file name."""
    return text.encode("utf-8", "backslashreplace").decode()


def _labels(error: Any) -> dict[str, str]:
    labels = {"task": error.function_name, "actor_id": getattr(error, "_actor_id", None)}
    with ignore_errors():  # Only a worker's thread has a task.
        worker = current_worker()
        labels["actor"] = next((type(actor).__name__ for actor in worker.actors.values()), None)
        # An async actor's tasks take turns on one thread, so Ray may name any of them.
        if not worker.core_worker.current_actor_is_asyncio():
            labels["task_id"] = worker.current_task_id.hex()
    return {name: str(value) for name, value in labels.items() if value is not None}


class _EnvelopeError(Exception):
    """Takes the place of one of Ray's errors while Ray formats and pickles it."""

    def __init__(self, text: str, reduction: Any = None) -> None:
        super().__init__(_encodable(text))
        self.reduction = reduction

    def __reduce__(self) -> Any:
        return self.reduction or super().__reduce__()


def _sendable(error: Any) -> Exception:
    is_new = error not in _sent and type(error.cause).__name__ != "TaskCancelledError"
    _sent.add(error)
    parcel = wrap(error.cause, pickler(), labels=_labels(error), log=is_new)
    return _EnvelopeError(str(error), _reduce_with(error, parcel))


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
        if isinstance(cause, BaseException):
            cause = _as_the_task_raised_it(cause)
            traceback_str = redact(cause, traceback_str)
        original(self, function_name, _encodable(traceback_str), None, *a, **k)
        self.cause, self.args = cause, _with_cause(self.args, cause)
        if isinstance(cause, BaseException):
            self.actor_repr = redact(cause, self.actor_repr)

    def to_bytes(original: Any, self: Any) -> Any:
        is_death = isinstance(self, module.RayActorError) and len(self.args) == 1
        error = self.args[0] if is_death else self
        if type(error) is not task_error or not isinstance(error.cause, BaseException):
            return original(self)
        try:
            envelope = _sendable(error)
        except Exception:
            with unhooked():  # Let Ray make its own test of the cause after all.
                bare_init(error, *error.args, error.actor_repr, error._actor_id)
            raise
        if is_death:
            envelope = _EnvelopeError(str(self), (type(self), (envelope,), vars(self)))
        with unhooked():
            return original(envelope)

    parameters = "self", "function_name", "traceback_str", "cause"
    patch.around(task_error, "__init__", initialise, *parameters)
    patch.around(module.RayError, "to_bytes", to_bytes, "self")


@hook("ray", "ray._raylet")
def send_to_the_timeline(module: Any, patch: Patch) -> None:
    """Ray's profiler stores a task's error in the cluster, as JSON of its message and traceback.

    It is compiled, so we cannot patch it. We give its module a copy of ``json``, and patch that.
    """

    def dumps(original: Any, data: Any, **options: Any) -> Any:
        exc = sys.exc_info()[1]
        if exc is not None and type(data) is dict and "traceback" in data:
            data = {**data, **{key: redact(exc, data[key]) for key in ("value", "traceback")}}
        return original(data, **options)

    patch.around(own_copy(module, "json", patch), "dumps", dumps)


def _pickle_as_delivered(error: Any, delivered: Any) -> None:
    """No receiver has the generated class of `error`, so each one generates its own."""
    known = {*vars(delivered), *vars(error)}

    def __reduce_ex__(self: Any, _protocol: object) -> Any:
        added = {name: value for name, value in vars(self).items() if name not in known}
        onward = copy.copy(delivered) if added else delivered  # The copy has a cause of its own.
        vars(onward.cause).update(added)
        return operator.methodcaller("as_instanceof_cause"), (onward,)

    generated: Any = type(error)
    generated.__reduce_ex__ = __reduce_ex__
    setattr(generated, _DELIVERED, delivered)


@hook("ray", "ray.exceptions", side="caller")
def receive(module: Any, patch: Patch) -> None:
    task_error = module.RayTaskError

    def as_instance(original: Any, self: Any) -> Any:
        # A compiled graph calls this again at each actor that an error passes through.
        self = vars(type(self)).get(_DELIVERED, self)
        if type(self) is not task_error or not is_received(self.cause):
            return original(self)
        error = self
        if not issubclass(task_error, type(self.cause)):
            # Ray sets attributes and calls ``__new__``, which some classes refuse.
            make = getattr(self, "make_dual_exception_instance", functools.partial(original, self))
            with ignore_errors():
                error = make()
            with ignore_errors():
                error = subclass_of_both(self, self.cause) if error is self else error
        mirror(self.cause, error, generated=error is not self)
        mark_worker(self.cause)  # If it has come by plain pickle, as through Ray Client.
        give_the_tasks_frames(error)
        if error is not self:  # Its class was made for this one error.
            lend_fields(self, error)
            _pickle_as_delivered(error, self)
            Patch().printed_text(type(error), printed_once)
        return error

    def reduce(original: Any, self: Any) -> Any:
        ours = type(self) is task_error and is_received(self.cause)
        return _reduce_with(self, sanitize(self.cause)) if ours else original(self)

    patch.around(task_error, "as_instanceof_cause", as_instance, "self")
    patch.around(task_error, "__reduce__", reduce)
    patch.printed_text(task_error, printed_once)


@hook("ray", "ray.exceptions", side="caller")
def receive_from_constructor(module: Any, patch: Patch) -> None:
    def initialise(original: Any, self: Any, cause: Any = None) -> None:
        original(self, cause)
        if is_received(failure := getattr(cause, "cause", None)):
            self.__cause__ = failure

    def without_the_text(error: Any) -> str | None:
        return str(error).partition("\n")[0] if is_received(error.__cause__) else None

    patch.around(module.ActorDiedError, "__init__", initialise, "self", "cause")
    patch.printed_text(module.ActorDiedError, without_the_text)


@hook("ray", "ray.exceptions")
def keep_what_did_not_load(module: Any, patch: Patch) -> None:
    """For an argument or a result that does not load, Ray's error shows the real one as text."""

    def initialise(original: Any, self: Any, client_exc: Any, *args: Any, **kwargs: Any) -> None:
        original(self, client_exc, *args, **kwargs)
        if client_exc is not None and client_exc is sys.exc_info()[1]:
            self.__cause__ = client_exc

    patch.around(module.RaySystemError, "__init__", initialise, "self", "client_exc")
