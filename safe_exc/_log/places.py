"""Write the log, to a folder or to standard error.

A pool may end a worker at any moment, so each failure is written at once. The first few of a kind
are whole records. In a folder, each kind has a file, whose last line counts the rest and is
rewritten. Standard error gets a short line for each of those.
"""

import contextlib
import errno
import functools
import hashlib
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

from .._util.attempt import raise_if_from_a_signal, tries_for
from .._util.containers import Cache
from .entry import Entry

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

WHOLE_RECORDS = 10
MAX_BYTES, MAX_FILES = 100_000_000, 10_000
# How many seconds a failure may wait for another process to finish writing.
PATIENCE = 2.0
# No count's line is longer.
_TAIL = 16_000
_OUR_FILE = re.compile(r"\d{4}-\d\d-\d\d-[0-9a-f]{16}-[0-9a-f]{8}\.jsonl")
_FLAGS = os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)

Fields = dict[str, Any]

# By kind: how many failures this process has written to standard error.
_printed: Cache[str, int] = Cache(MAX_FILES)


def add_entry(folder: str | None, entry: Entry, busy: AbstractContextManager[Any]) -> None:
    """Write to `folder`, or with None to standard error.

    `busy` keeps other threads out. The user's own code never runs under any lock.
    """
    heading = entry.heading()
    kind = _kind_of(heading)
    if folder is None:
        count = _printed.put(kind, _printed.get(kind, 0) + 1, kind not in _printed)
        fields = entry.whole(heading) if count <= WHOLE_RECORDS else heading
        with busy:
            _print(_line(fields))
        return
    path = os.path.join(folder, f"{kind}.jsonl")
    with busy:
        if _add(path, heading, only_to_a_count=True):
            return
    fields = entry.whole(heading)
    with busy:
        _add(path, fields)
    _keep_within_bounds(folder)


def _kind_of(heading: Fields) -> str:
    """Name one day's failures of one bug, on one host, in one task, and under one user."""
    where = ascii((heading["host"], heading["task"], _user())).encode()
    return (
        f"{heading['time'][:10]}-{heading['fingerprint']}-{hashlib.sha256(where).hexdigest()[:8]}"
    )


def _user() -> int:
    return os.geteuid() if hasattr(os, "geteuid") else 0


def _line(fields: Fields) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def _print(line: bytes) -> None:
    """Write to the process's own standard error. An engine may have replaced ``sys.stderr``."""
    if sys.__stderr__ is None:
        raise OSError(errno.EBADF, "this process has no standard error")
    descriptor = sys.__stderr__.fileno()
    with contextlib.ExitStack() as stack:
        try:  # A pipe would mix the long lines of several workers.
            if sys.platform != "win32":
                stack.enter_context(_locked(descriptor))
        except OSError as error:
            raise_if_from_a_signal(error)
        _write(descriptor, line)


# A FOLDER


def _add(path: str, fields: Fields, *, only_to_a_count: bool = False) -> bool:
    """Add a failure to its file, and return whether we did."""
    try:
        descriptor = os.open(path, _FLAGS, 0o600)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        descriptor = os.open(path, _FLAGS, 0o600)
    with open(descriptor, "r+b", buffering=0) as file, _locked(descriptor):
        if not _is_ours(os.fstat(descriptor), os.path.dirname(path)):  # Its owner could read it.
            raise PermissionError(errno.EACCES, "another user has a file of the same name")
        start, count = _count_in(file)
        if count is not None:
            fields = {**count, "time": max(count["time"], fields["time"])}
            fields["count"] += 1
        else:
            file.seek(0)
            lines = file.read()
            start = lines.rfind(b"\n") + 1  # A full disk may have left half a line.
            file.truncate(start)
            if lines.count(b"\n") >= WHOLE_RECORDS:
                fields = {k: v for k, v in fields.items() if k != "failure"}
                fields["since"] = fields["time"]
            elif only_to_a_count:
                return False
        file.seek(start)
        try:
            _write(descriptor, _line(fields))
        except OSError:
            if count is None:
                file.truncate(start)
            raise
    return True


def _is_ours(status: os.stat_result, folder: str) -> bool:
    return status.st_uid == _user() or status.st_uid == _owner_of_a_new_file(folder)


@functools.cache
def _owner_of_a_new_file(folder: str) -> int:
    """A network's file system may give our files to another user, such as "nobody"."""
    with tempfile.TemporaryFile(dir=folder) as file:
        return os.fstat(file.fileno()).st_uid


def _count_in(file: Any) -> tuple[int, Fields | None]:
    """Return where the file's last line starts, and its fields if it is a count."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - _TAIL, 0))
    tail = file.read(_TAIL)
    last = tail[tail.rfind(b"\n", 0, -1) + 1 :]
    is_count = len(last) < len(tail) and re.search(rb',"since":"[^"]*"}\n\Z', last)
    return size - len(last), json.loads(last) if is_count else None


@contextlib.contextmanager
def _locked(descriptor: int) -> Iterator[None]:
    """Keep other processes out. The system frees the lock of one that dies."""
    if not any(_set_lock(descriptor, is_held=True) for _ in tries_for(PATIENCE)):
        raise TimeoutError(errno.ETIMEDOUT, "another process has not finished writing")
    try:
        yield
    finally:
        _set_lock(descriptor, is_held=False)


def _set_lock(descriptor: int, *, is_held: bool) -> bool:
    try:
        if sys.platform == "win32":  # A lock there stops readers too, so it lies past the end.
            os.lseek(descriptor, MAX_BYTES, os.SEEK_SET)
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK if is_held else msvcrt.LK_UNLCK, 1)
        else:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if is_held else fcntl.LOCK_UN)
    except OSError as error:
        if error.errno not in (errno.EAGAIN, errno.EACCES, 0):  # Wine gives no number.
            raise
        return False
    return True


def _keep_within_bounds(folder: str) -> None:
    """Remove the files that have gone unchanged for longest. Other people's files do not count."""
    files = []
    for name in filter(_OUR_FILE.fullmatch, os.listdir(folder)):
        with contextlib.suppress(FileNotFoundError):
            status = os.lstat(path := os.path.join(folder, name))
            if _is_ours(status, folder):
                files.append((status.st_mtime_ns, status.st_size, path))
    total = 0
    for count, (_, size, path) in enumerate(sorted(files, reverse=True), 1):
        total += size
        if total > MAX_BYTES or count > MAX_FILES:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                os.remove(path)
