"""Make ``linecache`` show the lines that ran elsewhere, and never a wrong line of a local file."""

import linecache
import os
import stat
import sys
from collections.abc import Iterator
from typing import Any
from weakref import WeakValueDictionary

from .._util.attempt import or_else, raise_if_from_a_signal
from .._util.cpython import IS_WINDOWS
from .._util.lock import LOCK
from .source import Lines, digest, excerpt, known_files, read_file

MAX_FILE_BYTES = 8 << 20
# Tools that want a whole file get no more lines than this, whatever line a frame claims.
MAX_LISTED_LINES = 200_000
# The search for an archive goes no deeper into a path than this many characters.
_LONGEST_PATH = 260

_cache: dict[str, Any] = linecache.cache


class SparseLines:
    """The few lines that we have of a remote file. The rest read as blank."""

    def __init__(self, name: str, known: dict[int, str]) -> None:
        self.name, self.known, self.length = name, known, 0

    def _local(self) -> list[str] | None:
        """Give way to a local file that has since appeared under this name."""
        if not or_else(False, os.path.isfile, self.name):
            return None
        if _cache.get(self.name, ())[2:3] == (self,):
            del _cache[self.name]
        return linecache.getlines(self.name)

    def __len__(self) -> int:
        local = self._local()
        return self.length if local is None else len(local)

    def __getitem__(self, index: Any) -> Any:
        local = self._local()
        if local is not None:
            return local[index]
        positions = range(self.length)[index]
        if isinstance(positions, range):
            return [self.known.get(position, "\n") for position in positions[:MAX_LISTED_LINES]]
        return self.known.get(positions, "\n")

    def __iter__(self) -> Iterator[str]:
        yield from self[:]


class LocalFile:
    """Shows remote frames from this process's own copy of the file."""

    __slots__ = ("__weakref__", "checked_in", "name", "path", "stamp")

    def __init__(self, name: str, path: str | None) -> None:
        self.name = name
        # None for text that is only in ``linecache``, such as a notebook cell.
        self.path = None if path is None else os.fsencode(path)
        self.stamp: object = None
        self.checked_in: object = None
        self.refresh()

    def refresh(self, load: object = None) -> bool:
        """Whether the copy is still the one that we compared.

        `load` is any object that the frames of one message share, so that we look only once.
        """
        if load is not None and load is self.checked_in:
            return True
        stamp: object
        try:
            if self.path is None:
                stamp = _cache[self.name]
            else:
                status = os.stat(self.path)
                stamp = status.st_mtime_ns, status.st_size
        except (KeyError, OSError) as error:
            raise_if_from_a_signal(error)
            return False
        if self.stamp is None:
            self.stamp = stamp
        if stamp != self.stamp:
            return False
        self.checked_in = load
        return True


class RemoteFile:
    """Keeps carried lines in ``linecache`` for as long as a frame refers to it."""

    __slots__ = ("__weakref__", "entries", "known", "name")

    def __init__(self, name: str) -> None:
        self.name = name
        # By position, from 0.
        self.known: dict[int, str] = {}
        # They have no mtime, so ``checkcache`` leaves them alone.
        names = name, or_else(name, _name_in_a_debugger, name)
        self.entries = {each: (0, None, SparseLines(each, self.known), each) for each in names}

    def accept(self, first: int, text: str, around: Lines) -> bool:
        """Add the lines, unless another version already has different ones there."""
        lines = [line + "\n" for line in text.removesuffix("\n").split("\n")]
        new = {number - 1: line for number, line in (*around, *enumerate(lines, first))}
        if any(self.known.get(position, line) != line for position, line in new.items()):
            return False
        self.known.update(new)
        length = max(new) + 1
        for _, _, shown, _ in self.entries.values():
            shown.length = max(shown.length, length)
        return self.refresh()

    def refresh(self, _load: object = None) -> bool:
        """Register again, since anyone may clear ``linecache``. False if a name is now taken."""
        for name, entry in self.entries.items():
            if _cache.get(name) is entry:
                continue
            if os.path.exists(name) or _cache.setdefault(name, entry) is not entry:
                return False
        return True

    def __del__(self, cache: dict[str, Any] = _cache) -> None:
        for name, entry in self.entries.items():
            if cache.get(name) is entry:
                cache.pop(name, None)


