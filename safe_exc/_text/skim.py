"""Pass over the stretches of a log in which no failure can be, at the speed of a search.

Every step after this one works line by line, which is many times slower.
"""

import heapq
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator

# Every failure holds one of these, and starts at most so many lines above the first that it holds.
# Each begins with a character that is rare in logs, since the search hops from one to the next.
_CLUES = {
    re.compile(r"\(most recent call "): 30,  # A header.
    re.compile(r", line "): 30,  # A frame.
    re.compile("\xa0"): 30,  # Either of those, from a web page.
    re.compile(r"E   (?<![A-Z]E   )"): 2000,  # pytest, after the frames.
    re.compile(r'kTrace\\*"'): 30,  # The "stackTrace" of AWS Lambda.
    re.compile(r'_(?:exc|context)\\*"'): 30,  # A JSON document of ours, or what is left of one.
    re.compile(r"\+-\+-{16}"): 200,  # A group, which may have no frames.
    # A chain, a document's list or Dask's report, each of which may have none either.
    re.compile(r"""xception(?:(?<=following exception)| occurred:|s\\*"|: ['"]?\w+\()"""): 200,
}
_INSIDE_JSON = re.compile(r'[ \t]*["\]}]|[ \t]+[{\[]')
# How many characters of a quiet stretch we keep, in case a clue follows.
_KEPT = 1 << 18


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
        self._next = [(-1, n, clue) for n, clue in enumerate(_CLUES)]

    def first_from(self, position: int) -> tuple[int, int] | None:
        """The position of the next clue, and how many lines above it a failure may start."""
        while self._next and self._next[0][0] < position:
            _, n, clue = heapq.heappop(self._next)
            # To look for one character is ten times as fast, and often settles it.
            start = self._chunk.find(clue.pattern.lstrip("\\")[0], position)
            if start >= 0 and (match := clue.search(self._chunk, start)):
                heapq.heappush(self._next, (match.start(), n, clue))
        return (self._next[0][0], _CLUES[self._next[0][2]]) if self._next else None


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
        for chunk in _whole_lines(self._chunks):
            clues, position = _Clues(chunk), 0
            while position < len(chunk):
                if not self._is_busy():
                    if (found := clues.first_from(position)) is None:
                        self._pass_over(chunk[position:])
                        break
                    start = chunk.rfind("\n", 0, found[0]) + 1
                    self._pass_over(chunk[position:start])
                    yield from self._look_back(found[1])
                    position = start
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
        text, self._quiet_size = "".join(self._quiet), 0
        self._quiet.clear()
        lines = text.rsplit("\n", count + 1)[-count - 1 : -1]
        if lines and _INSIDE_JSON.match(lines[0]):  # Its opening brace is further up.
            lines = text.split("\n")[:-1]
        return enumerate(lines, self.length - len(lines) + 1)
