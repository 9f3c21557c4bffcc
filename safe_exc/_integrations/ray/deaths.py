"""Ray's error for a dead worker says little, and for a task it does not even name the worker.

The caller looks in Ray's table of workers for those that have died, and has their `journals` read
on their own nodes. That search has a thread of its own, so nobody waits for it past a deadline.
"""

import contextlib
import functools
import math
import operator
import os
import re
import signal
import threading
import time
import weakref
from typing import Any, NamedTuple

from ... import loads
from ..._crashes.death import death_of
from ..._crashes.story import Story
from ..._util.attempt import or_else
from ..._util.containers import Cache
from ..._util.cpython import IS_WINDOWS
from ...integrations import Patch, ignore_errors, unhooked
from .._deaths import crash_hook
from .._shared import loaded
from .exports import current_worker
from .journals import folder_of, read_death

# In seconds: the longest search, and the least that a caller with a shorter timeout waits for it.
PATIENCE, LEAST_PATIENCE = 5.0, 0.25
# The table can be this many seconds behind the error. We look at this many of its latest deaths.
LAG, MAX_DEAD = 1.0, 1000
# On a ``WorkerCrashedError``: the id of its task. It stays there as the error is passed on.
TASK = "_safe_exc_task"

_ACTOR = r"(?s)\tpid: (\d+)\n.*\tip: (\S+)\n.*Worker exit type: SYSTEM_ERROR"
_ENDED_FOR_MEMORY = (
    r"(?:Selected to kill: |where the \w+ )\((\w+).*?name=(.*?), (?:.*?, )?pid=(\d+)"
)


class Clue(NamedTuple):
    """What an error says of its worker: the task that it ran, or else its actor and place."""

    task: str = ""
    actor: str = ""
    pid: int = 0
    ip: str = ""


class _Search:
    def __init__(self, clue: Clue) -> None:
        self.clue, self.deadline = clue, time.monotonic() + PATIENCE
        # The bytes of the ``WorkerDied``, or None.
        self.found = loaded("concurrent.futures").Future()
        self.thread = threading.Thread(target=self._run, name="safe_exc", daemon=True)
        self._timer = threading.Timer(PATIENCE, self._finish, [None])  # Ray's table has no timeout.
        self._timer.daemon = True
        self._timer.start()
        self.thread.start()

    def _run(self) -> None:
        self._finish(or_else(None, self._look))
        self._timer.cancel()

    def _finish(self, data: bytes | None) -> None:
        with contextlib.suppress(loaded("concurrent.futures").InvalidStateError):
            self.found.set_result(data)

    def _has_time(self) -> bool:
        return time.monotonic() < self.deadline and current_worker().connected

    def _look(self) -> bytes | None:
        asked: set[bytes] = set()
        stop_at = time.monotonic() + LAG
        while self._has_time():
            is_last_look = time.monotonic() > stop_at
            entries = [entry for entry in _dead_workers(self.clue) if _id_of(entry) not in asked]
            asked.update(map(_id_of, entries))
            for node in dict.fromkeys(map(_node_of, entries)):
                dead = [_described(entry) for entry in entries if _node_of(entry) == node]
                if self._has_time() and (data := or_else(None, self._read_on, node, dead)):
                    return data
            if is_last_look:
                break
            time.sleep(0.05)
        return None

    def _read_on(self, node: str, dead: list[Any]) -> bytes | None:
        ray, worker = loaded("ray"), current_worker()
        folder = folder_of(worker.node)
        if node == worker.current_node_id.hex() and os.access(folder, os.R_OK):
            return read_death(folder, dead, self.clue.task)
        pinned = loaded("ray.util.scheduling_strategies").NodeAffinitySchedulingStrategy(
            node, False
        )
        options = {"num_cpus": 0, "max_retries": 0, "scheduling_strategy": pinned}
        reading = _reader().options(**options).remote(dead, self.clue.task)
        while self._has_time():
            if ray.wait([reading], timeout=0.05)[0]:
                with unhooked():  # If the reader has died too, that must start no search.
                    return ray.get(reading, timeout=PATIENCE)  # type: ignore[no-any-return]
        ray.cancel(reading)
        return None


def read_on_this_node(dead: list[Any], task: str) -> bytes | None:
    return read_death(folder_of(current_worker().node), dead, task)


@functools.cache
def _reader() -> Any:
    return loaded("ray").remote(read_on_this_node)


# RAY'S TABLE OF WORKERS

_id_of = operator.attrgetter("worker_address.worker_id")


def _dead_workers(clue: Clue) -> list[Any]:
    """Return those that nobody meant to end and that fit `clue`, the latest first."""
    state = loaded("ray._private.state").state
    if hasattr(state, "_connect_and_get_accessor"):
        accessor = state._connect_and_get_accessor()
    else:  # An older Ray.
        state._check_connected()
        accessor = state.global_state_accessor
    parse = loaded("ray.core.generated.gcs_pb2").WorkerTableData.FromString
    unmeant = loaded("ray.core.generated.common_pb2").SYSTEM_ERROR
    dead = (
        entry
        for entry in map(parse, accessor.get_worker_table())
        if not entry.is_alive and entry.exit_type == unmeant
        if clue.task or (entry.pid, entry.worker_address.ip_address) == (clue.pid, clue.ip)
    )
    return sorted(dead, key=operator.attrgetter("end_time_ms"), reverse=True)[:MAX_DEAD]


