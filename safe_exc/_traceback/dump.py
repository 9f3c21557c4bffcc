"""Read what ``faulthandler`` wrote.

Fatal Python error: Segmentation fault

Current thread 0x00007f3a (most recent call first):
  File "/srv/app/images.py", line 12 in decode_image
  ...
"""

import signal
from typing import NamedTuple

from .._util.lazy import lazy_pattern

FATAL = b"Fatal Python error: "
# The signals for which it writes that, and what each means.
FATAL_SIGNALS = {
    "SIGSEGV": "a segmentation fault",
    "SIGABRT": "an abort",
    "SIGBUS": "a bus error",
    "SIGFPE": "an arithmetic fault",
    "SIGILL": "an illegal instruction",
}
# By the words that come next.
SIGNAL_NAMES = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
    "Illegal instruction": "SIGILL",
}
# ``faulthandler`` prints at most this many frames, the innermost.
MAX_FRAMES = 100

# By the function in which a process or a thread begins: how the name of its file ends.
_ROOTS = {
    "_bootstrap": ("process.py", "threading.py"),
    "main_loop": ("ray/_private/worker.py",),
    "main_work_horse": ("rq/worker/base.py", "rq/worker.py"),
}

_THREAD = lazy_pattern(r"(Stack|Current thread|Thread) .*\(most recent call first\):")
_FRAME = lazy_pattern(r'  File "(.*)", line (\d+|\?+) in (.*)')
_ESCAPE = lazy_pattern(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})")


class Frame(NamedTuple):
    file: str
    line: int | None
    function: str


class Thread(NamedTuple):
    # Outermost first.
    frames: list[Frame]
    # Whether they reach back to where the process or the thread began.
    is_whole: bool = False


def fatal_statuses() -> list[int]:
    return [-getattr(signal, name) for name in FATAL_SIGNALS]


def fatal_signal_in(dump: bytes) -> int:
    """Return the last fatal signal that `dump` tells of, or 0."""
    _, is_there, rest = dump.rpartition(FATAL)
    if not is_there:
        return 0
    names = (name for words, name in SIGNAL_NAMES.items() if rest.startswith(words.encode()))
    return int(getattr(signal, next(names, "SIGABRT")))  # Python's own fatal errors abort.


def running_thread(dump: bytes) -> Thread:
    """Return the thread that got the last signal in `dump`.

    It has no frames if it is not Python's.
    """
    lines: list[str] = []
    is_inside = False
    for line in dump.rpartition(FATAL)[2].decode("ascii", "replace").split("\n")[:-1]:
        if not line.startswith(" "):
            header = _THREAD.fullmatch(line)
            is_inside = header is not None and header[1] != "Thread"
        elif is_inside:
            lines.append(line)
    frames: list[Frame] = []
    for match in filter(None, map(_FRAME.fullmatch, lines)):
        file, number, function = _unescaped(match[1]), match[2], _unescaped(match[3])
        # Above this, a forked worker has the frames that it inherits from its parent.
        if file.endswith(_ROOTS.get(function, ())):
            while frames and frames[-1].file == file:
                frames.pop()
            return Thread(frames[::-1], is_whole=True)
        frames.append(Frame(file, int(number) if number.isdecimal() else None, function))
    return Thread(frames[::-1])


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[1][1:], 16)), text)
