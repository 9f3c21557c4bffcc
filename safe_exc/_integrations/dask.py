"""Dask follows cyclic causes for ever, rebuilds long errors, and drops or trims tracebacks."""

import contextlib
import functools
import pickle
import sys
import traceback
from typing import Any

from .. import Policy
from ..integrations import (
    Patch,
    also_caught_as,
    hook,
    ignore_errors,
    is_received,
    mark_worker,
    own_exceptions,
    redact,
    restore_frames,
    wrap,
)
from .pools import loaded, traceback_of

own_exceptions("distributed")

# The scheduler holds each error, so Dask cuts a message at ``max-error-length`` characters. We cut
# such a failure too, and leave room for that many characters in any script, and for the frames.
BYTES_PER_CHARACTER = 8
MIN_ROOM = 8000


def _labels() -> dict[str, str]:
    worker, labels = loaded("distributed.worker"), {}
    if (key := getattr(worker.thread_state, "key", None)) is not None:
        labels["key"] = str(key)
    with contextlib.suppress(ValueError):  # Outside a task, Dask may not say which worker this is.
        labels["worker"] = str(worker.get_worker().address)
    return labels


def _repr(exc: BaseException) -> str:
    with ignore_errors():
        return repr(exc)
    return type(exc).__name__


def _message_length(exc: BaseException) -> int:
    with ignore_errors():
        return len(str(exc))
    return 0


@hook("dask", "distributed.worker")
@hook("dask", "distributed.worker_state_machine")
def send(module: Any, patch: Patch) -> None:
    to_serialize = loaded("distributed.protocol").to_serialize
    get_traceback = loaded("distributed.utils").get_traceback
    pickler = loaded("cloudpickle").CloudPickler
    config = loaded("dask.config")

    def error_message(original: Any, e: BaseException, *args: Any, **kwargs: Any) -> Any:
        limit = config.get("distributed.admin.max-error-length")
        send = functools.partial(wrap, e, pickler, bare_chain=True, labels=_labels())
        data = pickle.dumps(parcel := send())
        room = max(limit * BYTES_PER_CHARACTER, MIN_ROOM)
        if len(data) > room and _message_length(e) > limit:
            data = pickle.dumps(parcel := send(policy=Policy(max_bytes=room)))
        frames = get_traceback()  # Without the worker's own, as Dask does.
        depth = len(list(traceback.walk_tb(frames))) if sys.exc_info()[1] is e else 0
        ours = {
            "exception": to_serialize(data),
            # The caller puts this traceback on the exception, so it must be there at any size.
            "traceback": to_serialize(pickle.dumps(parcel.traceback(depth or None))),
            "exception_text": redact(e, _repr(e))[:limit],
            "traceback_text": redact(e, "".join(traceback.format_tb(frames))),
        }
        # Last, since a fault after this call would leave the caller with this empty exception.
        return {**original(Exception(), *args, **kwargs), **ours}

    patch.around(module, "error_message", error_message, "e")


@hook("dask", "distributed.worker")
def send_from_actors(module: Any, patch: Patch) -> None:
    """A running worker holds its handlers for actors already, but they look this name up."""
    pickler = loaded("cloudpickle").CloudPickler

    def to_serialize(original: Any, data: Any) -> Any:
        if not isinstance(data, BaseException) or data is not sys.exc_info()[1]:
            return original(data)
        handler = traceback_of(data).tb_frame.f_locals
        labels = {"key": str(handler.get("key", handler.get("actor")))}
        labels["worker"] = str(getattr(handler.get("self"), "address", None))
        if labels["worker"].startswith("inproc:"):  # Nothing is pickled within one process.
            return original(data)
        return original(wrap(data, pickler, bare_chain=True, labels=labels))

    patch.around(module, "to_serialize", to_serialize)


def _module_of(tb: Any) -> str:
    return str(tb.tb_frame.f_globals.get("__name__"))


def _start_of_the_task(tb: Any) -> Any:
    while tb is not None and (
        "__safe_exc__" not in tb.tb_frame.f_globals or _module_of(tb) == "<worker>"
    ):
        tb = tb.tb_next
    # The ``processes`` scheduler sends its own frames too, and counts on their being trimmed.
    if tb is not None and _module_of(tb) == "dask.local":
        while tb is not None and _module_of(tb).startswith("dask."):
            tb = tb.tb_next
    return tb


@hook("dask", "distributed.client", side="caller")
def receive(module: Any, patch: Patch) -> None:
    shorten_traceback = module.shorten_traceback
    trim = shorten_traceback.shorten

    def shorten_own_frames(original: Any, self: Any, kind: Any, exc: Any, exc_tb: Any) -> Any:
        if not is_received(exc):
            return original(self, kind, exc, exc_tb)
        if (first := _start_of_the_task(exc_tb)) is None:
            BaseException.with_traceback(exc, trim(exc_tb))
        else:
            # Dask always keeps the last frame, so make the task's first the last for a moment.
            rest, first.tb_next = first.tb_next, None
            BaseException.with_traceback(exc, trim(exc_tb))
            first.tb_next = rest
        return None

    patch.around(shorten_traceback, "__exit__", shorten_own_frames, "self", "exc_type", "exc_val")


@hook("dask", "dask.multiprocessing")
def send_from_processes(module: Any, patch: Patch) -> None:
    """The exception itself needs no hook. Its traceback travels beside it."""

    def pack_traceback(original: Any, tb: Any) -> Any:
        return redact(sys.exc_info()[1] or Exception(), original(tb))

    patch.around(module, "_pack_traceback", pack_traceback, "tb")


@hook("dask", "dask.multiprocessing", side="caller")
def receive_from_processes(module: Any, patch: Patch) -> None:
    def reraise(original: Any, exc: Any, tb: Any = None) -> Any:
        if not is_received(exc):
            return original(exc, tb)
        restore_frames(exc)
        mark_worker(exc)
        if isinstance(tb, str):  # Without tblib, Dask raises a subclass with these attributes.
            received, exc = exc, also_caught_as(exc, module.RemoteException)
            if exc is not received:
                vars(exc).update(exception=received, traceback=tb)
        raise exc

    patch.around(module, "reraise", reraise, "exc", "tb")
