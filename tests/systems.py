"""What the tests must do in one way on Windows, and in another everywhere else."""

import contextlib
import os
import signal
import subprocess
import sys

WINDOWS = sys.platform == "win32"
# The start method of a test that needs no particular one.
FASTEST = "spawn" if WINDOWS else "fork"
MEMORY_CAP = 4 << 30


@contextlib.contextmanager
def contained(command, **options):
    """Start a process with a memory cap. After the block, end it and all that it has started."""
    if not WINDOWS:
        options |= {"preexec_fn": _cap_memory, "start_new_session": True}
    with (
        subprocess.Popen(command, **options) as process,
        _in_a_job(process) if WINDOWS else _as_a_group(process),
    ):
        yield process


def _cap_memory():
    import resource

    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))


@contextlib.contextmanager
def _as_a_group(process):
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def _in_a_job(process):
    """A job is Windows' group of processes. The process joins it long before it can start one."""
    import ctypes

    kernel, handle = ctypes.windll.kernel32, ctypes.c_void_p
    kernel.CreateJobObjectW.restype = handle
    job = handle(kernel.CreateJobObjectW(None, None))
    # A JOBOBJECT_EXTENDED_LIMIT_INFORMATION, with its flags and the memory of each process.
    limits, its_number = (ctypes.c_uint64 * 18)(), 9
    caps_memory, kills_on_close = 0x100, 0x2000
    limits[2], limits[14] = caps_memory | kills_on_close, MEMORY_CAP
    try:
        assert kernel.SetInformationJobObject(job, its_number, limits, ctypes.sizeof(limits))
        assert kernel.AssignProcessToJobObject(job, handle(process._handle))
        yield
    finally:
        process.kill()
        kernel.CloseHandle(job)
