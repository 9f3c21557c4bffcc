"""Have ``faulthandler`` write to the journal, without taking it away from the user.

It has one file for the whole process. So we give it ours, note where the user wanted the text, and
the parent passes it on there. If the parent could not, the user's file stays, and we get no frames.
"""

import contextlib
import gc
import os
import signal
import stat
import sys
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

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
        """`stderr_is_likely` is for when it is already enabled, and we did not see by whom."""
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
        """For a process that a worker has forked. Its death is not the worker's."""
        if self._journal is not None:
            self._journal = self.copy_to = None
            if self.wish is None:
                _disable()
            else:
                self._grant(self.wish, self.wish.file)

    @contextlib.contextmanager
    def on_top(self) -> Iterator[None]:
        """For code that sets handlers of its own. Ours then run first, and call those."""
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
    """In the parent: write what the user's ``faulthandler`` would have."""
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