def _name_in_a_debugger(name: str) -> str:
    """Return the name under which pdb looks for a file's lines. On Windows it is in lower case."""
    return os.path.normcase(os.path.abspath(name))


ShownFile = LocalFile | RemoteFile
_local_files: WeakValueDictionary[str, LocalFile] = WeakValueDictionary()
_remote_files: WeakValueDictionary[str, RemoteFile] = WeakValueDictionary()


def locate(filename: str) -> tuple[str | None, int | None]:
    """Return the path that ``linecache`` would open, and its size if it is safe to read."""
    if is_on_another_host(filename):
        return None, None
    folders = [""] if os.path.isabs(filename) else ["", *sys.path]
    for folder in folders:
        try:
            path = os.path.join(folder, filename)
            status = os.stat(path)
        except (OSError, TypeError, ValueError) as error:
            raise_if_from_a_signal(error)
            if not folder and _is_in_an_archive(filename, error):
                return filename, None
        else:
            # Devices, pipes and the empty-looking files in /proc can block for ever.
            readable = stat.S_ISREG(status.st_mode) and 0 < status.st_size <= MAX_FILE_BYTES
            return path, status.st_size if readable else None
    return None, None


def _is_in_an_archive(filename: str, error: Exception) -> bool:
    """Whether its path leads through a file. Windows then says only that it is not found."""
    if not IS_WINDOWS:
        return isinstance(error, NotADirectoryError)
    folder = os.path.dirname(filename[:_LONGEST_PATH])
    while not os.path.exists(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    return os.path.isfile(folder)


def is_on_another_host(filename: str) -> bool:
    """Whether it is on a share that this program imports nothing from, or is a device.

    To look for such a file, Windows would wait for that host, and sign in there as the user.
    """
    if not IS_WINDOWS or not (path := os.path.normcase(filename)).startswith(("\\\\", "\\??\\")):
        return False
    drive = os.path.splitdrive(path)[0]
    ours = (os.path.splitdrive(os.path.normcase(str(each)))[0] for each in sys.path)
    return not drive or drive not in ours


def file_that_shows(
    filename: str, version: str, first: int, text: str | None, around: Lines, *, may_read: bool
) -> ShownFile | None:
    """Decide under which name a remote frame prints, so that it shows `text`.

    None for `text` leaves the frame to show whatever this process has; "" makes it show nothing.
    """
    if text is None or first <= 0:
        return None
    last = first + max(text.count("\n"), 1) - 1
    local = _local_files.get(filename)
    known = known_files.get(filename)
    if local and known and local.refresh() and excerpt(known.lines, first, last) == text:
        return local
    entry = _cache.get(filename)
    cached = entry is not None and not (len(entry) > 2 and isinstance(entry[2], SparseLines))
    pseudo = not filename or (filename.startswith("<") and filename.endswith(">"))
    path, size = (None, None) if pseudo else locate(filename)
    if pseudo and not cached and not text:
        return None
    readable = size is not None or (cached and not (path and os.path.exists(path)))
    if may_read and readable and excerpt(read_file(filename).lines, first, last) == text:
        # One for all the frames of a file, so that each load checks it once.
        local = _local_files[filename] = LocalFile(filename, None if size is None else path)
        return local
    tags = [version] if version else []
    tags.append(digest(f"{first}:{text}{around or ''}"))
    names = [f"{filename} [remote {tag}]" for tag in tags]
    if path is None and not cached and not pseudo:
        names.insert(0, filename)
    for name in names:
        with LOCK:
            file = _remote_files.get(name) or _remote_files.setdefault(name, RemoteFile(name))
            if file.accept(first, text, around):
                break
    return file


def received_text(name: str, first: int, last: int) -> str:
    """Return the lines that other failures have brought of a file which this process lacks."""
    file = _remote_files.get(name)
    known = {} if file is None else file.known
    return "".join(known.get(position, "") for position in range(first - 1, last))
