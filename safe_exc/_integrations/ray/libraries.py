"""The libraries on Ray copy a failure, raise it again, or pass it on inside a value."""

import os
import weakref
from typing import Any

from ... import sanitize
from ...integrations import Patch, hook, is_received, keep_chain, redact, wrap
from .._shared import loaded
from .tasks import pickler


@hook("ray.tune", "ray.air._internal.util")
@hook("ray.tune", "ray.tune.trainable.trainable")
@hook("ray.train", "ray.train._internal.worker_group")
@hook("ray.train", "ray.train.trainer")
def skip_without_the_constructor(module: Any, patch: Patch) -> None:
    """``skip_exceptions`` copies with ``copy.copy``, which calls the constructor."""
    util = loaded("ray.air._internal.util")
    if module.__name__ == "ray.train.trainer" and not hasattr(module, "skip_exceptions"):
        patch.needless()  # In older versions this module has no use for it.
        return
    raises_it_again = module is not util and hasattr(module, "exception_cause")

    def skip_exceptions(original: Any, exc: Any) -> Any:
        if exc is None:
            return original(exc)
        keeps_wrappers = int(os.environ.get("RAY_AIR_FULL_TRACEBACKS", "0"))
        copy = sanitize(exc, skip=() if keeps_wrappers else util.StartTraceback)
        if raises_it_again:
            keep_chain(copy)
        return copy

    patch.around(module, "skip_exceptions", skip_exceptions, "exc")


@hook("ray.train", "ray.train.v2._internal.exceptions")
def send_from_training(module: Any, patch: Patch) -> None:
    def reduce(original: Any, self: Any) -> Any:
        cls, (exc, text) = original(self)
        context = loaded("ray.train.v2._internal.execution.context").get_train_context()
        parcel = wrap(exc, pickler(), labels={"rank": context.get_world_rank()})
        return cls, (parcel, redact(exc, text))

    patch.around(module.UserExceptionWithTraceback, "__reduce__", reduce, "self")


@hook("ray.train", "ray.train.v2.api.exceptions", side="caller")
def pass_through_the_controller(module: Any, patch: Patch) -> None:
    def reduce(original: Any, self: Any) -> Any:
        cls, (message, failures) = original(self)
        ours = {rank: wrap(exc, pickler()) for rank, exc in failures.items() if is_received(exc)}
        return cls, (message, {**failures, **ours})

    # Older versions call it by the name of what is now its base.
    error = getattr(module, "WorkerGroupError", None) or module.TrainingFailedError
    patch.around(error, "__reduce__", reduce, "self")


@hook("ray.serve", "ray.serve._private.replica")
def keep_cause(module: Any, patch: Patch) -> None:
    """A replica raises the user's error again ``from None``."""

    def on_request_failed(original: Any, self: Any, metadata: Any, e: BaseException) -> Any:
        keep_chain(e)
        return original(self, metadata, e)

    for cls in list(vars(module).values()):
        if isinstance(cls, type) and "_on_request_failed" in vars(cls):
            patch.around(cls, "_on_request_failed", on_request_failed, "self")
    if hasattr(module, "ReplicaActor") and not hasattr(module, "ReplicaBase"):
        patch.needless()  # Older versions keep the cause.


@hook("ray.serve", "ray.serve._private.http_util")
def keep_cause_of_a_stream(module: Any, patch: Patch) -> None:
    """A stream does the same before that, with the error that it reads from a future."""

    def fetch(original: Any, self: Any, call_fut: Any) -> Any:
        future = weakref.ref(call_fut)  # A cycle would keep every request alive after its end.
        read = type(call_fut).exception

        def exception() -> Any:
            if (error := read(future())) is not None:
                keep_chain(error)
            return error

        call_fut.exception = exception
        return original(self, call_fut)

    # In older versions this is part of a longer function, where no hook can reach.
    if hasattr(module.MessageQueue, "fetch_messages_from_queue"):
        patch.around(module.MessageQueue, "fetch_messages_from_queue", fetch, "self", "call_fut")
    else:
        patch.needless()


@hook("ray.util.multiprocessing", "ray.util.multiprocessing.pool")
def send_from_pool(module: Any, patch: Patch) -> None:
    def reduce(_original: Any, self: Any) -> Any:
        return type(self), (wrap(self.underlying, pickler()),)

    patch.around(module.PoolTaskError, "__reduce__", reduce)
