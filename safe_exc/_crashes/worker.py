"""The worker's side: write down what the parent will need, while there is still time."""

import contextlib
import gc
import mmap
import os
import signal
import stat
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, NamedTuple

from .._installed import INSTALLED
from .._policy.policy import Policy
from .._util.attempt import log_ignored, or_else
from .._util.cpython import started_with_faulthandler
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
    STRICTEST,
    limit_of,
    limits_in_force,
    oom_kills,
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
        SHARED.begin(self._file.fileno(), stderr_is_likely=is_likely)
        self.write_facts()
        self.head[STACK_SIGNAL] = answer_stack_signal(self._file.fileno())

    def label(self, **labels: str | int) -> None:
        self._labels.update(labels)
        self.write_facts()

    def write_facts(self) -> None:
        import json  # See NEEDED_LATER.

        facts = {"labels": self._labels, "copy_to": SHARED.copy_to}
        data = json.dumps(facts | {"limits": limits_in_force()}).encode()
        if len(data) >= FACTS.stop - FACTS.start:
            data = json.dumps(facts | {"limits": [STRICTEST]}).encode()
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
        """Wrap `get`, which a worker's loop calls for each task. A task lasts until the next call.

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
            or_else(None, make_room_for_overflow)

    def _write_task(self, slot: int, names: Iterable[str], is_alone: bool) -> None:
        """Note a task. `names` are those of one function, or of a batch."""
        text = "\n".join(names).encode("utf-8", "replace")[: SLOT - 1] + b"\0"
        self.head[slot : slot + len(text)] = text
        if is_alone:
            self._mark_start()

    def _mark_start(self) -> None:
        """Note where this task starts. An earlier signal, or an earlier kill, is not about it."""
        NUMBER.pack_into(self.head, POSITION, self._file.tell())
        if (now := time.monotonic()) - self._counted_at >= MAX_AGE_OF_COUNT:
            self._counted_at = now
            NUMBER.pack_into(self.head, KILLS, oom_kills())

    def leave(self) -> None:
        """Stop writing, in a process that the worker has forked. The journal is not that one's."""
        shared, self.head = self.head, bytearray(HEAD)
        SHARED.end()
        if shared[STACK_SIGNAL]:
            ignore_stack_signal(shared[STACK_SIGNAL])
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


# FATAL SIGNALS
#
# Have ``faulthandler`` write to the journal, without taking it away from the user.
#
# It has one file for the whole process. So we give it ours, note where the user wanted the text,
# and the parent passes it on there. If the parent could not, the user's file stays, and we get no
# frames.

# A subinterpreter lacks it, but is never a worker's process.
with contextlib.suppress(ImportError):
    import faulthandler

    # The real ones. A hook puts others in the module, which call those of `Shared`.
    from faulthandler import disable as _disable
    from faulthandler import enable as _enable
    from faulthandler import is_enabled as _is_enabled

STDERR = 2
SIGNAL_STACK_SIZE = 256 << 10


class Wish(NamedTuple):
    """The arguments of the user's ``faulthandler.enable``."""

    file: Any
    args: tuple[Any, ...] = ()
    options: dict[str, Any] = {}  # noqa: RUF012


