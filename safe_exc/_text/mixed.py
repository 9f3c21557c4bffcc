"""Count the failures of processes that printed at the same time, with no prefix to tell them apart.

Traceback (most recent call last):
Traceback (most recent call last):
  File "shop.py", line 4, in take
  File "shop.py", line 4, in take
KeyError: 'nut'
KeyError: 'bolt'
"""

import itertools
from collections import Counter

from .grammar import parse
from .patterns import HEADER, SEPARATORS, frame_in, is_exception_line, looks_like_a_class
from .printed import Printed

MIXED = "its lines are mixed with another traceback's, so its frames are left out"


def untangle(lines: list[str]) -> list[Printed]:
    """Return one failure for each exception's line. They have frames only if all have the same."""
    frames: list[list[str]] = []
    ends: list[list[str]] = []
    for previous, line in itertools.pairwise(["", *lines]):
        if frame_in(line):
            frames.append([line])
        elif frames and line.startswith("    ") and frame_in(previous):
            frames[-1].append(line)
        elif is_exception_line(line) and (not ends or looks_like_a_class(line)):
            ends.append([line])
        elif ends and line[:1] != " " and line not in (HEADER, *SEPARATORS):
            ends[-1].append(line)
    causes = sum(map(lines.count, SEPARATORS))
    shared = _one_copy(frames, len(ends)) if lines.count(HEADER) == len(ends) else None
    is_settled = shared is not None and not causes and not any(any(end[1:]) for end in ends[:-1])
    found = []
    for end in ends[min(causes, len(ends) - 1) :]:
        own = "\n".join(end).rstrip("\n").split("\n")
        if printed := parse([HEADER, *(shared if is_settled and shared else ()), *own]):
            printed.gaps += [] if is_settled else [MIXED]
            found.append(printed)
    return found


def _one_copy(frames: list[list[str]], copies: int) -> list[str] | None:
    """Return the lines of one traceback's frames, if these are so many copies of it."""
    seen: Counter[str] = Counter()
    firsts = []
    for frame in frames:
        firsts += [] if seen[frame[0]] % copies else [frame[0]]
        seen[frame[0]] += 1
    if any(count % copies for count in seen.values()):
        return None
    # A frame's source is certain only if it is the same beneath each copy.
    sources: dict[str, set[tuple[str, ...]]] = {}
    for place, *source in frames:
        sources.setdefault(place, set()).add(tuple(source))
    return [
        line
        for place in firsts
        for line in (place, *(min(sources[place]) if len(sources[place]) == 1 else ()))
    ]
