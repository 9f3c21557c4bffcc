"""Find the tracebacks in a log, one line at a time, and take each line's prefix off."""

import dataclasses
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from . import patterns
from .patterns import FIRST_MEMBER, FRAME_START, GROUP_HEADER, HEADER, SEPARATORS
from .prefixes import MAX_PREFIX, Prefix, prefix_like

# How far back we look for a header, or for a cause that was never raised and so has none.
LOOK_BACK = 200
# How many lines we read on, after a traceback seems to have ended, in case it has not.
LOOK_AHEAD = 30
# How many lines of other processes may come between two of one traceback.
MAX_GAP = 1000
MAX_OPEN = 128

_FIRST_WORD = re.compile(r"\W{0,3}\w+")
_DIGITS = re.compile(r"\d+")


class Block(NamedTuple):
    """One traceback with its whole chain, and the number of its first line."""

    line: int
    lines: list[str]


@dataclasses.dataclass(slots=True)
class _Line:
    number: int
    text: str
    is_used: bool = False


def _shape(line: str) -> str | None:
    word = _FIRST_WORD.match(line)
    return word and _DIGITS.sub("0", word[0])


def _anchor(text: str) -> int:
    """Where a frame, a separator or a group's first member starts in the line, or -1."""
    start = text.find(FRAME_START, 0, MAX_PREFIX)
    if start >= 0 and patterns.FRAME.fullmatch(text, start):
        return start
    ends = (end for end in (*SEPARATORS, f"  {FIRST_MEMBER}") if text.endswith(end))
    start = len(text) - len(next(ends, text + " "))
    return start if start < MAX_PREFIX else -1


class _Open:
    """A traceback that may have more lines to come."""

    def __init__(self, prefix: Prefix, start: int, before: list[str], max_lines: int) -> None:
        self.prefix, self.start, self.last = prefix, start, start
        self.lines: list[str] = []
        self._max_lines = max_lines
        # A later line that starts as an earlier one did is more of the log, and no message.
        self._shapes = {_shape(line) for line in before} - {None}
        self._in_a_log = any(before)
        # What has come since the exception's own line. None while its frames go on.
        self._tail: list[tuple[_Line, str]] | None = None
        # Where the message ends in `_tail`, unless a separator comes after all.
        self._end: int | None = None
        self._in_group = self._is_fresh = False
        self._noise = 0

    def feed(self, line: _Line, text: str) -> bool:
        """False if the traceback ended before this line."""
        self.last = line.number
        if text in SEPARATORS:
            self._keep(self._tail or [])
            self._keep([(line, text)])
            self._tail, self._end, self._in_group, self._is_fresh = None, None, False, True
            return True
        if self._tail is None:
            return self._feed_frames(line, text)
        return self._feed_message(line, text, self._tail)

    def _keep(self, lines: Iterable[tuple[_Line, str]]) -> None:
        for line, text in lines:
            line.is_used = True
            self.lines.append(text)

    def _feed_frames(self, line: _Line, text: str) -> bool:
        is_fresh = self._is_fresh or not self.lines
        is_header = text == f"  + {GROUP_HEADER}" or (text[:1] != " " and patterns.is_header(text))
        is_indented = text[:1] in ("", " ")
        if self._in_group and not text.lstrip(" ").startswith(("|", "+")):
            self._tail, self._end = [], 0
            return self._feed_message(line, text, self._tail)
        is_exception = not is_indented and patterns.is_exception_line(text)
        if is_header and not is_fresh and not is_exception:
            return False
        if is_exception and self._noise:
            is_exception = patterns.names_an_exception(text)
        if not (is_indented or is_header or is_exception or text in patterns.QUOTES):
            self._noise += 1
            return self._noise < LOOK_AHEAD
        self._keep([(line, text)])
        self._in_group |= is_fresh and text.startswith(("  + ", "  | "))
        self._is_fresh, self._noise = is_fresh and (not text or text in patterns.QUOTES), 0
        if is_exception:
            message = text.partition(": ")[2]
            if patterns.POOL_TEXT.fullmatch(text):
                self._is_fresh, self._in_group = not message, message.endswith(GROUP_HEADER)
            elif not patterns.WORKER_HEADER.fullmatch(message):
                self._tail = []
        return True

    def _feed_message(self, line: _Line, text: str, tail: list[tuple[_Line, str]]) -> bool:
        is_log = patterns.is_log_record(text) or _shape(text) in self._shapes
        if self._end is None and (is_log or len(tail) >= self._max_lines):
            self._end = len(tail)
        is_own_line = text in (HEADER, f"  + {GROUP_HEADER}") or patterns.WORKER_HEADER.fullmatch(
            text
        )
        if is_own_line or (self._end is not None and text.endswith(HEADER)):
            return False
        start = _anchor(text)
        if start >= 0 and (self._end is not None or any(map(str.isalnum, text[:start]))):
            # Another traceback has begun, under a longer prefix.
            headers = [n for n, (_, each) in enumerate(tail) if each.endswith(HEADER)]
            self._end = min(len(tail) if self._end is None else self._end, *headers[-1:], len(tail))
            return False
        tail.append((line, text))
        return self._end is None or len(tail) - self._end < LOOK_AHEAD

    def finish(self) -> Block:
        tail = (self._tail or [])[: self._end]
        if self._in_a_log:
            del tail[_message_length([text for _, text in tail]) :]
        while tail and not tail[-1][1]:  # ``print(format_exc())`` adds one.
            tail.pop()
        self._keep(tail)
        return Block(self.start, self.lines)


