"""Read what ``faulthandler`` wrote.

Fatal Python error: Segmentation fault

Current thread 0x00007f3a (most recent call first):
  File "/srv/app/images.py", line 12 in decode_image
  ...
"""

import signal
from typing import NamedTuple

from .._util.lazy import lazy_pattern

# Before the line with which a crash's dump starts. Windows has its own words for a fault.
_CRASH = lazy_pattern(r"(?=Fatal Python error: |Windows fatal exception: )")
# The signals for which it writes a dump, and what each means.
FATAL_SIGNALS = {
    "SIGSEGV": "a segmentation fault",
    "SIGABRT": "an abort",
    "SIGBUS": "a bus error",
    "SIGFPE": "an arithmetic fault",
    "SIGILL": "an illegal instruction",
}
# By the words that it has for them.
_SIGNALS_BY_WORDS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
    "Illegal instruction": "SIGILL",
}
# The exit codes with which Windows most often ends a process, and what each means.
CONTROL_C = 0xC000013A
WINDOWS_CODES = {
    0x80000003: "a breakpoint",
    0xC0000005: "an access violation",
    0xC0000006: "a page that could not be read",
    0xC0000017: "a lack of memory",
    0xC000001D: "an illegal instruction",
    0xC000008E: "a floating-point division by zero",
    0xC0000091: "a floating-point overflow",
    0xC0000094: "an integer division by zero",
    0xC0000095: "an integer overflow",
    0xC00000FD: "a stack overflow",
    0xC000012D: "a lack of virtual memory",
    0xC0000135: "a missing DLL",
    0xC0000139: "a function missing from a DLL",
    CONTROL_C: "Ctrl-C",
    0xC0000142: "a DLL that failed to start",
    0xC0000374: "heap corruption",
    0xC0000409: "an abort, or a stack buffer overrun",
    0xC0000602: "a fail-fast exception",
    0xC06D007E: "a missing DLL",
    0xC06D007F: "a function missing from a DLL",
    0xE06D7363: "an uncaught C++ exception",
}
# By the words that ``faulthandler`` has for them. It gives any other in hexadecimal.
_CODES_BY_WORDS = {
    "access violation": 0xC0000005,
    "page error": 0xC0000006,
    "float divide by zero": 0xC000008E,
    "float overflow": 0xC0000091,
    "int divide by zero": 0xC0000094,
    "integer overflow": 0xC0000095,
    "stack overflow": 0xC00000FD,
}
_CODE = lazy_pattern(r"code (0x[\da-f]{8})")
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
    return [-number for number in signal.Signals if number.name in FATAL_SIGNALS]


def crashes_in(dump: bytes) -> list[bytes]:
    """Return the dump of each crash. There are several if a handler let the process go on."""
    return [each.encode("latin-1") for each in _CRASH.split(dump.decode("latin-1"))[1:]]


def _from_the_last_crash(dump: bytes) -> str:
    """Return the text from the last crash's title on, or all of it if there was no crash."""
    return _CRASH.split(dump.decode("ascii", "replace"))[-1]


def status_for(words: str) -> int:
    """Return the negated signal or Windows' exit code for the title of a dump, or else 0."""
    if match := _CODE.fullmatch(words):
        return int(match[1], 16)
    return _CODES_BY_WORDS.get(words) or -getattr(signal, _SIGNALS_BY_WORDS.get(words, ""), 0)


def status_in(dump: bytes) -> int:
    """Return the status for the last crash that `dump` tells of, or 0."""
    if not _CRASH.match(text := _from_the_last_crash(dump)):
        return 0
    words = text.partition("\n")[0].partition(": ")[2]
    return status_for(words) or -signal.SIGABRT  # Python's own fatal errors abort.


def running_thread(dump: bytes) -> Thread:
    """Return the thread that got the last signal in `dump`.

    It has no frames if it is not Python's.
    """
    lines: list[str] = []
    is_inside = False
    for line in _from_the_last_crash(dump).split("\n")[:-1]:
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
