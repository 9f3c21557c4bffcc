"""Tasks that end their process, and ways to see what the caller gets."""

import ctypes
import faulthandler
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import ProcessPoolExecutor

from systems import FASTEST, WINDOWS

from safe_exc._installed import INSTALLED

# For a crash and for a kill: the signal and the exit code, and the words for them.
if WINDOWS:
    SEGFAULT, BY_SEGFAULT = (None, 0xC0000005), "died of 0xC0000005 (an access violation)"
    OVERFLOW, BY_OVERFLOW = (None, 0xC00000FD), "died of 0xC00000FD (a stack overflow)"
    KILL, BY_KILL = (None, 9), "exited with code 9"
    DUMP = "Windows fatal exception: access violation"
    ctypes.windll.kernel32.SetErrorMode(2)  # No dialog after a crash.
else:
    import resource

    SEGFAULT, BY_SEGFAULT = (signal.SIGSEGV, None), "died of SIGSEGV (a segmentation fault)"
    OVERFLOW, BY_OVERFLOW = SEGFAULT, BY_SEGFAULT
    KILL, BY_KILL = (signal.SIGKILL, None), "died of SIGKILL"
    DUMP = "Fatal Python error: Segmentation fault"
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))

METHODS = ["fork", "forkserver", "spawn"]
QUICK, SPAWN = map(multiprocessing.get_context, (FASTEST, "spawn"))


def segfault(*_):
    ctypes.c_int.from_address(8).value  # The line of the segfault.


def abort(*_):
    os.abort()


def killed(*_):
    os.kill(os.getpid(), 9)


def die_at(event, function):
    """Have the worker killed at the next such event, after this task has returned."""

    def profile(frame, seen, _):
        if (seen, frame.f_code.co_name) == (event, function):
            killed()

    sys.setprofile(profile)
    return "answer"


def exits(code=3):
    os._exit(code)


def overflow(*_):
    """CPython's own test of this: a C function that calls itself for ever."""
    if WINDOWS:  # It lacks that, and Wine ends a thread that really overflows without a word.
        faulthandler._raise_exception(0xC00000FD)
    resource.setrlimit(resource.RLIMIT_STACK, (8 << 20, 8 << 20))
    faulthandler._stack_overflow()


def stuck(*_):
    time.sleep(600)  # The line that waits.


def stuck_in_c():
    ctypes.PyDLL(None).sleep(600)  # It keeps the GIL.
    ctypes.PyDLL(None).sleep(600)


def abort_beside_a_busy_thread():
    def down(depth):
        return depth and down(depth - 1) + sum(n for n in range(2))

    threading.Thread(target=lambda: any(down(300) < 0 for _ in iter(int, 1))).start()
    time.sleep(0.005)
    ctypes.CDLL(None).abort()


def segfault_on_two(number):
    return segfault() if number == 2 else number


def in_turn(*tasks):
    return [task() for task in tasks][-1]


def says_goodbye():
    sys.exit(0)


class KillsAsItLoads:
    def __reduce__(self):
        return segfault, ()


class KillsAsItIsSent:
    def __reduce__(self):
        segfault()


def by_executor(task, *args, context=QUICK, **options):
    with ProcessPoolExecutor(1, context, **options) as pool:
        return pool.submit(task, *args).exception(60)


def death(task, *args, **options):
    return by_executor(task, *args, **options).__cause__


def finished(target, *args, context=QUICK):
    process = context.Process(target=target, args=args)
    process.start()
    process.join(60)
    return process


def spill_memory(size):
    """Write over the end of the journal, as a stack that overflows into it does."""
    head = INSTALLED.recorder.head
    head[-size:] = (b"\x01\x10\0a-row-of-data\0" * size)[:size]
    signal.signal(signal.SIGSEGV, signal.SIG_DFL)
    segfault()


def task_of_a_nested_death():
    return death(segfault, context=SPAWN).task


def ending(died):
    return died.signal, died.exit_code


def has_ended(pid):
    """Whether this child of ours is gone. On Linux, it is for its pool to reap it."""
    if WINDOWS:
        return pid not in [child.pid for child in multiprocessing.active_children()]
    return not os.path.exists(f"/proc/{pid}")


def lines_of(died):
    return {frame.name: frame.line for frame in traceback.extract_tb(died.__traceback__)}


def assert_segfault(died, task="segfault"):
    assert (type(died).__name__, ending(died)) == ("WorkerDied", SEGFAULT)
    assert died.task == task
    assert lines_of(died)["segfault"].endswith("# The line of the segfault.")


def assert_stuck(died):
    assert str(died) == "The worker was ended for taking too long while running stuck"
    assert list(lines_of(died).values())[-1].endswith("# The line that waits.")


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
