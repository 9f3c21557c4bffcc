"""Find the tracebacks in a log, one line at a time, and take each line's prefix off."""

import dataclasses
import itertools
from collections import deque
from collections.abc import Iterable

from . import patterns
from .block import ANCHORS, LOOK_AHEAD, Block, OpenBlock, anchor_in
from .ending import Surroundings
from .lines import Line, with_plain_spaces
from .patterns import FIRST_MEMBER, FRAME_START, GROUP_HEADER, GROUP_START, HEADER, SEPARATORS
from .prefixes import MAX_PREFIX, Pace, Prefix, Writers, prefix_like

# How far back we look for a header, or for a cause that was never raised and so has none.
LOOK_BACK = 200
_ABOVE_A_HEADER = 10


@dataclasses.dataclass(eq=False)
class _FarHeader:
    """A header whose first frame has not come, since many other processes are printing theirs."""

    prefix: Prefix
    first: Line

    def feed(self, line: Line, text: str) -> bool:
        return False


class Scanner:
    """Give it each line of a log. It gives back each traceback once that has ended.

    A message ends after `max_lines`, so that it cannot swallow the rest of a huge log.
    """

    def __init__(self, pace: Pace, max_lines: int) -> None:
        self._pace, self._max_lines = pace, max_lines
        self._recent: deque[Line] = deque(maxlen=LOOK_BACK)
        self._open: Writers[OpenBlock] = Writers(pace)
        # The headers that no frame has followed yet: those in `_recent`, and those before that.
        self._near: deque[Line] = deque()
        self._far: Writers[_FarHeader] = Writers(pace)
        self._is_padded = False

    def is_busy(self) -> bool:
        return bool(self._open.count or self._near or self._far.count)

    def first_open_line(self) -> int | None:
        near = self._near[0].number if self._near else None
        starts = self._open.first_line(), self._far.first_line(), near
        return min(filter(None, starts), default=None)

    def feed(self, line: Line, number: int) -> list[Block]:
        """No line from above `number` is still to come."""
        if line.text[-1:] in " \t" or "\xa0" in line.text:
            line.text = self._unpadded(line.text)
        text = line.text
        is_taken, ended = self._open.offer(line, text, number) if self._open.count else (False, ())
        done = _finished(ended) if ended else []
        might_start = FRAME_START in text or text.endswith(ANCHORS)
        if not is_taken and might_start and (start := anchor_in(text)) >= 0:
            done += _finished(self._begin(line, start))
        elif not is_taken and text.endswith(HEADER):
            self._near.append(line)
        self._recent.append(line)
        if self._near or self._far.count:
            self._put_headers_aside(number)
        return done

    def _put_headers_aside(self, number: int) -> None:
        """Keep by its prefix each header that is about to leave `_recent`."""
        leaving = self._recent[0] if len(self._recent) == LOOK_BACK else None
        while self._near and (self._near[0].is_used or self._near[0] is leaving):
            header = self._near.popleft()
            model = header.text.removesuffix(GROUP_START).removesuffix(HEADER)
            if not header.is_used and len(model) < MAX_PREFIX:
                self._far.add(_FarHeader(prefix_like(model), header))
                self._pace.expect(self._far.count)
        self._far.remove_silent(number)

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
        found = self._open.writing(prefix)
        return _finished([self._open.remove(each) for each, rest in found if rest is not None])

    def finish(self) -> list[Block]:
        self._recent.clear()
        self._near.clear()
        self._far.remove_all()
        return _finished(self._open.remove_all())

    def _begin(self, line: Line, start: int) -> list[OpenBlock]:
        """Return those that had to make room for the new one."""
        far = [self._far.remove(each).first for each, rest in self._far.writing(line.text) if rest]
        above = [*(each for each in far if each is not self._recent[0]), *self._recent]
        earlier = [each for each in above if not each.is_used]
        prefix, header = _prefix_and_header(line.text[:start], earlier)
        recent = _under(prefix, above, header)
        own = [(each, rest) for each, rest in recent if not each.is_used]
        if header is not None and prefix.strip(header.text) not in (HEADER, GROUP_START):
            # A log record's own words come before it, on the same line.
            text = GROUP_START if header.text.endswith(GROUP_HEADER) else HEADER
            is_pools = patterns.POOL_TEXT.fullmatch(prefix.strip(header.text) or "")
            own = [(each, text if each is header and not is_pools else rest) for each, rest in own]
        lines = [(each, text) for each, text in own if text is not None]
        lines.append((line, prefix.strip(line.text) or ""))
        first = _first_line([text for _, text in lines])
        opened = self._opened(prefix, lines[first][0], recent, above)
        for each, text in lines[first:]:
            opened.feed(each, text)
        return self._open.add(opened)

    def _opened(
        self, prefix: Prefix, first: Line, recent: list[tuple[Line, str | None]], log: list[Line]
    ) -> OpenBlock:
        """`recent` has each line with its text after the prefix, or None if it is another's."""
        earlier = list(itertools.takewhile(lambda pair: pair[0] is not first, recent))
        own = [(each, text) for each, text in earlier if text is not None]
        texts = [each.text for each in itertools.takewhile(lambda each: each is not first, log)]
        backticks = "".join([*texts, first.text]).count("`")
        above = ["" if each.is_used else text for each, text in own]
        around = Surroundings(
            above,
            is_first=not any(text.strip("-") for _, text in own),  # IPython draws a line first.
            is_fenced=backticks % 2 == 1,
        )
        return OpenBlock(prefix, first, "".join(above[-1:]), around, self._max_lines)


def _finished(blocks: Iterable[OpenBlock]) -> list[Block]:
    return [block for each in blocks for block in each.finish()]


def _under(prefix: Prefix, above: list[Line], header: Line | None) -> list[tuple[Line, str | None]]:
    """Return the lines that a traceback can need, each with its text after the prefix, or None."""
    found: list[tuple[Line, str | None]] = []
    wanted = LOOK_BACK
    for line in reversed(above):
        found.append((line, text := prefix.strip(line.text)))
        wanted = (
            _ABOVE_A_HEADER if line is header or text == HEADER else wanted - (text is not None)
        )
        if wanted <= 0:
            break
    return found[::-1]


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
        prefix = prefix_like(model, earlier[-1].text[: len(model)], only_ids=True)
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
    for n in range(first - 1, -1, -1):  # Other processes may have printed their headers too.
        if lines[n] == HEADER == lines[first]:
            first = n
        elif lines[n] and not patterns.is_log_record(lines[n]):
            break
    is_quoted = first >= 2 and lines[first - 1] in patterns.QUOTES
    if is_quoted and patterns.POOL_TEXT.fullmatch(lines[first - 2]):
        return first - 3 if lines[: first - 2][-1:] == [HEADER] else first - 2
    return first


def _starts(line: str) -> bool:
    return patterns.is_header(line) or patterns.is_header(line.partition(": ")[2])
