"""The frame that marks where a worker begins. Its source line says which worker.

    File "<worker>", line 1, in <worker>
      Ran on node-7, pid 4121 (task=parse_row)

All such frames have one file, line and name, so that tools still group alike failures. But tools
read source from ``linecache``, which holds one text for each file name. So the frame's file name is
a ``str`` that equals "<worker>" and also carries its line. A dict compares its own key with the one
that is asked for, which is how our one key in ``linecache`` learns whose line is wanted.
"""

import contextlib
import linecache
import re
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from .._util.attempt import or_else
from .._util.lazy import lazy_pattern
from .sites import WORKER, CallSite

# Sentry groups failures by their source lines too, except for those longer than 120 characters.
TOO_LONG_TO_GROUP_BY = 121
PRINTED_PLACE = f'File "{WORKER}", line 1, in {WORKER}'
# The frame as Python prints it, with or without its line. In a group, each line starts with a bar.
PRINTED_WORKER_FRAME = lazy_pattern(
    rf"^(?P<margin>(?: +\|)? +){PRINTED_PLACE}\n(?:(?P=margin)  .*\n?)?", re.MULTILINE
)

_asked = threading.local()


def worker_site(text: str) -> CallSite:
    line = " ".join(text.split()) + "\n"
    return CallSite(WORKER, WORKER, "", WORKER, None, 1, 1, 1, 1, None, None, line)


class WorkerFileName(str):
    """The file name of one worker frame. It is also that frame's ``__loader__``."""

    line = ""

    def __str__(self) -> str:
        return self  # Otherwise ``str()`` would make a plain copy, which has no line.

    def __reduce_ex__(self, _protocol: object) -> tuple[Any, ...]:
        return str, (WORKER,)

    def get_source(self, _module: str) -> str:
        """Give the line to Sentry, which asks a frame's loader before it asks ``linecache``."""
        return self.line.rstrip().ljust(TOO_LONG_TO_GROUP_BY)


class _Key(str):
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        if isinstance(other, WorkerFileName):
            _asked.line = other.line
        return other is self or isinstance(other, WorkerFileName)


class _Entry(tuple[Any, ...]):
    """A file's size, time, lines and path."""

    def __getitem__(self, index: Any) -> Any:
        return [getattr(_asked, "line", "\n")] if index == 2 else super().__getitem__(index)


class WorkerFile:
    """Keeps the worker frames' entry in ``linecache``, as `RemoteFile` does for a file."""

    name = WORKER
    _key, _entry = _Key(WORKER), _Entry((0, None, [], WORKER))

    def refresh(self, _load: object = None) -> bool:
        cache: dict[str, Any] = linecache.cache
        cache.pop(WORKER, None)  # A library that parses printed tracebacks can leave one here.
        cache[self._key] = self._entry
        return True

    def name_for(self, line: str | None) -> WorkerFileName:
        self.refresh()
        name = WorkerFileName(WORKER)
        name.line = line or "\n"
        return name


WORKER_FILE = WorkerFile()


# AN UNCAUGHT FAILURE
#
# Show the line of each such frame when a received failure ends the program, before Python 3.13.
#
# There the printer of uncaught errors is written in C, and reads source only from the disk. It is
# also the only one that offers "Did you mean", so we let it print, and add the lines as it does.

# That printer shows only the last frames of a longer traceback.
DEFAULT_LIMIT = 1000
_FRAME = f"  {PRINTED_PLACE}\n"


def show_worker_lines_if_uncaught() -> None:
    """Wrap whichever ``sys.excepthook`` is there.

    Most only add something, and then call Python's.
    """
    if sys.version_info < (3, 13) and type(getattr(sys.excepthook, "__self__", None)) is not _Hook:
        sys.excepthook = _Hook(sys.excepthook).excepthook


class _Hook:
    def __init__(self, hook: Callable[..., object]) -> None:
        self.hook = hook

    def excepthook(self, *info: Any) -> None:
        frames = or_else([], _printed_worker_frames, info) if sys.stderr is not None else []
        stream: Any = _WithLines(sys.stderr, frames)
        with contextlib.redirect_stderr(stream) if frames else contextlib.nullcontext():
            self.hook(*info)


def _printed_worker_frames(info: tuple[Any, ...]) -> list[str]:
    limit = getattr(sys, "tracebacklimit", DEFAULT_LIMIT)
    printed = "".join(traceback.format_exception(*info, limit=-limit))
    return [match[0][match[0].index(_FRAME) :] for match in PRINTED_WORKER_FRAME.finditer(printed)]


class _WithLines:
    """Passes everything on to `stream`. The printer in C writes a frame's line in one call."""

    def __init__(self, stream: Any, frames: list[str]) -> None:
        self._stream, self._frames = stream, iter(frames)

    def write(self, text: str) -> Any:
        return self._stream.write(next(self._frames, text) if text == _FRAME else text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
