"""Have ``faulthandler`` write to the journal, and take no signal away from the user's code.

It has one file for the whole process. So we give it ours, note where the user wanted the text,
and the parent passes it on there. If the parent could not, the user's file stays, and we get no
frames.

On Windows it sees each fault first and passes it on untouched, so no handler needs our care there.
Nor can a signal ask for a stack.
"""

import contextlib
import functools
import gc
import os
import signal
import stat
import struct
import sys
import threading
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from .._util.cpython import IS_WINDOWS

# A subinterpreter lacks it, but is never a worker's process.
with contextlib.suppress(ImportError):
    import faulthandler

    # The real ones. A hook puts others in the module, which call those of `Shared`.
    from faulthandler import disable as _disable
    from faulthandler import enable as _enable
    from faulthandler import is_enabled as _is_enabled

STDERR = 2
# No file has this descriptor, so what is written there is dropped.
NOWHERE = 2**31 - 1
# A runtime such as WebAssembly's or Java's mends these and goes on, if its handler comes first.
# ``faulthandler`` would pass the signal on without the address of the fault.
FAULTS = () if IS_WINDOWS else ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL")
# It asks a worker for its stack. One that has called ``exec`` or reset its signals ignores it.
STACK_SIGNAL = "SIGURG"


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
        self._is_passed_on = False
        # Where the parent is to pass the text on: to `STDERR`, to a path, or nowhere.
        self.copy_to: int | str | None = None
        # Whether `STACK_SIGNAL` writes the stack.
        self.answers = False
        # By each fault that we have left to another: its action, and that of ``faulthandler``.
        self._left: dict[str, tuple[Action, Action]] = {}

    @property
    def is_in_use(self) -> bool:
        return self._journal is not None

    def enable(self, file: Any = None, *args: Any, **options: Any) -> None:
        _enable(file, *args, **options)
        while self._left:  # The user's own call covers every handler.
            name, (theirs, ours) = self._left.popitem()
            if _action_for(name).handler == theirs.handler:
                _action_for(name, ours)
        self.wish = Wish(sys.stderr if file is None else file, args, options)
        self._take_over()

    def disable(self) -> bool:
        was_enabled, self.wish = self.is_enabled(), None
        if was_enabled:
            _disable()
            self._take_over()
        return was_enabled

    def is_enabled(self) -> bool:
        return self.wish is not None if self.is_in_use else _is_enabled()

    def begin(self, journal: int, *, is_passed_on: bool, stderr_is_likely: bool) -> None:
        """Point ``faulthandler`` at the journal.

        `stderr_is_likely` is for when it is already enabled, and we did not see by whom.
        """
        make_room_for_overflow()
        self.answers = self.answers or not (IS_WINDOWS or _action_for(STACK_SIGNAL).is_handled)
        self._answer_in(journal)
        if not self.is_enabled():
            self.wish = None
        elif self.wish is None:
            # Up to Python 3.12, the module shows its file to the garbage collector, and last.
            files = [each for each in gc.get_referents(faulthandler) if hasattr(each, "fileno")]
            if not files and not stderr_is_likely:
                return
            self.wish = Wish(files[-1] if files else STDERR)
        self._journal, self._is_passed_on = journal, is_passed_on
        with contextlib.suppress(OSError):
            self._stderr = os.fstat(STDERR)
        self._take_over()

    def end(self) -> None:
        """Let go of the journal, which is closed or is another process's.

        The handlers stay. Taking them away would also take any that has been set over them since.
        """
        self._answer_in(NOWHERE)
        if self.is_in_use:
            self._journal, self._is_passed_on = NOWHERE, False
            self._take_over()

    def write_stack(self) -> None:
        if self._journal is not None:
            faulthandler.dump_traceback(self._journal, all_threads=False)

    @contextlib.contextmanager
    def on_top(self) -> Iterator[None]:
        """Let this block set handlers that only report and exit. Ours then run before those."""
        names = (*FAULTS, "SIGABRT") if self.is_in_use and not IS_WINDOWS else ()
        before = {name: _action_for(name) for name in names}
        yield
        after = {name: _action_for(name) for name in names}
        if changed := [name for name in names if after[name].handler != before[name].handler]:
            _disable()
            for name in changed:
                _action_for(name, after[name])
            self._take_over(cover=changed)
            for name in after.keys() - changed:
                _action_for(name, after[name])

    def _answer_in(self, file: int) -> None:
        if self.answers:
            with _same_signal_stack():
                faulthandler.register(getattr(signal, STACK_SIGNAL), file, all_threads=False)

    def _take_over(self, cover: Collection[str] = ()) -> None:
        if self._journal is None:
            return
        self.copy_to = self._way_to(self.wish.file) if self.wish and self._is_passed_on else None
        if self.wish is not None:
            self._grant(self.wish, self.wish.file if self.copy_to is None else self._journal)
            return
        before = {name: _action_for(name) for name in (() if _is_enabled() else FAULTS)}
        with _same_signal_stack():
            # Reading another thread's frames as it runs can crash, which changes the exit status.
            _enable(self._journal, all_threads=False)
        for name, theirs in before.items():
            if theirs.is_handled and name not in cover:
                self._left[name] = theirs, _action_for(name, theirs)

    def _grant(self, wish: Wish, file: Any) -> None:
        try:
            _enable(file, *wish.args, **wish.options)
        except (OSError, ValueError):  # The user has closed it since.
            _disable()

    def _way_to(self, file: Any) -> int | str | None:
        with contextlib.suppress(OSError, ValueError):
            descriptor = file if isinstance(file, int) else file.fileno()
            status = os.fstat(descriptor)
            is_known = status.st_ino or descriptor == STDERR  # Windows gives all pipes a 0.
            if is_known and self._stderr is not None and os.path.samestat(status, self._stderr):
                return STDERR
            for name in f"/proc/self/fd/{descriptor}", getattr(file, "name", None):
                path = os.path.realpath(name) if isinstance(name, str) else ""
                is_file = stat.S_ISREG(status.st_mode) and os.path.isfile(path)
                if is_file and os.path.samestat(status, os.stat(path)):
                    return path
        return None


