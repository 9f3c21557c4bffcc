"""What the reader of one tool's tracebacks is made of."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ..._util.lazy import lazy_pattern
from ..patterns import IN_A_MESSAGE
from ..prefixes import MAX_PREFIX, prefix_like
from ..printed import Printed

# How many of the lines above a traceback its reader can see.
LOOK_BACK = 60


class Printer(NamedTuple):
    """Lines come without colour or trailing spaces. Only `start` sees the log's prefix."""

    # The first line holds one of these. `log` must look for a part of each,
    # and the traceback must also hold one of `skim`'s clues.
    clues: tuple[str, ...]
    # Given the log's last lines and the next: the column at which a traceback starts, or -1.
    start: Callable[[Sequence[str], str], int]
    # Given its lines so far and the next: does that belong to it too? It looks at only a few.
    holds: Callable[[list[str], str], bool]
    # Given its writer's lines above, and its own: what Python would print, or nothing to pass.
    # Where it is simpler, it gives the failures themselves.
    translate: Callable[[list[str], list[str]], Iterable[str] | Iterable[Printed]]
    # Whether its lines are the failure from start to end. If not, the log goes on with the rest.
    is_whole: bool = False


def under(prefix: str, above: Iterable[str]) -> list[str]:
    """The lines that have this prefix, without it. The others are another writer's."""
    if len(prefix) >= MAX_PREFIX:
        return []
    return [rest for rest in map(prefix_like(prefix).strip, above) if rest is not None]


def starting_with(pattern: str) -> Callable[[Sequence[str], str], int]:
    """The `start` of a tool whose first line is enough. `pattern` runs to the end of that line."""
    to_the_end = lazy_pattern(f"(?:{pattern})$")

    def start(above: Sequence[str], line: str) -> int:
        match = to_the_end.search(line) if len(line) < 2 * MAX_PREFIX else None
        if match is None:
            return -1
        # Words that come before it are a prefix, unless this is a sentence that ends like it.
        words = line[: match.start()]
        is_prefix = not words.strip() or "most recent call" in match[0] or under(words, above)
        return match.start() if is_prefix and not IN_A_MESSAGE.search(words) else -1

    return start


def no_more_lines(_lines: list[str], _line: str) -> bool:
    """The `holds` of a printer that takes one line."""
    return False


def frame(file: str, line: str | None, function: str | None, source: str = "") -> list[str]:
    """With no function, it is the place of a ``SyntaxError``."""
    place = f'  File "{file}", line {line or "?"}' + (f", in {function}" if function else "")
    return [place, f"    {source.strip()}"] if source.strip() else [place]


def own_lines(name: str, message: str) -> list[str]:
    return f"{name}: {message}".split("\n") if message else [name]
