"""On Dask the nanny sees the death, the scheduler makes the error, and the client raises it.

The scheduler often notices first, and making it wait would send more tasks to the dead worker. So
the nanny logs the story as an event, in JSON, and the client fetches that when the error arrives.
The scheduler needs nothing of ours.
"""

import time
from collections.abc import Iterable
from typing import Any

from ..._crashes.death import death_of
from ..._crashes.names import name_of_task
from ..._crashes.watch import story_of
from ..._installed import INSTALLED
from ..._util.attempt import or_else
from ..._util.cache import Cache
from ..._util.text import package_of
from ...integrations import Patch, ignore_errors
from ..pools import loaded
from .processes import crash_hook, worker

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
    if (recorder := INSTALLED.recorder) is None:
        patch.needless()  # This process is not a worker that has a journal.
        return

    def describe(self: Any) -> bool:
        """False for a worker that runs inside another process, and so has no nanny to tell."""
        if self.nanny:
            recorder.label(worker=str(self.address))
            recorder.is_serving()
        return bool(self.nanny)

    def begin(task: Any) -> Any:
        return or_else(None, lambda: recorder.begin(_names_in(module, task)))

    def run(original: Any, task: Any, *args: Any) -> Any:
        slot = begin(task)
        try:
            return original(task, *args)
        finally:
            recorder.end(slot)

    async def run_async(original: Any, task: Any, *args: Any) -> Any:
        slot = begin(task)
        try:
            return await original(task, *args)
        finally:
            recorder.end(slot)

    is_new = hasattr(module, "_run_task_simple")
    patch.around(module, "_run_task_simple" if is_new else "apply_function_simple", run)
    patch.around(module, "_run_task_async" if is_new else "apply_function_async", run_async)
    patch.item(module.DEFAULT_STARTUP_INFORMATION, KEY, describe)


@crash_hook("dask", "distributed.nanny")
def tell_the_scheduler(module: Any, patch: Patch) -> None:
    from ... import to_dict  # Only a program that uses Dask pays for loading it.

    def mark_stopped(original: Any, self: Any) -> Any:
        nanny = getattr(self.on_exit, "__self__", None)
        story = story_of(self.process.pid) if self.process is not None else None
        if story and nanny and "worker" in story.labels and (story.status or story.tasks):
            was_too_large = getattr(nanny.memory_manager, "_last_terminated_pid", 0) == story.pid
            died = death_of(story, ended_for="using too much memory" if was_too_large else "")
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
    from ... import from_dict  # Only a program that uses Dask pays for loading it.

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
