"""A Dask worker's log. Older versions leave the frames out.

2026-03-01 09:00:00,120 - distributed.worker - ERROR - Compute Failed
Key:       weigh-8c1f
Exception: "KeyError('sku')"
Traceback: '  File "/srv/shop.py", line 4, in weigh\\n'
"""

import itertools
from collections.abc import Iterator, Sequence

from ..grammar import parse
from ..patterns import HEADER
from ..prefixes import MAX_PREFIX
from ..printed import Copy, Printed, exception_in, string_in
from .printer import Printer, own_lines, under

_FAILED, _EXCEPTION, _TRACEBACK = "Compute Failed", "Exception: ", "Traceback: "


def _start(above: Sequence[str], line: str) -> int:
    start = line.find(_EXCEPTION, 0, MAX_PREFIX)
    if start < 0 or not any(each.endswith(_FAILED) for each in above):
        return -1
    own = reversed(under(line[:start], above))
    fields = itertools.takewhile(lambda each: not each.startswith(_EXCEPTION), own)
    return start if any(each.endswith(_FAILED) for each in fields) else -1


def _holds(lines: list[str], line: str) -> bool:
    return len(lines) == 1 and line.startswith(_TRACEBACK)


def _translate(_above: list[str], lines: list[str]) -> Iterator[Printed]:
    text = lines[0].removeprefix(_EXCEPTION)
    if exception := exception_in(string_in(text) or text):
        frames = string_in(lines[1].removeprefix(_TRACEBACK)) if len(lines) > 1 else ""
        if frames is None:
            return
        if printed := parse([HEADER, *frames.split("\n"), *own_lines(*exception)]):
            printed.copy = Copy.WORKERS
            yield printed


LOG = Printer((_EXCEPTION,), _start, _holds, _translate)
