"""The file that a worker shares with its parent, and where each thing lies in it.

It has no name, so no other user can open it, and it is gone once both have closed it, however they
end. The worker maps its head into memory, which makes a note as cheap as an assignment. After the
head comes whatever ``faulthandler`` has written, and then zeros.

On Windows every file has a name. This one is in the user's temporary folder, where the worker opens
it for itself. There too it is gone once both have closed it.
"""

import binascii
import contextlib
import os
import struct
import sys
from typing import Any

from .._util.attempt import log_ignored, or_else
from .._util.cpython import IS_WINDOWS
from .._util.lock import LOCK

# Single bytes. The first stays 0 in a worker that lacks safe_exc.
PHASE = 0
STARTING, SERVING = 1, 2
# Never written. An engine's hook may work it out from `STATE`.
LOADING = 3
# Set by a parent that is sure to see the death, and so can pass on the user's own dump.
IS_PASSED_ON = 1
# For an engine's own use, as `PROGRESS` is.
STATE = 2
# Two numbers, as they were when the task began: the count of kills for memory, and the position.
NUMBER = struct.Struct("q")
KILLS, POSITION = 8, 16

# The other parts are written with `put`. This one has the status with which the worker is ending.
ENDING = slice(24, 48)
# Where the exception that ended it starts and stops in the file.
RAISED = slice(48, 96)
PROGRESS = slice(96, 192)
# JSON: labels, policies, and where the user's ``faulthandler`` writes.
FACTS = slice(192, 32 << 10)
HEAD = 64 << 10
# One for each running task. It has a line with the engine's key for that task, and then its names.
SLOTS = [slice(start, start + 512) for start in range(FACTS.stop, HEAD, 512)]

# We take this much room at the start, so that it is there if the disk fills up later.
RESERVED = HEAD + (32 << 10)
# ``faulthandler`` stops at 100 frames of 100 threads, and we read no more of that than this.
MAX_DUMP = 4 << 20
# Memory first: ``multiprocessing`` needs that folder anyway. None is the usual temporary one.
FOLDERS = (None,) if IS_WINDOWS else ("/dev/shm", None)

# A crash can write over the head as over any other memory, and we must never show what it wrote.
# So a part starts with whether it is in use, its length and its checksum.
_SEAL = struct.Struct("<?HI")


def room_in(part: slice) -> int:
    return int(part.stop - part.start - _SEAL.size)


def put(head: Any, part: slice, data: bytes) -> None:
    """Write as much of `data` as fits. Setting the part's first byte to 0 clears it again."""
    data = data[: part.stop - part.start - _SEAL.size]
    sealed = _SEAL.pack(True, len(data), binascii.crc32(data)) + data
    head[part.start : part.start + len(sealed)] = sealed


def get(head: bytes, part: slice) -> bytes | None:
    """Return None for a part that is clear, half written or overwritten."""
    is_used, size, checksum = _SEAL.unpack_from(head, part.start)
    start = part.start + _SEAL.size
    data = head[start : start + size] if is_used else b""
    return data if data and binascii.crc32(data) == checksum else None