SHARED = Shared()


# WHAT ONLY C CAN ASK
#
# Python's ``signal`` knows nothing of a handler that native code has set.

SIGNAL_STACK_SIZE = 256 << 10


@functools.cache
def libc() -> Any:
    import ctypes  # Slow to import, and only a worker needs it.

    library = ctypes.CDLL(None)
    library.mmap.restype = ctypes.c_void_p
    return library


class Action(bytes):
    """A ``struct sigaction``. We read only its first field."""

    @property
    def handler(self) -> int:
        return int(struct.unpack_from("P", self)[0])

    @property
    def is_handled(self) -> bool:
        return self.handler not in (signal.SIG_DFL, signal.SIG_IGN)


def _action_for(name: str, new: Action | None = None) -> Action:
    """Return what a signal does, and replace that if `new` is given."""
    import ctypes  # See `libc`.

    old = ctypes.create_string_buffer(256)
    libc().sigaction(getattr(signal, name), new, old)
    return Action(old.raw)


def _signal_stack() -> Any:
    """Return this thread's ``stack_t``, which on Linux is an address, flags and a size."""
    import ctypes  # See `libc`.

    stack = (ctypes.c_size_t * 3)()
    libc().sigaltstack(None, stack)
    return stack


@contextlib.contextmanager
def _same_signal_stack() -> Iterator[None]:
    """Keep the stack that handlers run on. That of ``faulthandler`` is too small for some."""
    stack = None if IS_WINDOWS else _signal_stack()
    yield
    if stack is not None and stack[0]:
        libc().sigaltstack(stack, None)


# By thread. Each stays for good, since a thread's end comes after the last Python that it runs.
_signal_stacks: dict[int, Any] = {}


def make_room_for_overflow() -> None:
    """Give this thread a spare stack, on which the handler can run when its own has overflowed.

    ``faulthandler`` does that only for the first thread that enables it.
    """
    if sys.platform == "linux" and not (stack := _signal_stack())[0]:
        import ctypes  # See `libc`.

        spare = (ctypes.c_char * SIGNAL_STACK_SIZE)()
        spare = _signal_stacks.setdefault(threading.get_ident(), spare)
        stack[:] = [ctypes.addressof(spare), 0, SIGNAL_STACK_SIZE]
        libc().sigaltstack(stack, None)
