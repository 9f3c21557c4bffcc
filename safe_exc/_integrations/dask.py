"""Dask follows cyclic causes for ever, rebuilds long errors, and drops or trims tracebacks."""

import contextlib
import functools
import pickle
import sys
import time
import traceback
from collections.abc import Iterable
from typing import Any

from .. import Policy
from .._crashes.death import death_of
from .._crashes.facts import name_of_task
from .._crashes.parent import story_of
from .._installed import INSTALLED
from .._util.attempt import or_else
from .._util.containers import Cache
from .._util.text import package_of
from ..integrations import (
    Patch,
    also_caught_as,
    hook,
    ignore_errors,
    is_received,
    log_failure,
    mark_worker,
    own_exceptions,
    redact,
    restore_frames,
    wrap,
)
from ._deaths import crash_hook, worker
from ._shared import loaded, traceback_of

own_exceptions("distributed")
INSTALLED.task_bodies["dask", "DelayedLeaf"] = ("_obj",)
INSTALLED.callers.update({"dask.tokenize": "bare", "dask.base": "bare"})
INSTALLED.callers["distributed.protocol.pickle"] = "channel"
# Its worker holds the function that pickles a failure before an entrypoint can patch that.
INSTALLED.callers["dask.multiprocessing"] = "message"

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
        data = pickle.dumps(parcel := send(log=type(e).__name__ != "Reschedule"))
        room = max(limit * BYTES_PER_CHARACTER, MIN_ROOM)
        if len(data) > room and _message_length(e) > limit:
            data = pickle.dumps(parcel := send(policy=Policy(max_bytes=room), log=False))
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


