"""Pass over the stretches of a log in which no failure can be, at the speed of a search.

Every step after this one works line by line, which is many times slower.
"""

import heapq
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator

# How many lines above a clue its failure may start, and how many we read below it in any case.
_REACH, _BELOW = {"here": 1, None: 30, "far": 2000}, 10
# How many characters of a quiet stretch we keep, in case a clue follows.
_KEPT = 1 << 19
# We read this many at the start, so that a short text depends on no clue.
_FIRST = 500
# Every failure holds one of these clues. Each costs a pass over the whole log, so it starts with
# plain text that is rare. To find its first character is quicker still, and often settles it.
# A group's name says how far above its clue a failure may start, where that is not near.
_CLUES = [
    re.compile(r"\(most recent call (?:first(?P<far>))?"),  # Many ranks' titles precede the dumps.
    re.compile(r", line "),
    re.compile("\xa0line"),
    re.compile(r"E   (?<![A-Z]E   )(?P<far>)"),  # pytest's message follows all its frames.
    re.compile(r"Message(?<=errorMessage)"),  # AWS Lambda's reply.
    re.compile(
        # Whatever is left of a document of ours.
        r'xc(?:(?<=safe_exc)(?P<here>)(?:\\*"|\.log\\*"|: the same)|eptions\\*"'
        r"|eption(?<=builtins:Exception)"
        # What may have no printed frame: structlog's, Dask's, a group, a chain, and Django's.
        r"""|_value\\*['"]|eption: ['"]?\w+\("""
        r"|eption(?P<far>)(?:s?\)|(?<=following exception)| occurred:| Type:))"
    ),
]
_INSIDE_JSON = re.compile(r'[ \t]*["\]}]|[ \t]+[{\[]')


def _whole_lines(chunks: Iterable[str]) -> Iterator[str]:
    started: list[str] = []
    for chunk in chunks:
        if end := chunk.rfind("\n") + 1:
            yield "".join([*started, chunk[:end]])
            started = []
        started.append(chunk[end:])
    if any(started):
        yield "".join(started) + "\n"


class _Clues:
    """Where the clues are in one chunk. No part of it is searched twice for the same one."""

    def __init__(self, chunk: str) -> None:
        self._chunk = chunk
        self._next = [(-1, index, 0) for index in range(len(_CLUES))]

    def first_from(self, position: int) -> tuple[int, int] | None:
        """The position of the next clue, and how many lines above it a failure may start."""
        while self._next and self._next[0][0] < position:
            index = heapq.heappop(self._next)[1]
            pattern = _CLUES[index]
            start = self._chunk.find(pattern.pattern.lstrip("\\")[0], position)
            if start >= 0 and (match := pattern.search(self._chunk, start)):
                heapq.heappush(self._next, (match.start(), index, _REACH[match.lastgroup]))
        return self._next[0][::2] if self._next else None


class Skimmer:
    """Iterating gives the lines that may matter, each with its number.

    Those are the lines around a clue, and every line for as long as `is_busy` says so.
    """

    def __init__(self, chunks: Iterable[str], is_busy: Callable[[], bool]) -> None:
        self._chunks, self._is_busy = chunks, is_busy
        # How many lines there have been, quiet or not.
        self.length = 0
        self._quiet: deque[str] = deque()
        self._quiet_size = 0

    def __iter__(self) -> Iterator[tuple[int, str]]:
        read_until = _FIRST
        for chunk in _whole_lines(self._chunks):
            clues, position = _Clues(chunk), 0
            while position < len(chunk):
                if self.length >= read_until and not self._is_busy():
                    if (found := clues.first_from(position)) is None:
                        self._pass_over(chunk[position:])
                        break
                    start = chunk.rfind("\n", 0, found[0]) + 1
                    self._pass_over(chunk[position:start])
                    yield from self._look_back(found[1])
                    position, read_until = start, self.length + _BELOW
                end = chunk.index("\n", position)
                self.length += 1
                yield self.length, chunk[position:end]
                position = end + 1

    def _pass_over(self, text: str) -> None:
        self.length += text.count("\n")
        self._quiet.append(text)
        self._quiet_size += len(text)
        while self._quiet_size - len(self._quiet[0]) > _KEPT:
            self._quiet_size -= len(self._quiet.popleft())

    def _look_back(self, count: int) -> Iterator[tuple[int, str]]:
        lines: list[str] = []
        for text in reversed(self._quiet):
            lines[:0] = text.rsplit("\n", count + 1)[-count - 1 : -1]
            if len(lines) >= count:
                break
        lines = lines[-count:]
        if lines and _INSIDE_JSON.match(lines[0]):  # Its opening brace is further up.
            lines = "".join(self._quiet).split("\n")[:-1]
        self._quiet.clear()
        self._quiet_size = 0
        return enumerate(lines, self.length - len(lines) + 1)
