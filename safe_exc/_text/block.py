"""Follow one traceback from its first line to its last, with its whole chain."""

import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from . import engines, patterns
from .ending import Setting, Surroundings, newlines_in
from .lines import Line, with_plain_spaces
from .patterns import FIRST_MEMBER, FRAME_START, GROUP_HEADER, GROUP_START, HEADER, SEPARATORS
from .prefixes import MAX_PREFIX, Prefix

# How many lines we read on, after a traceback seems to have ended, in case it has not.
LOOK_AHEAD = 30
# How many tracebacks with one prefix, or none, may be waiting for their ends.
MAX_MIXED = 10_000
# How many whole tracebacks may pass, for each that is open, before those count as cut short.
_WAIT_FOR_EACH = 4
# What ``multiprocessing`` and ``threading`` print above a header.
_WHO_FAILED = re.compile(r"Process [\w:-]+:|Exception in thread .*:")
ANCHORS = *SEPARATORS, f"  {FIRST_MEMBER}"


class Block(NamedTuple):
    """One traceback with its whole chain."""

    # Its first line, as it is in the log.
    first: Line
    lines: list[str]
    # The line above it.
    above: str
    setting: Setting
    # Whether it is several tracebacks, whose lines are mixed.
    is_mixed: bool = False


def anchor_in(text: str) -> int:
    """Where a frame, a separator or a group's first member starts in the line, or -1."""
    start = text.find(FRAME_START, 0, MAX_PREFIX)
    if start >= 0 and patterns.frame_in(text[start:]) and not patterns.is_escaped(text):
        return start
    if not text.endswith(ANCHORS):
        return -1
    start = len(text) - len(next(filter(text.endswith, ANCHORS)))
    return start if start < MAX_PREFIX else -1


def _is_only_a_header(text: str) -> bool:
    return text in (HEADER, GROUP_START) or not text.endswith(HEADER)  # Or else it is a worker's.


def _is_a_frame_or_an_end(text: str) -> bool:
    return bool(patterns.frame_in(text)) or patterns.looks_like_a_class(text)