class Shared:
    """``faulthandler``, as the user and the recorder share it."""

    def __init__(self) -> None:
        self.wish: Wish | None = None
        # In a worker: the journal's descriptor, and the standard error that came from the parent.
        self._journal: int | None = None
        self._stderr: os.stat_result | None = None
        # Where the parent is to pass the text on: to `STDERR`, to a path, or nowhere.
        self.copy_to: int | str | None = None

    def enable(self, file: Any = None, *args: Any, **options: Any) -> None:
        _enable(file, *args, **options)
        self.wish = Wish(sys.stderr if file is None else file, args, options)
        self._take_over()

    def disable(self) -> bool:
        was_enabled, self.wish = self.is_enabled(), None
        if self._journal is None:
            _disable()
        self._take_over()
        return was_enabled

    def is_enabled(self) -> bool:
        return _is_enabled() if self._journal is None else self.wish is not None

    def begin(self, journal: int, *, stderr_is_likely: bool) -> None:
        """Point ``faulthandler`` at the journal.

        `stderr_is_likely` is for when it is already enabled, and we did not see by whom.
        """
        if not _is_enabled():
            self.wish = None
        elif self.wish is None:
            # Up to Python 3.12, the module shows its file to the garbage collector, and last.
            files = [each for each in gc.get_referents(faulthandler) if hasattr(each, "fileno")]
            if not files and not stderr_is_likely:
                return
            self.wish = Wish(files[-1] if files else STDERR)
        self._journal = journal
        with contextlib.suppress(OSError):
            self._stderr = os.fstat(STDERR)
        self._take_over()

    def end(self) -> None:
        """Let go of the journal, in a process that a worker has forked.

        Its death is not the worker's.
        """
        if self._journal is not None:
            self._journal = self.copy_to = None
            if self.wish is None:
                _disable()
            else:
                self._grant(self.wish, self.wish.file)

    @contextlib.contextmanager
    def on_top(self) -> Iterator[None]:
        """Let this block set signal handlers of its own. Ours then run first, and call those."""
        if self._journal is None:
            yield
            return
        _disable()
        try:
            yield
        finally:
            self._take_over()

    def _take_over(self) -> None:
        if self._journal is None:
            return
        self.copy_to = self.wish and self._way_to(self.wish.file)
        if self.wish is None:
            # Reading another thread's frames as it runs can crash, which changes the exit status.
            _enable(self._journal, all_threads=False)
        else:
            self._grant(self.wish, self.wish.file if self.copy_to is None else self._journal)

    def _grant(self, wish: Wish, file: Any) -> None:
        try:
            _enable(file, *wish.args, **wish.options)
        except (OSError, ValueError):  # The user has closed it since.
            _disable()

    def _way_to(self, file: Any) -> int | str | None:
        with contextlib.suppress(OSError, ValueError):
            descriptor = file if isinstance(file, int) else file.fileno()
            status = os.fstat(descriptor)
            if self._stderr is not None and os.path.samestat(status, self._stderr):
                return STDERR
            for name in f"/proc/self/fd/{descriptor}", getattr(file, "name", None):
                path = os.path.realpath(name) if isinstance(name, str) else ""
                is_file = stat.S_ISREG(status.st_mode) and os.path.isfile(path)
                if is_file and os.path.samestat(status, os.stat(path)):
                    return path
        return None


SHARED = Shared()


def pass_on(text: bytes, copy_to: int | str) -> None:
    """Write, in the parent, what the user's ``faulthandler`` would have written."""
    with open(copy_to, "ab", closefd=isinstance(copy_to, str)) as file:
        file.write(text)


def answer_stack_signal(journal: int) -> int:
    """Choose a signal that nobody uses, which is to write the stack. Returns it, or 0."""
    number = signal.SIGRTMAX - 5 if hasattr(signal, "SIGRTMAX") else getattr(signal, "SIGINFO", 0)
    if not number or signal.getsignal(number) is not signal.SIG_DFL:
        return 0
    faulthandler.register(number, journal, all_threads=False)
    return number


def ignore_stack_signal(number: int) -> None:
    faulthandler.unregister(number)


# By thread. Each stays for good, since a thread's end comes after the last Python that it runs.
_signal_stacks: dict[int, Any] = {}


def make_room_for_overflow() -> None:
    """Give this thread a spare stack, on which the handler can run when its own has overflowed.

    ``faulthandler`` does that only for the first thread that enables it.
    """
    if sys.platform != "linux":
        return
    import ctypes  # Slow to import, and only a worker needs it.

    # Linux's ``stack_t`` is three words: an address, flags and a size.
    stack = (ctypes.c_size_t * 3)()
    sigaltstack = ctypes.CDLL(None).sigaltstack
    if sigaltstack(None, stack) == 0 and not stack[0]:
        spare = (ctypes.c_char * SIGNAL_STACK_SIZE)()
        spare = _signal_stacks.setdefault(threading.get_ident(), spare)
        stack[:] = [ctypes.addressof(spare), 0, SIGNAL_STACK_SIZE]
        sigaltstack(stack, None)