@hook("dask", "distributed.utils", side="caller")
def receive_any_class(module: Any, patch: Patch) -> None:
    """``sync`` waits for ever if its coroutine raises what is no ``Exception``, as a panic."""
    # One of these may be meant for the event loop itself, unless a worker has sent it.
    for_the_loop = loaded("asyncio").CancelledError, GeneratorExit, KeyboardInterrupt, SystemExit

    def sync(original: Any, /, loop: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
        raised: list[BaseException] = []

        async def keep(*args: Any, **kwargs: Any) -> Any:
            try:
                return await func(*args, **kwargs)
            except BaseException as error:
                is_for_the_loop = isinstance(error, for_the_loop) and not is_received(error)
                BaseException.with_traceback(error, traceback_of(error).tb_next)  # Not our frame.
                if isinstance(error, Exception) or is_for_the_loop:
                    raise
                raised.append(error)

        result = original(loop, keep, *args, **kwargs)
        if raised:
            raise raised.pop()
        return result

    patch.around(module, "sync", sync, "loop", "func")


@hook("dask", "dask.multiprocessing")
def send_from_processes(module: Any, patch: Patch) -> None:
    """The exception itself needs no hook. Its traceback travels beside it."""

    def pack_traceback(original: Any, tb: Any) -> Any:
        if (exc := sys.exc_info()[1]) is not None:
            log_failure(exc)
        return redact(exc or Exception(), original(tb))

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


@hook("dask", "distributed.protocol.pickle")
def allow_second_try(module: Any, patch: Patch) -> None:
    """Dask tries plain pickle first, which must still refuse a value that cloudpickle takes."""
    patch.item(INSTALLED.second_tries, id(module.dumps.__code__), module.cloudpickle.CloudPickler)


# DEAD WORKERS
#
# On Dask the nanny sees the death, the scheduler makes the error, and the client raises it.
#
# The scheduler often notices first, and making it wait would send more tasks to the dead worker. So
# the nanny logs the story as an event, in JSON, and the client fetches that when the error arrives.
# The scheduler needs nothing of ours.

# In a worker's own description if it keeps a journal, and in the event that tells its story.
KEY = "safe_exc"
# How many seconds a client waits for a story. None comes if the whole machine has gone.
PATIENCE = 2.0


@worker("AsyncProcess._run", "distributed")
def leave_to_the_hook(*_: Any) -> None:
    """Tasks run in the worker's threads, through functions that `note_tasks` patches."""


def _names_in(module: Any, task: Any) -> Iterable[str]:
    """Dask may have fused several functions into one of its own. Then the key says more."""
    func = task.func if type(task).__module__.startswith("dask.") and task.func else task
    is_own = package_of(func) in ("dask", "distributed")
    key = getattr(task, "key", None) if func is not task else None
    key = key or getattr(module.thread_state, "key", None)
    return (module.key_split(key) if is_own and key else name_of_task(func),)


@crash_hook("dask", "distributed.worker")
def note_tasks(module: Any, patch: Patch) -> None:
    """A forked worker inherits this hook, so it looks for the recorder each time."""

    def describe(self: Any) -> bool:
        """False for a worker that runs inside another process, and so has no nanny to tell."""
        if (recorder := INSTALLED.recorder) is None or not self.nanny:
            return False
        recorder.label(worker=str(self.address))
        recorder.is_serving()
        return True

    def begin(task: Any) -> Any:
        recorder = INSTALLED.recorder
        return recorder and or_else(None, lambda: recorder.begin(_names_in(module, task)))

    def end(slot: Any) -> None:
        if INSTALLED.recorder is not None:
            INSTALLED.recorder.end(slot)

    def run(original: Any, task: Any, *args: Any) -> Any:
        slot = begin(task)
        try:
            return original(task, *args)
        finally:
            end(slot)

    async def run_async(original: Any, task: Any, *args: Any) -> Any:
        slot = begin(task)
        try:
            return await original(task, *args)
        finally:
            end(slot)

    is_new = hasattr(module, "_run_task_simple")
    patch.around(module, "_run_task_simple" if is_new else "apply_function_simple", run)
    patch.around(module, "_run_task_async" if is_new else "apply_function_async", run_async)
    patch.item(module.DEFAULT_STARTUP_INFORMATION, KEY, describe)


@crash_hook("dask", "distributed.nanny")
def tell_the_scheduler(module: Any, patch: Patch) -> None:
    from .. import to_dict  # Only a program that uses Dask pays for loading it.

    def mark_stopped(original: Any, self: Any) -> Any:
        nanny = getattr(self.on_exit, "__self__", None)
        story = story_of(self.process.pid) if self.process is not None else None
        if story and nanny and "worker" in story.labels and (story.status or story.tasks):
            was_too_large = getattr(nanny.memory_manager, "_last_terminated_pid", 0) == story.pid
            why = "using too much memory" if was_too_large else ""
            died = death_of(story, ended_for=why, log=self.status.name != "stopping")
            # Under the worker's address, since the scheduler clears that topic away in time.
            event = {"action": "worker-died", "pid": story.pid, KEY: _as_text(to_dict(died))}
            nanny.log_event(story.labels["worker"], event)
        return original(self)

    patch.around(module.WorkerProcess, "mark_stopped", mark_stopped, "self")


def _as_text(document: object) -> str:
    """Events go by msgpack, which would turn the document's lists into tuples."""
    return str(loaded("json").dumps(document))


@crash_hook("dask", "distributed.client")
def explain_killed_worker(module: Any, patch: Patch) -> None:
    from .. import from_dict  # Only a program that uses Dask pays for loading it.

    asyncio = loaded("asyncio")
    # By a worker's address and pid. One death can fail thousands of tasks.
    documents: Cache[tuple[str, int], str | None] = Cache(32)

    async def fetch(client: Any, address: str, pid: int) -> str | None:
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            for _, event in reversed(await client.scheduler.events(topic=address)):
                if isinstance(event, dict) and KEY in event and event.get("pid") == pid:
                    return str(event[KEY])
            await asyncio.sleep(0.02)
        return None

    async def explain(client: Any, error: Any) -> None:
        dead = error.last_worker
        if dead.extra.get(KEY):
            key = dead.address, dead.pid
            if key not in documents:
                documents.put(key, None)
                documents.put(key, await asyncio.wait_for(fetch(client, *key), 2 * PATIENCE))
            if (document := documents.get(key)) is not None:
                error.__cause__ = from_dict(loaded("json").loads(document))

    async def explain_then_fail(original: Any, client: Any, message: dict[str, Any]) -> None:
        with ignore_errors():
            _, error, _ = module.clean_exception(message["exception"])
            message["exception"] = error
            if isinstance(error, loaded("distributed.scheduler").KilledWorker):
                await explain(client, error)
        original(client, **message)

    def handle_task_erred(original: Any, self: Any, **message: Any) -> Any:
        """The client waits for a handler's coroutine, so its messages keep their order."""
        pickled = message.get("exception")
        is_killed = isinstance(pickled, (bytes, bytearray)) and b"KilledWorker" in pickled
        if is_killed and message.get("key") in self.futures:
            return explain_then_fail(original, self, message)
        return original(self, **message)

    patch.around(module.Client, "_handle_task_erred", handle_task_erred, "self", "key", "exception")