def _message_length(lines: list[str]) -> int:
    """In a log, a blank line ends a message, unless what follows has indented lines."""
    length = lines.index("") if "" in lines else len(lines)
    start = length
    for stop in [n for n in range(length + 1, len(lines) + 1) if n == len(lines) or not lines[n]]:
        paragraph = lines[start + 1 : stop]
        if paragraph and not any(line[:1] in (" ", "\t") for line in paragraph):
            break
        length = start = stop
    return length


class Scanner:
    """Give it each line of a log. It gives back each traceback once that has ended.

    A message ends after `max_lines`, so that it cannot swallow the rest of a huge log.
    """

    def __init__(self, max_lines: int = sys.maxsize) -> None:
        self._max_lines = max_lines
        self._recent: deque[_Line] = deque(maxlen=LOOK_BACK)
        # With the longest prefix first, since a short one matches the lines of a longer one too.
        self._open: list[_Open] = []
        self._is_padded = False

    def first_open_line(self) -> int | None:
        return min((each.start for each in self._open), default=None)

    def feed(self, number: int, text: str) -> list[Block]:
        if "\x1b" in text:
            text = patterns.COLOUR.sub("", text)
        if text[-1:] in " \t" or "\xa0" in text:
            text = self._unpadded(text)
        line = _Line(number, text)
        done: list[Block] = []
        is_taken = bool(self._open) and self._offer(line, done)
        might_start = FRAME_START in text or text.endswith(("exception:", "occurred:", "-"))
        if not is_taken and might_start and (start := _anchor(text)) >= 0:
            self._begin(line, start, done)
        self._recent.append(line)
        return done

    def _unpadded(self, text: str) -> str:
        """Terminals pad lines, and web pages change spaces. We undo that once we have seen it."""
        plain = _with_plain_spaces(text)
        if not self._is_padded and (plain.endswith(HEADER) or _anchor(plain) >= 0):
            self._is_padded = True
            for line in self._recent:
                line.text = _with_plain_spaces(line.text)
        return plain if self._is_padded else text

    def finish(self) -> list[Block]:
        done, self._open = [each.finish() for each in self._open], []
        return done

    def _offer(self, line: _Line, done: list[Block]) -> bool:
        for each in self._open.copy():
            text = each.prefix.strip(line.text)
            if text is not None and each.feed(line, text):
                return True
            has_ended = text is not None or each.prefix.is_blank
            if has_ended or line.number - each.last > MAX_GAP:
                self._open.remove(each)
                done.append(each.finish())
        return False

    def _begin(self, line: _Line, start: int, done: list[Block]) -> None:
        earlier = [each for each in self._recent if not each.is_used]
        prefix, header = _prefix_and_header(line.text[:start], earlier)
        own = [(each, prefix.strip(each.text)) for each in earlier]
        if header is not None and prefix.strip(header.text) not in (HEADER, f"  + {GROUP_HEADER}"):
            # A log record's own words come before it, on the same line.
            text = f"  + {GROUP_HEADER}" if header.text.endswith(GROUP_HEADER) else HEADER
            is_pools = patterns.POOL_TEXT.fullmatch(prefix.strip(header.text) or "")
            own = [(each, text if each is header and not is_pools else rest) for each, rest in own]
        lines = [(each, text) for each, text in own if text is not None]
        lines.append((line, prefix.strip(line.text) or ""))
        first = _first_line([text for _, text in lines])
        before = [text for _, text in lines[max(first - 8, 0) : first]]
        opened = _Open(prefix, lines[first][0].number, before, self._max_lines)
        for each, text in lines[first:]:
            opened.feed(each, text)
        self._open.append(opened)
        self._open.sort(key=lambda each: each.prefix.size, reverse=True)
        if len(self._open) > MAX_OPEN:
            oldest = min(self._open, key=lambda each: each.last)
            self._open.remove(oldest)
            done.append(oldest.finish())


def _with_plain_spaces(text: str) -> str:
    return text.replace("\xa0", " ").rstrip(" \t")


def _prefix_and_header(model: str, earlier: list[_Line]) -> tuple[Prefix, _Line | None]:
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
        return next(named, next(plausible, first))
    if lines[first].endswith(FIRST_MEMBER):
        while first and lines[first - 1].startswith("  |"):
            first -= 1
        return first
    headers = (n for n in range(first - 1, max(first - LOOK_AHEAD, -1), -1) if _starts(lines[n]))
    first = next(headers, first)
    is_quoted = first >= 2 and lines[first - 1] in patterns.QUOTES
    return first - 2 if is_quoted and patterns.POOL_TEXT.fullmatch(lines[first - 2]) else first


def _starts(line: str) -> bool:
    return patterns.is_header(line) or patterns.is_header(line.partition(": ")[2])


def blocks_in(lines: Iterable[str]) -> Iterator[Block]:
    scanner = Scanner()
    for number, line in enumerate(lines, 1):
        yield from scanner.feed(number, line)
    yield from scanner.finish()
