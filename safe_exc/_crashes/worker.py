"""The worker's side: write down what the parent will need, while there is still time."""

import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from .._installed import INSTALLED
from .._policy.policy import Policy
from .._util.attempt import log_ignored, or_else
from .._util.cpython import IS_WINDOWS, started_with_faulthandler
from .facts import STRICTEST, limit_of, limits_in_force, oom_kills
from .handlers import SHARED, libc, make_room_for_overflow
from .journal import (
    ENDING,
    FACTS,
    HEAD,
    IS_PASSED_ON,
    KILLS,
    NUMBER,
    PHASE,
    POSITION,
    RAISED,
    RESERVED,
    SERVING,
    SLOTS,
    STARTING,
    Journal,
    put,
    room_in,
)

# Reading the count of kills takes longer than a small task, so it may be this many seconds old.
MAX_AGE_OF_COUNT = 1.0
# Too slow to load with the package. A parent imports them, since a forked child may be unable to.
NEEDED_LATER = () if IS_WINDOWS else ("ctypes", "fcntl", "json", "mmap", "resource")

_LOOP_SLOT, _THREAD_SLOTS = SLOTS[0], SLOTS[1:]


class Recorder:
    def __init__(self, journal: Journal, dumps_in: str | None = None) -> None:
        """`dumps_in` is the path of ``faulthandler``'s file, where the engine has given it one."""
        self._journal, self._dumps_in = journal, dumps_in
        journal.move_aside(at_least_to_the_top=True)
        self._address, self.head = _map(journal.descriptor)
        self._free = list(_THREAD_SLOTS)
        self._counted_at = -MAX_AGE_OF_COUNT
        self._threads = threading.local()
        self._labels: dict[str, str | int] = {}
        # Whether the parent is also to get the exception that ends this process.
        self.keeps_raised = False
        self._mark_start()

    def catch_signals(self) -> None:
        is_known = any(name in sys.modules for name in INSTALLED.faulthandler_on_stderr)
        SHARED.begin(
            self._journal.descriptor,
            is_passed_on=bool(self.head[IS_PASSED_ON]),
            stderr_is_likely=is_known or started_with_faulthandler(),
        )

    def label(self, **labels: str | int) -> None:
        self._labels.update(labels)
        self.write_facts()

    def write_facts(self) -> None:
        import json  # See NEEDED_LATER.

        facts = {
            "labels": self._labels,
            "pid": os.getpid(),
            "dumps_in": self._dumps_in,
            "copy_to": SHARED.copy_to,
            "answers": SHARED.answers,
        }
        data = json.dumps(facts | {"limits": limits_in_force()}).encode()
        if len(data) > room_in(FACTS):
            data = json.dumps(facts | {"limits": [STRICTEST]}).encode()
        put(self.head, FACTS, data)
        self.head[PHASE] = self.head[PHASE] or STARTING

    def is_serving(self) -> None:
        self.head[PHASE] = SERVING

    def begin(self, names: Iterable[str], key: str = "") -> slice | None:
        """Note that this thread runs a task, perhaps beside others. Returns a slot for `end`."""
        self._prepare_thread()
        self.is_serving()
        is_alone = len(self._free) == len(_THREAD_SLOTS)
        slot = self._free.pop() if self._free else None
        if slot is not None:
            self._write_task(slot, (key, *names), is_alone)
        return slot

    def end(self, slot: slice | None) -> None:
        if slot is not None:
            self.head[slot.start] = 0
            self._free.append(slot)

    def noting(
        self, get: Callable[..., Any], names_of: Callable[[Any], Iterable[str]]
    ) -> Callable[..., Any]:
        """Wrap `get`, which a worker's loop calls for each task. A task lasts until the next call.

        This adds no frame above the task, as a wrapper around the task would.
        """
        self._prepare_thread()

        def get_and_note(*args: Any, **kwargs: Any) -> Any:
            self.head[PHASE], self.head[_LOOP_SLOT.start] = SERVING, 0
            if (task := get(*args, **kwargs)) is not None:
                try:
                    self._write_task(_LOOP_SLOT, ("", *names_of(task)), True)
                except Exception as error:
                    log_ignored(error)
            return task

        return get_and_note

    def is_ending(self, status: int) -> None:
        """Note the exit code or the negated signal, for a reader that will not get the real one."""
        put(self.head, ENDING, b"%d" % status)

    def has_raised(self, data: bytes) -> None:
        if self._journal.is_open():
            start = self._journal.position()
            stop = start + os.write(self._journal.descriptor, data)
            if stop - start == len(data):
                put(self.head, RAISED, b"%d %d" % (start, stop))
            self._mark_start()

    def _prepare_thread(self) -> None:
        if not hasattr(self._threads, "is_ready"):
            self._threads.is_ready = True
            or_else(None, make_room_for_overflow)

    def _write_task(self, slot: slice, lines: Iterable[str], is_alone: bool) -> None:
        """Note a task. `lines` are its key, and the name of one function or of each in a batch."""
        put(self.head, slot, "\n".join(lines).encode("utf-8", "replace"))
        if is_alone:
            self._mark_start()

    def _mark_start(self) -> None:
        """Note where this task starts. An earlier signal, or an earlier kill, is not about it."""
        self.head[ENDING.start] = 0
        if (now := time.monotonic()) - self._counted_at >= MAX_AGE_OF_COUNT:
            self._counted_at = now
            NUMBER.pack_into(self.head, KILLS, oom_kills())
            self._check_the_descriptor()
            if IS_WINDOWS:
                or_else(None, self._drop_old_dumps)
        try:
            path = self._dumps_in
            position = self._journal.position() if path is None else os.stat(path).st_size
            NUMBER.pack_into(self.head, POSITION, position)
        except OSError:
            self._check_the_descriptor()

    def _drop_old_dumps(self) -> None:
        """Windows has a dump written even for a fault that is then handled, as Java's all are."""
        is_needed = SHARED.copy_to is not None or self.head[RAISED.start]
        if not is_needed and self._journal.position() > RESERVED:
            self._journal.clear_dumps()

    def _check_the_descriptor(self) -> None:
        """Write no more dumps if the program has closed it. The head is still mapped."""
        if self._journal.descriptor >= 0 and not self._journal.is_open():
            self._journal.close()
            SHARED.end()
            self.write_facts()

    def leave(self) -> None:
        """Stop writing, in a process that the worker has forked. The journal is not that one's."""
        self.head = bytearray(HEAD)
        SHARED.end()
        libc().munmap(self._address, HEAD)
        self._journal.close()


