"""What ``faulthandler`` writes. After a fatal error it becomes a ``WorkerDied``.

Fatal Python error: Segmentation fault

Current thread 0x00007f3a (most recent call first):
  File "/srv/shop.py", line 4 in take
"""

import re
from collections.abc import Iterator

from ..._model.fingerprint import UNKNOWN
from ..._traceback.dump import running_thread, status_for
from ..._util.errors import WorkerDied
from ..._util.lazy import lazy_pattern
from ..patterns import HEADER, UNNAMED
from ..printed import Printed
from .printer import Printer, frame, starting_with

_ORDER = "(most recent call first):"
_THREAD = r"(?:Stack|(?:Current thread|Thread) 0x[\da-f]{1,16}(?: \[.{0,100}\])?) "
_FATAL = lazy_pattern(r"(?:Fatal Python error|Windows fatal exception): (.*)")
_TIMEOUT = lazy_pattern(r"Timeout \([\d:.]{7,20}\)!$", re.MULTILINE)
_DIED = "The process died: "
_DUMPED = "The process printed its stack: "


def _holds(lines: list[str], line: str) -> bool:
    """A blank line comes between two threads, so a thread without one starts another dump."""
    if line.endswith(_ORDER):
        return not lines[-1].lstrip().startswith('File "')
    return line[:1] in ("", " ") or line.startswith(('File "', "Python runtime state: "))


def _translate(above: list[str], lines: list[str]) -> Iterator[str]:
    threads = [n for n, line in enumerate(lines) if line.endswith(_ORDER)]
    if not threads:
        return
    title = "\n".join([*above, *lines[: threads[0]]]).rpartition(_ORDER)[2]
    if reasons := _FATAL.findall(title):
        own = f"{WorkerDied.__module__}.{WorkerDied.__name__}: {_DIED}{reasons[-1]}"
    else:
        reasons = _TIMEOUT.findall(title) or ["the text does not say why"]
        own = f"{UNKNOWN}: {_DUMPED}{reasons[-1]}"
        if not any(lines[n].startswith(("Current thread 0x", "Stack")) for n in threads):
            lines = [f"Current thread 0x0 {_ORDER}", *lines[threads[-1] + 1 :]]  # The main one.
    # A web page takes "<module>" for a tag.
    frames = (f"{x} {UNNAMED}" if x.endswith(" in") else x for x in lines)
    dump = "".join(f"{x}\n" if x.endswith(_ORDER) else f"  {x.lstrip()}\n" for x in frames)
    yield HEADER
    for file, line, function in running_thread(dump.encode("ascii", "backslashreplace")).frames:
        yield from frame(file, str(line or ""), function)
    yield own


def is_only_a_stack(printed: Printed) -> bool:
    """Whether it is a dump that a timer or a signal asked for. The process may have gone on."""
    return printed.name == UNKNOWN and printed.lines()[0].startswith(_DUMPED)


def ending_in(message: str) -> dict[str, int]:
    """Return the attribute of a ``WorkerDied`` that its message gives away, if any."""
    status = status_for(message.removeprefix(_DIED))
    return {"signal": -status} if status < 0 else {"exit_code": status} if status else {}


def _start_of_title(_above: object, line: str) -> int:
    """Among many processes, the first thread can come too late to look back for its title."""
    title = _FATAL.search(line) or _TIMEOUT.search(line)
    return title.start() if title else -1


TITLED = Printer(
    ("Fatal Python error: ", "fatal exception: ", "Timeout ("),
    _start_of_title,
    _holds,
    _translate,
    is_whole=True,
)
DUMP = Printer(
    (_ORDER,), starting_with(_THREAD + re.escape(_ORDER)), _holds, _translate, is_whole=True
)
