"""The file that a worker shares with its parent.

It has no name, so no other user can open it, and it is gone once both have closed it, however they
end. The worker maps its head into memory, which makes a note as cheap as an assignment. After the
head comes whatever ``faulthandler`` has written, up to the file's position.
"""

import os
import struct
from typing import IO

from .._util.log import log_ignored

# One byte. It stays 0 in a worker that lacks safe_exc.
PHASE = 0
STARTING, SERVING = 1, 2
# Never written. An engine's hook may work it out from `PROGRESS`.
LOADING = 3
# One byte: the signal that makes the worker write its stack, or 0.
STACK_SIGNAL = 1
# Two numbers, as they were when the task began: the count of kills for memory, and the position.
NUMBER = struct.Struct("q")
KILLS, POSITION = 8, 16
# For an engine's own use.
PROGRESS = slice(64, 128)
# JSON, up to the first NUL: labels, policies, and where the user's ``faulthandler`` writes.
FACTS = slice(128, 32 << 10)
# A slot for each running task holds its name, up to the first NUL.
SLOT = 256
SLOTS = range(FACTS.stop, 64 << 10, SLOT)
HEAD = SLOTS.stop

# We take this much room at the start, so that it is there if the disk fills up later.
RESERVED = HEAD + (32 << 10)
# ``faulthandler`` stops at 100 frames of 100 threads, and we read no more of that than this.
MAX_DUMP = 4 << 20
# Memory first: ``multiprocessing`` needs that folder anyway. None is the usual temporary one.
FOLDERS = ("/dev/shm", None)


def create() -> IO[bytes] | None:
    """An empty journal, or None if there is no room for one."""
    import tempfile  # Slow to import, and only a parent needs it.

    for folder in FOLDERS if os.name == "posix" else ():
        file = None
        try:
            file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
            # Real bytes, since touching a mapped hole on a full disk would kill the worker.
            if file.write(bytes(RESERVED)) == RESERVED:
                file.seek(HEAD)
                return file
        except OSError as error:
            log_ignored(error)
        if file is not None:
            file.close()
    return None


def read(file: IO[bytes], start: int, stop: int) -> bytes:
    """This leaves the position alone, which the worker shares."""
    return os.pread(file.fileno(), max(stop - start, 0), start)


def read_dump(file: IO[bytes], start: int) -> bytes:
    return read(file, start, min(file.tell(), start + MAX_DUMP))


def text_at(head: bytes, start: int, stop: int) -> str:
    return head[start:stop].partition(b"\0")[0].decode(errors="ignore")
