"""What ``faulthandler`` writes as a process dies. It becomes a ``WorkerDied``."""

import re
import signal
from collections.abc import Iterator

from ..._traceback.dump import SIGNAL_NAMES, running_thread
from ..._util.errors import WorkerDied
from ..patterns import HEADER
from .printer import Printer, frame, starting_with

_ORDER = "(most recent call first):"
_THREAD = r"(?:Stack|(?:Current thread|Thread) 0x[\da-f]{1,16}(?: \[.{0,100}\])?) "
_FATAL = re.compile(r"(?:Fatal Python error|Windows fatal exception): (.*)")
_DIED = "The process died: "


def _holds(_lines: list[str], line: str) -> bool:
    return line[:1] in ("", " ") or line.startswith('File "') or line.endswith(_ORDER)


def _translate(above: list[str], lines: list[str]) -> Iterator[str]:
    # A dump that was asked for, by a signal or a timer, has no such line and is no failure.
    since_last_dump = "\n".join(above).rpartition(_ORDER)[2]
    if not (reasons := _FATAL.findall(since_last_dump)):
        return
    dump = "".join(f"{x}\n" if x.endswith(_ORDER) else f"  {x.lstrip()}\n" for x in lines)
    yield HEADER
    for file, line, function in running_thread(dump.encode("ascii", "backslashreplace")).frames:
        yield from frame(file, str(line or ""), function)
    yield f"{WorkerDied.__module__}.{WorkerDied.__name__}: {_DIED}{reasons[-1]}"


def signal_in(message: str) -> int | None:
    number = getattr(signal, SIGNAL_NAMES.get(message.removeprefix(_DIED), ""), None)
    return number and int(number)


DUMP = Printer(
    (_ORDER,), starting_with(_THREAD + re.escape(_ORDER)), _holds, _translate, is_whole=True
)
