"""loguru, which marks the frame that caught the failure. The grammar drops the values it draws.

> File "/srv/shop.py", line 4, in take
    return counts[item]
           └ {'bolt': 4}
"""

from collections.abc import Sequence

from ..patterns import HEADER, frame_in
from .printer import Printer, no_more_lines, under

_MARKED = '> File "'


def _start(above: Sequence[str], line: str) -> int:
    """Markdown quotes a traceback with the same mark, but puts it on every line."""
    start = line.find(_MARKED)
    if frame_in(f" {line[start + 1 :]}") is None:
        return -1
    # A group's header has another margin.
    own = under(line[:start].removesuffix("  | "), above)
    earlier = (each for each in reversed(own) if each.endswith(HEADER) or 'File "' in each)
    return -1 if next(earlier, line[:start].strip() or ">").lstrip(" ").startswith(">") else start


CAUGHT = Printer((_MARKED,), _start, no_more_lines, lambda _above, lines: [f" {lines[0][1:]}"])