class OpenBlock:
    """A traceback that may have more lines to come."""

    def __init__(
        self, prefix: Prefix, first: Line, above: str, around: Surroundings, max_lines: int
    ) -> None:
        self.prefix, self.first = prefix, first
        self.lines: list[str] = []
        self._above, self._around, self._max_lines = above, around, max_lines
        self._own_line = ""
        # How many more lines the message has, at least, by the source of the last frame.
        self._promised = 0
        # What has come since the exception's own line. None while its frames go on.
        self._tail: list[tuple[Line, str]] | None = None
        # Where the message ends in `_tail`, unless a separator comes after all.
        self._end: int | None = None
        self._java: engines.JavaTrace | None = None
        self._in_group = self._is_fresh = self._is_in_quotes = False
        # How many lines have come that are no traceback's, and how many since the last frame.
        self._noise = self._since_frame = 0
        # Each header that came before an exception's line had, with its index in `lines`. Either
        # the traceback above it was cut short, or the two are mixed: what comes later shows which.
        self._early: list[tuple[int, Line]] = []
        # How many exceptions' lines there have been, and how many whole tracebacks in a row.
        self._is_mixed, self._ends, self._whole_ones = False, 0, 0

    def feed(self, line: Line, text: str) -> bool:
        """False if the traceback ended before this line."""
        if self._around.is_fenced and text[-1:] == "`" != text[0] and text.count("`") % 2:
            # The code block was closed on its last line.
            inside = text[: -3 if text.endswith("```") else -1]
            return self.feed(line, inside) and self.feed(line, "```")
        if (
            self._tail is not None
            and HEADER in text
            and self._starts_quote(text, len(self._tail) + 1)
        ):
            self._is_in_quotes = bool(self._tail) and self._tail[-1][1] in patterns.QUOTES
            self._start_again(line, text)
            self._in_group, self._ends = text.endswith(GROUP_HEADER), max(self._ends - 1, 0)
            return True
        if self._tail is not None and self._java is None and len(self._early) >= self._ends > 0:
            if _WHO_FAILED.fullmatch(text):
                return True
            self._go_on_with_the_others(line, text, self._tail)
        if self._java is not None and self._java.holds(text):
            line.is_used = True
            return True
        if text in SEPARATORS:
            # Two blank lines are how the grammar knows the end of a worker's text.
            self._start_again(line, *(["", "", text] if self._java else [text]))
            self._is_fresh, self._ends = True, max(self._ends - 1, 0)
            return True
        if self._tail is None:
            return self._feed_frames(line, text)
        return self._java is None and self._feed_message(line, text, self._tail)

    def _starts_quote(self, text: str, distance: int) -> bool:
        has_ended = self._end is not None and self._java is None
        previous = self._tail[-1][1] if self._tail else None
        return not has_ended and engines.starts_quote(self._own_line, text, distance, previous)

    def _go_on_with_the_others(self, line: Line, text: str, tail: list[tuple[Line, str]]) -> None:
        """End the message, if this line is that of another traceback which may still be open."""
        if text == HEADER:
            self._whole_ones += 1
            if self._whole_ones <= _WAIT_FOR_EACH * (len(self._early) + 1 - self._ends):
                self._tail = self._message()
                self._start_again(line)
        elif self._end is None and len(tail) <= LOOK_AHEAD and _is_a_frame_or_an_end(text):
            self._start_again(line)
            self._is_mixed, self._whole_ones = True, 0

    def _start_again(self, line: Line, *texts: str) -> None:
        """Another exception of the same failure follows, so all that came was a message."""
        self._keep([*(self._tail or []), *((line, text) for text in texts)])
        self._tail, self._end, self._java, self._in_group = None, None, None, False
        self._own_line = ""

    def _keep(self, lines: Iterable[tuple[Line, str]]) -> None:
        for line, text in lines:
            line.is_used = True
            self.lines.append(text)

    def _feed_frames(self, line: Line, text: str) -> bool:
        is_fresh = self._is_fresh or not self.lines
        is_header = text == GROUP_START or (text[:1] != " " and patterns.is_header(text))
        is_indented = text[:1] in ("", " ")
        if self._in_group and not text.lstrip(" ").startswith(("|", "+")):
            self._tail, self._end = [], 0
            return self._feed_message(line, text, self._tail)
        if not is_indented and text.partition(":")[2][:1] == "\xa0":
            text = with_plain_spaces(text)  # A web page changed this line alone.
        is_exception = not is_indented and patterns.is_exception_line(text)
        self._since_frame = 0 if FRAME_START in text else self._since_frame + 1
        if self._since_frame > self._max_lines:
            return False
        if is_header and not is_fresh and not is_exception:
            if text != HEADER or len(self._early) >= MAX_MIXED:
                return False
            self._early.append((len(self.lines), line))
        if is_exception and self._noise:
            is_exception = patterns.names_an_exception(text)
        if not (is_indented or is_header or is_exception or text in patterns.QUOTES):
            self._noise += 1
            return self._noise < LOOK_AHEAD
        self._keep([(line, text)])
        if is_indented and text.strip(" ^~"):
            self._promised = newlines_in(text)
        self._in_group |= is_fresh and text.startswith(("  + ", "  | "))
        self._is_fresh, self._noise = is_fresh and (not text or text in patterns.QUOTES), 0
        if is_exception:
            self._own_line, message = text, text.partition(": ")[2]
            if patterns.POOL_TEXT.fullmatch(text):
                self._is_fresh, self._in_group = not message, message.endswith(GROUP_HEADER)
            elif self._starts_quote(text, 0):
                self._in_group = text.endswith(GROUP_HEADER)
            elif not patterns.WORKER_HEADER.fullmatch(message):
                self._tail, self._ends = [], self._ends + 1
        return True

    def _feed_message(self, line: Line, text: str, tail: list[tuple[Line, str]]) -> bool:
        if self._end is None:
            if engines.is_java_frame(text):
                self._java, self._end = engines.JavaTrace(), len(tail)
                return True
            previous = tail[-1][1] if tail else self._own_line.partition(": ")[2]
            is_other = self._around.ends_message(previous, text) and len(tail) >= self._promised
            is_other |= self._is_in_quotes and text in patterns.QUOTES
            self._end = len(tail) if is_other or len(tail) >= self._max_lines else None
        if patterns.is_header(text) and (self._end is not None or _is_only_a_header(text)):
            return False
        start = anchor_in(text)
        if start >= 0 and (self._end is not None or any(map(str.isalnum, text[:start]))):
            # Another traceback has begun, under a longer prefix.
            headers = [n for n, (_, each) in enumerate(tail) if each.endswith(HEADER)]
            self._end = min(len(tail) if self._end is None else self._end, *headers[-1:], len(tail))
            return False
        tail.append((line, text))
        return self._end is None or len(tail) - self._end < LOOK_AHEAD

    def _message(self) -> list[tuple[Line, str]]:
        tail = (self._tail or [])[: self._end]
        while tail and not tail[-1][1].strip(" \t"):  # ``print(format_exc())`` adds one.
            tail.pop()
        return tail

    def finish(self) -> list[Block]:
        self._keep(self._message())
        starts = [(0, self.first), *([] if self._is_mixed else self._early), (None, self.first)]
        return [
            Block(first, self.lines[start:stop], self._above, self._around.setting, self._is_mixed)
            for (start, first), (stop, _) in itertools.pairwise(starts)
        ]