def _node_of(entry: Any) -> str:
    address = entry.worker_address
    return bytes(address.node_id if hasattr(address, "node_id") else address.raylet_id).hex()


def _described(entry: Any) -> tuple[str, int, int | None]:
    """Return its id, pid and status. Ray knows that only for an exit that it has handled."""
    code = re.search(r"exits with an exit code (\d+)", entry.exit_detail)
    status = -signal.SIGTERM if "receives a SIGTERM" in entry.exit_detail else code and int(code[1])
    return _id_of(entry).hex(), entry.pid, status


# THE ERRORS

_searches: Cache[Clue, _Search] = Cache(256)
_running: weakref.WeakSet[_Search] = weakref.WeakSet()
_starting = threading.Lock()


def _explain_soon(error: Any) -> _Search | None:
    """Give `error` its cause if its own text is enough. Otherwise return the search for that."""
    errors = loaded("ray.exceptions")
    if not isinstance(error, errors.RayError) or error.__cause__ is not None:
        return None
    own = error.cause if isinstance(error, errors.RayTaskError) else error  # From an argument.
    if isinstance(own, errors.OutOfMemoryError):  # That node has no room for a reader.
        error.__cause__ = _ended_for_memory(str(own))
        return None
    if IS_WINDOWS:  # See `note_tasks`.
        return None
    if isinstance(own, errors.ActorDiedError) and (match := re.search(_ACTOR, str(own))):
        clue = Clue(actor=own.actor_id, pid=int(match[1]), ip=match[2])
    elif isinstance(own, errors.WorkerCrashedError) and TASK in vars(own):
        clue = Clue(task=vars(own)[TASK])
    else:
        return None
    with _starting:  # One death can fail thousands of calls.
        if (search := _searches.get(clue)) is None:
            _searches.put(clue, search := _Search(clue))
            _running.add(search)
    return search


def _ended_for_memory(text: str) -> BaseException | None:
    ended, ip = re.findall(_ENDED_FOR_MEMORY, text), re.search(r"IP: ([^\s,]+)", text)
    if not ended or ip is None:
        return None
    # With several, the text does not say which was ours. An actor goes by its constructor's name.
    story = Story(int(ended[0][2]) if len(ended) == 1 else 0)
    story.tasks = tuple(dict.fromkeys(name for kind, name, _ in ended if kind.lower() == "task"))
    story.host = ip[1]
    return death_of(story, ended_for="lack of memory on its node")


def _give_what_was_found(error: BaseException, search: _Search, seconds: float) -> None:
    with ignore_errors():
        if (data := search.found.result(min(max(seconds, 0), PATIENCE))) is not None:
            error.__cause__ = loads(data)


def _explain_all(errors: list[Any], deadline: float) -> None:
    deadline = max(deadline, time.monotonic() + LEAST_PATIENCE)
    for error, search in [(error, or_else(None, _explain_soon, error)) for error in errors]:
        if search is not None:
            _give_what_was_found(error, search, deadline - time.monotonic())


@crash_hook("ray", "ray._private.serialization")
def note_the_task(module: Any, patch: Patch) -> None:
    def deserialize_objects(
        original: Any, self: Any, data: Any, refs: Any, *a: Any, **k: Any
    ) -> Any:
        values = original(self, data, refs, *a, **k)
        for value, ref in zip(values, refs, strict=True):
            if type(value) is module.WorkerCrashedError and ref is not None and not ref.is_nil():
                vars(value)[TASK] = ref.task_id().hex()
        return values

    patch.around(module.SerializationContext, "deserialize_objects", deserialize_objects, "self")


@crash_hook("ray", "ray._private.worker")
def explain_in_get(module: Any, patch: Patch) -> None:
    def get_objects(
        original: Any, self: Any, object_refs: Any, timeout: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        deadline = time.monotonic() + (math.inf if timeout in (None, -1) else timeout)
        try:
            result = original(self, object_refs, timeout, *args, **kwargs)
        except module.RayError as error:
            _explain_all([error], deadline)
            raise
        if args[0] if args else kwargs.get("return_exceptions"):  # Otherwise it has raised them.
            values = result[0] or ()
            _explain_all([v for v in values if issubclass(type(v), module.RayError)], deadline)
        return result

    def disconnect(original: Any, *args: Any, **kwargs: Any) -> None:
        """End the searches first. A call to Ray after this would start a new cluster."""
        for search in list(_running):
            search.deadline = 0
            search.thread.join(LAG)
        _searches.clear()
        original(*args, **kwargs)

    patch.around(module.Worker, "get_objects", get_objects, "self", "object_refs", "timeout")
    patch.around(module, "disconnect", disconnect)


@crash_hook("ray", "ray._raylet")
def explain_in_futures(module: Any, patch: Patch) -> None:
    """For ``await ref`` and ``ref.future()``, one of Ray's threads calls this. It must not wait."""
    bare = module._set_future_helper

    def set_future(result: Any, **options: Any) -> None:
        def finish(search: _Search, _: object) -> None:
            _give_what_was_found(result, search, 0)
            bare(result, **options)

        search = (
            or_else(None, _explain_soon, result) if issubclass(type(result), Exception) else None
        )
        if search is None:
            bare(result, **options)
        else:
            search.found.add_done_callback(functools.partial(finish, search))

    patch.attribute(module, "_set_future_helper", set_future)