class Journal:
    """An open journal. Its descriptor may be closed by the program, and the number used again."""

    def __init__(self, descriptor: int, path: str | None = None) -> None:
        self.descriptor, self._status = descriptor, os.fstat(descriptor)
        # Only on Windows.
        self.path = path

    def is_open(self) -> bool:
        with contextlib.suppress(OSError):
            return os.path.samestat(os.fstat(self.descriptor), self._status)
        return False

    def close(self) -> None:
        was_open = self.is_open()
        descriptor, self.descriptor = self.descriptor, -1
        if was_open:
            os.close(descriptor)

    def reserve(self, *, is_passed_on: bool = False) -> None:
        """Write real bytes, since touching a mapped hole on a full disk would kill the worker."""
        empty = bytearray(RESERVED)
        empty[IS_PASSED_ON] = is_passed_on
        if os.write(self.descriptor, empty) != RESERVED:
            raise OSError("there is no room for a journal")
        os.lseek(self.descriptor, HEAD, os.SEEK_SET)

    def position(self) -> int:
        return os.lseek(self.descriptor, 0, os.SEEK_CUR)

    def read(self, start: int, stop: int) -> bytes:
        """Read a part of the file, without moving the position at which the worker writes."""
        if IS_WINDOWS:  # It has no ``pread``, but the worker has its own position.
            with LOCK:
                os.lseek(self.descriptor, start, os.SEEK_SET)
                return os.read(self.descriptor, max(stop - start, 0))
        return os.pread(self.descriptor, max(stop - start, 0), start)

    def read_dump(self, start: int) -> bytes:
        """Read what has been written since `start`, or the last `MAX_DUMP` bytes of that."""
        size = os.fstat(self.descriptor).st_size
        start = start if HEAD <= start <= size else HEAD  # It may have been overwritten.
        return self.read(max(start, size - MAX_DUMP), size).rstrip(b"\0")

    def clear_dumps(self) -> None:
        size = self.position() - HEAD
        os.lseek(self.descriptor, HEAD, os.SEEK_SET)
        for done in range(0, size, RESERVED):
            os.write(self.descriptor, bytes(min(size - done, RESERVED)))
        os.lseek(self.descriptor, HEAD, os.SEEK_SET)

    def move_aside(self, *, at_least_to_the_top: bool = False) -> None:
        """Take a number that the program's own files will not get, or will get last."""
        if IS_WINDOWS:
            return
        moved = or_else(None, _copy_past_the_limit, self.descriptor)
        if moved is None and at_least_to_the_top:
            moved = or_else(None, _copy, self.descriptor, min(descriptor_limit(), _HIGHEST) - 1)
        if moved is not None:
            os.close(self.descriptor)
            self.descriptor = moved


def create(*, is_passed_on: bool) -> Journal | None:
    """Return an empty journal, or None if there is no room for one."""
    import tempfile  # Slow to import, and only a parent needs it.

    for folder in FOLDERS:
        try:
            with tempfile.TemporaryFile(buffering=0, dir=folder) as file:
                Journal(file.fileno()).reserve(is_passed_on=is_passed_on)
                journal = Journal(os.dup(file.fileno()), file.name if IS_WINDOWS else None)
        except OSError as error:
            log_ignored(error)
        else:
            journal.move_aside()
            return journal
    return None


def received(sent: Any) -> Journal:
    """Open the journal that a parent has sent, as a ``DupFd`` or on Windows as a path."""
    if sys.platform == "win32":
        descriptor = os.open(sent, os.O_RDWR | os.O_BINARY | os.O_TEMPORARY)
    else:
        descriptor = sent.detach()
    os.set_inheritable(descriptor, False)
    return Journal(descriptor)


# DESCRIPTORS
#
# A new file gets the lowest free number, and none at or past the process's soft limit.

# The kernel's table has an entry for each number up to the highest in use, and a fork copies it.
_HIGHEST = 16384
# That of Microsoft's C library.
_LIMIT_ON_WINDOWS = 8192


def descriptor_limit() -> int:
    return _LIMIT_ON_WINDOWS if IS_WINDOWS else os.sysconf("SC_OPEN_MAX")


def descriptors_are_scarce() -> bool:
    """Whether the process has come to use three quarters of those that it may have."""
    first = descriptor_limit() * 3 // 4
    for number in range(first, first + 4):  # Starting a process leaves a gap or two.
        with contextlib.suppress(OSError, OverflowError):
            return bool(os.fstat(number))
    return False


def _copy(descriptor: int, at_least: int) -> int:
    import fcntl  # Windows lacks it.

    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, at_least)


def _copy_past_the_limit(descriptor: int) -> int | None:
    """Raise the soft limit for a moment. A descriptor past it stays open, and takes no room."""
    import resource  # Windows lacks it.

    with LOCK:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft == hard or not 0 < soft < _HIGHEST:
            return None
        raised = 2 * soft if hard == resource.RLIM_INFINITY else min(hard, 2 * soft)
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
        try:
            return _copy(descriptor, soft)
        finally:
            if resource.getrlimit(resource.RLIMIT_NOFILE) == (raised, hard):
                resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