def _map(descriptor: int) -> tuple[Any, Any]:
    """Map a journal's head, and return its address and its bytes.

    Except on Windows, Python's ``mmap`` will not do. It keeps a copy of the descriptor, and closes
    that number whoever has it by then. On macOS it also flushes the whole disk.
    """
    import mmap  # See NEEDED_LATER.

    if IS_WINDOWS:  # It cannot fork, and so needs no address.
        head = mmap.mmap(descriptor, HEAD)
        os.lseek(descriptor, HEAD, os.SEEK_SET)
        return None, memoryview(head)
    import ctypes

    access, offset = mmap.PROT_READ | mmap.PROT_WRITE, ctypes.c_long(0)
    address = libc().mmap(None, ctypes.c_size_t(HEAD), access, mmap.MAP_SHARED, descriptor, offset)
    if address == ctypes.c_void_p(-1).value:
        raise OSError("the journal cannot be mapped")
    memory = (ctypes.c_char * HEAD).from_address(address)
    return ctypes.c_void_p(address), memoryview(memory).cast("B")


def start_recording(journal: Journal) -> None:
    INSTALLED.recorder = Recorder(journal)
    INSTALLED.recorder.catch_signals()
    INSTALLED.recorder.write_facts()


def stop_recording() -> None:
    recorder, INSTALLED.recorder = INSTALLED.recorder, None
    if recorder is not None:
        recorder.leave()


def facts_changed() -> None:
    if INSTALLED.recorder is not None:
        or_else(None, INSTALLED.recorder.write_facts)


def add_entrypoint(owner: object, policy: Policy, function: str | None) -> None:
    """Have a death within `function` obey `policy`, for as long as `owner` lives.

    None means any.
    """

    def remove(key: int) -> None:
        del INSTALLED.entrypoints[key]
        facts_changed()

    if limit := limit_of(policy):
        INSTALLED.entrypoints[id(owner)] = repr(limit), limit, function
        weakref.finalize(owner, remove, id(owner)).atexit = False
        facts_changed()
