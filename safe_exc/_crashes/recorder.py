"""The worker's side: write down what the parent will need, while there is still time."""

import mmap
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from typing import IO, Any

from .._installed import INSTALLED
from .._policy.policy import Policy
from .._util.attempt import or_else
from .._util.cpython import started_with_faulthandler
from .._util.log import log_ignored
from . import fatal, limits, memory
from .journal import (
    FACTS,
    HEAD,
    KILLS,
    NUMBER,
    PHASE,
    POSITION,
    SERVING,
    SLOT,
    SLOTS,
    STACK_SIGNAL,
    STARTING,
)

# Reading the count of kills takes longer than a small task, so it may be this many seconds old.
MAX_AGE_OF_COUNT = 1.0
# Too slow to load with the package. A parent imports them, since a forked child may be unable to.
NEEDED_LATER = ("ctypes", "json")

_LOOP_SLOT, _THREAD_SLOTS = SLOTS[0], SLOTS[1:]


class Recorder:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.head: Any = mmap.mmap(file.fileno(), HEAD)
        self._free = list(_THREAD_SLOTS)
        self._counted_at = -MAX_AGE_OF_COUNT
        self._threads = threading.local()
        self._labels: dict[str, str | int] = {}
        self._mark_start()
        self.head[PHASE] = STARTING

    def catch_signals(self) -> None:
        is_known = any(name in sys.modules for name in INSTALLED.faulthandler_on_stderr)
        is_likely = is_known or started_with_faulthandler()
        fatal.SHARED.begin(self._file.fileno(), stderr_is_likely=is_likely)
        self.write_facts()
        self.head[STACK_SIGNAL] = fatal.answer_stack_signal(self._file.fileno())

    def label(self, **labels: str | int) -> None:
        self._labels.update(labels)
        self.write_facts()

    def write_facts(self) -> None:
        import json  # See NEEDED_LATER.

        facts = {"labels": self._labels, "copy_to": fatal.SHARED.copy_to}
        data = json.dumps(facts | {"limits": limits.limits_in_force()}).encode()
        if len(data) >= FACTS.stop - FACTS.start:
            data = json.dumps(facts | {"limits": [limits.STRICTEST]}).encode()
        self.head[FACTS.start : FACTS.start + len(data) + 1] = data + b"\0"

    def is_serving(self) -> None:
        self.head[PHASE] = SERVING

    def begin(self, names: Iterable[str]) -> int | None:
        """Note that this thread runs a task, perhaps beside others. Returns a slot for `end`."""
        self._prepare_thread()
        self.is_serving()
        is_alone = len(self._free) == len(_THREAD_SLOTS)
        slot = self._free.pop() if self._free else None
        if slot is not None:
            self._write_task(slot, names, is_alone)
        return slot

    def end(self, slot: int | None) -> None:
        if slot is not None:
            self.head[slot] = 0
            self._free.append(slot)

    def noting(
        self, get: Callable[..., Any], names_of: Callable[[Any], Iterable[str]]
    ) -> Callable[..., Any]:
        """For a worker's loop, which calls `get` for each task. A task lasts until the next call.

        This adds no frame above the task, as a wrapper around the task would.
        """
        self._prepare_thread()

        def get_and_note(*args: Any, **kwargs: Any) -> Any:
            self.head[PHASE], self.head[_LOOP_SLOT] = SERVING, 0
            if (task := get(*args, **kwargs)) is not None:
                try:
                    self._write_task(_LOOP_SLOT, names_of(task), True)
                except Exception as error:
                    log_ignored(error)
            return task

        return get_and_note

    def _prepare_thread(self) -> None:
        if not hasattr(self._threads, "is_ready"):
            self._threads.is_ready = True
            or_else(None, fatal.make_room_for_overflow)

    def _write_task(self, slot: int, names: Iterable[str], is_alone: bool) -> None:
        """`names` are those of one function, or of a batch."""
        text = "\n".join(names).encode("utf-8", "replace")[: SLOT - 1] + b"\0"
        self.head[slot : slot + len(text)] = text
        if is_alone:
            self._mark_start()

    def _mark_start(self) -> None:
        """A signal that the worker lived through, or an earlier kill, is not about this task."""
        NUMBER.pack_into(self.head, POSITION, self._file.tell())
        if (now := time.monotonic()) - self._counted_at >= MAX_AGE_OF_COUNT:
            self._counted_at = now
            NUMBER.pack_into(self.head, KILLS, memory.oom_kills())

    def leave(self) -> None:
        """For a process that the worker has forked, which must not write in its journal."""
        shared, self.head = self.head, bytearray(HEAD)
        fatal.SHARED.end()
        if shared[STACK_SIGNAL]:
            fatal.ignore_stack_signal(shared[STACK_SIGNAL])
        shared.close()
        self._file.close()


def start_recording(file: IO[bytes]) -> None:
    INSTALLED.recorder = Recorder(file)
    INSTALLED.recorder.catch_signals()


def stop_recording() -> None:
    recorder, INSTALLED.recorder = INSTALLED.recorder, None
    if recorder is not None:
        recorder.leave()


def facts_changed() -> None:
    if INSTALLED.recorder is not None:
        or_else(None, INSTALLED.recorder.write_facts)


def add_entrypoint(owner: object, policy: Policy, function: str | None) -> None:
    """For as long as `owner` lives, a death within `function` obeys `policy`. None is any death."""

    def remove(key: int) -> None:
        del INSTALLED.entrypoints[key]
        facts_changed()

    if limit := limits.limit_of(policy):
        INSTALLED.entrypoints[id(owner)] = repr(limit), limit, function
        weakref.finalize(owner, remove, id(owner)).atexit = False
        facts_changed()
