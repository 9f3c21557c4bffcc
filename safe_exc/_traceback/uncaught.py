"""Show the line of each mark when a received failure ends the program, before Python 3.13.

There the printer of uncaught errors is written in C, and reads source only from the disk. It is
also the only one that offers "Did you mean", so we let it print, and add the lines as it does.
"""

import contextlib
import sys
import traceback
from collections.abc import Callable
from typing import Any

from .._util.attempt import or_else
from .mark import PRINTED_PLACE, PRINTED_WORKER_FRAME

# That printer shows only the last frames of a longer traceback.
DEFAULT_LIMIT = 1000
_FRAME = f"  {PRINTED_PLACE}\n"


def show_worker_lines_if_uncaught() -> None:
    """We wrap whichever hook is there, since most only add something and then call Python's."""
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
