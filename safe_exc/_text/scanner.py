"""Find the tracebacks in a log, one line at a time, and take each line's prefix off."""

import itertools
import sys
from collections import deque

from . import patterns
from .block import LOOK_AHEAD, Block, OpenBlock, anchor_in
from .ending import Surroundings
from .lines import Line, with_plain_spaces
from .mixed import MAX_OPEN, offer
from .patterns import FIRST_MEMBER, FRAME_START, GROUP_HEADER, GROUP_START, HEADER, SEPARATORS
from .prefixes import MAX_PREFIX, Prefix, prefix_like

# How far back we look for a header, or for a cause that was never raised and so has none.
LOOK_BACK = 200


class Scanner:
    """Give it each line of a log. It gives back each traceback once that has ended.

    A message ends after `max_lines`, so that it cannot swallow the rest of a huge log.
    """

    def __init__(self, max_lines: int = sys.maxsize) -> None:
        self._max_lines = max_lines
        self._recent: deque[Line] = deque(maxlen=LOOK_BACK)
        # With the longest prefix first, since a short one matches the lines of a longer one too.
        self._open: list[OpenBlock] = []
        self._is_padded = False

    def is_busy(self) -> bool:
        return bool(self._open)

    def first_open_line(self) -> int | None:
        return min(each.first.number for each in self._open) if self._open else None

    def feed(self, line: Line) -> list[Block]:
        if line.text[-1:] in " \t" or "\xa0" in line.text:
            line.text = self._unpadded(line.text)
        text = line.text
        is_taken, ended = offer(self._open, line, text) if self._open else (False, ())
        done = [each.finish() for each in ended] if ended else []
        might_start = FRAME_START in text or text.endswith(("exception:", "occurred:", "-"))
        if not is_taken and might_start and (start := anchor_in(text)) >= 0:
            self._begin(line, start, done)
        self._recent.append(line)
        return done

    def _unpadded(self, text: str) -> str:
        """Spaces may be a message's own, until a header or a frame shows that they are not."""
        plain = with_plain_spaces(text)
        if not self._is_padded and (plain.endswith(HEADER) or anchor_in(plain) >= 0):
            self._is_padded = True
            for line in self._recent:
                line.text = with_plain_spaces(line.text)
        return plain if self._is_padded else text

    def end(self, prefix: str) -> list[Block]:
        """Something else has begun under this prefix."""
        ended = [each for each in self._open if each.prefix.strip(prefix) is not None]
        self._open = [each for each in self._open if each not in ended]
        return [each.finish() for each in ended]

    def finish(self) -> list[Block]:
        done, self._open = [each.finish() for each in self._open], []
        self._recent.clear()
        return done

    def _begin(self, line: Line, start: int, done: list[Block]) -> None:
        earlier = [each for each in self._recent if not each.is_used]
        prefix, header = _prefix_and_header(line.text[:start], earlier)
        recent = [(each, prefix.strip(each.text)) for each in self._recent]
        own = [(each, rest) for each, rest in recent if not each.is_used]
        if header is not None and prefix.strip(header.text) not in (HEADER, GROUP_START):
            # A log record's own words come before it, on the same line.
            text = GROUP_START if header.text.endswith(GROUP_HEADER) else HEADER
            is_pools = patterns.POOL_TEXT.fullmatch(prefix.strip(header.text) or "")
            own = [(each, text if each is header and not is_pools else rest) for each, rest in own]
        lines = [(each, text) for each, text in own if text is not None]
        lines.append((line, prefix.strip(line.text) or ""))
        first = _first_line([text for _, text in lines])
        opened = self._opened(prefix, lines[first][0], recent)
        for each, text in lines[first:]:
            opened.feed(each, text)
        self._open.append(opened)
        self._open.sort(key=lambda each: each.prefix.size, reverse=True)
        if len(self._open) > MAX_OPEN:
            oldest = min(self._open, key=lambda each: each.last)
            self._open.remove(oldest)
            done.append(oldest.finish())

    def _opened(
        self, prefix: Prefix, first: Line, recent: list[tuple[Line, str | None]]
    ) -> OpenBlock:
        """`recent` has each line with its text after the prefix, or None if it is another's."""
        earlier = list(itertools.takewhile(lambda pair: pair[0] is not first, recent))
        own = [(each, text) for each, text in earlier if text is not None]
        backticks = first.text.count("`") + sum(each.text.count("`") for each, _ in earlier)
        above = ["" if each.is_used else text for each, text in own]
        around = Surroundings(
            above,
            is_first=not any(text.strip("-") for _, text in own),  # IPython draws a line first.
            is_fenced=backticks % 2 == 1,
        )
        return OpenBlock(prefix, first, "".join(above[-1:]), around, self._max_lines)


def _prefix_and_header(model: str, earlier: list[Line]) -> tuple[Prefix, Line | None]:
    """`model` is what comes before a traceback's first frame."""
    candidates = []
    for line in reversed(earlier):
        if line.text.endswith(GROUP_HEADER):
            if model.endswith("  | "):  # That is the group's own margin.
                candidates.append((line, model[:-4], line.text[: -len(GROUP_HEADER) - 4]))
        elif line.text.endswith(HEADER):
            candidates.append((line, model, line.text[: -len(HEADER)]))
    for line, frames, _ in candidates:
        rest = prefix_like(frames).strip(line.text)
        if rest is not None and (len(rest) <= len(GROUP_HEADER) + 4 or line is earlier[-1]):
            return prefix_like(frames), line
    if candidates and candidates[0][0] is earlier[-1]:
        line, frames, headers = candidates[0]
        return prefix_like(frames, headers[:MAX_PREFIX]), line
    # With no header, the line before shows what changes, unless another has this very prefix.
    prefix = prefix_like(model)
    if earlier and all(prefix.strip(line.text) is None for line in earlier[-LOOK_AHEAD:]):
        prefix = prefix_like(model, earlier[-1].text[: len(model)])
    return prefix, None


def _first_line(lines: list[str]) -> int:
    """Where the traceback starts, given the lines up to its first frame or separator."""
    first = len(lines) - 1
    if lines[first] in SEPARATORS:  # The cause was never raised, or its frames were cut off.
        above = range(first - 1, -1, -1)
        named = (n for n in above if patterns.names_an_exception(lines[n]))
        plausible = (n for n in above[:3] if patterns.is_exception_line(lines[n]))
        first = next(named, next(plausible, first))
        return first - 1 if lines[:first][-1:] == [HEADER] else first
    if lines[first].endswith(FIRST_MEMBER):
        while first and lines[first - 1].startswith("  |"):
            first -= 1
        return first
    headers = (n for n in range(first - 1, max(first - LOOK_AHEAD, -1), -1) if _starts(lines[n]))
    first = next(headers, first)
    is_quoted = first >= 2 and lines[first - 1] in patterns.QUOTES
    if is_quoted and patterns.POOL_TEXT.fullmatch(lines[first - 2]):
        return first - 3 if lines[: first - 2][-1:] == [HEADER] else first - 2
    return first


def _starts(line: str) -> bool:
    return patterns.is_header(line) or patterns.is_header(line.partition(": ")[2])
