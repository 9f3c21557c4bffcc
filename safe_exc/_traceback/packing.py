"""Stacks as a few bytes objects, which cost a pickler far less than a dozen values for each site.

The first object has the sites, and the others have source lines. Stacks in one message share those,
and the pickler writes a shared object once, so each line travels once.
"""

import binascii
import itertools
import pickle
from typing import Any, NamedTuple

from .._util.containers import Cache
from .sites import MAX_SITES, CallSite
from .source import Lines
from .stack import Stack

Packed = tuple[bytes, ...]
# By file name and version, and then by number.
Source = dict[tuple[str, str], dict[int, str]]


# A file's name and version, a line's number, and its text.
Line = tuple[tuple[str, str], int, str]


class _Alone(NamedTuple):
    """A stack as it goes when it is the first of its message."""

    packed: Packed
    source: Source
    lines: frozenset[Line]


# The lines that a message's first stack lacks: each one's text, and the part that has it.
LaterLines = dict[tuple[object, int], tuple[str, bytes]]
# By the source of a first stack and of a second. A chain fails at the same places again and again.
_seconds: Cache[tuple[bytes, bytes], tuple[Packed, LaterLines]] = Cache(4 << 20)


class Packer:
    """Packs the stacks of one message."""

    __slots__ = ("_done", "_first", "_later")
    _first: _Alone
    _later: LaterLines

    def __init__(self) -> None:
        self._done: dict[Stack, Packed] = {}

    def pack(self, stack: Stack) -> Packed:
        if stack not in self._done:
            alone: _Alone = stack.packed or _pack_alone(stack)
            if self._done:
                self._done[stack] = alone.packed[0], *self._source_of(alone)
            else:
                self._done[stack], self._first = alone.packed, alone
        return self._done[stack]

    def source_parts(self) -> list[bytes]:
        return [part for packed in self._done.values() for part in packed[1:]]

    def _source_of(self, alone: _Alone) -> Packed:
        first = self._first
        if len(self._done) > 1:
            if len(self._done) == 2:
                self._later = self._later.copy()  # The cache keeps its own.
            parts = _later_parts(first, self._later, alone)
        elif known := _seconds.get(key := (first.packed[1], alone.packed[1])):
            parts, self._later = known
        else:
            self._later = {}
            parts = _later_parts(first, self._later, alone)
            _seconds.put(key, (parts, self._later), 1000 + 4 * sum(map(len, key)))
        return parts if alone.lines.isdisjoint(first.lines) else (first.packed[1], *parts)


def _later_parts(first: _Alone, later: LaterLines, alone: _Alone) -> Packed:
    """Return the parts with the lines that `first` lacks. Adds those of a new part to `later`."""
    parts: dict[bytes, None] = {}
    new: Source = {}
    for file, number, line in sorted(alone.lines - first.lines):
        sent, part = later.get((file, number), (None, b""))
        if sent == line:
            parts[part] = None
        elif sent is not None or number in first.source.get(file, ()):
            return alone.packed[1:]  # One line has two texts. The last part wins.
        else:
            new.setdefault(file, {})[number] = line
    if new:
        parts[part := pickle.dumps(new, 4)] = None
        for file, lines in new.items():
            later.update({(file, number): (line, part) for number, line in lines.items()})
    return tuple(parts)


def _pack_alone(stack: Stack) -> _Alone:
    source: Source = {}
    runs: dict[int, tuple[int, ...]] = {}

    def row(site: CallSite) -> tuple[Any, ...]:
        """Pack a site, with a count of lines for its text, and runs of numbers for those around."""
        lines = source.setdefault((site.filename, site.version), {})
        if id(site.around) not in runs:
            lines.update((n, line) for n, line in site.around if n not in lines)
            runs[id(site.around)] = _runs(site.around)
        text: Any = site.text
        if text and site.line and text.endswith("\n"):
            own = list(enumerate((line + "\n" for line in text[:-1].split("\n")), site.line))
            if all(lines.setdefault(number, line) == line for number, line in own):
                text = len(own)
        fields = list(site._replace(text=text, around=runs[id(site.around)]))  # type: ignore[arg-type]
        while len(fields) > _REQUIRED and not fields[-1]:
            fields.pop()
        return tuple(fields)

    # A recursion repeats its sites. Given one tuple for each, pickle writes it once.
    rows = {key: row(site) for key, site in {id(site): site for site in stack.sites}.items()}
    sites = pickle.dumps([rows[id(site)] for site in stack.sites], 4)
    sites += binascii.crc32(sites).to_bytes(4, "big")  # The key of the receiver's cache.
    every = frozenset((file, *line) for file, lines in source.items() for line in lines.items())
    alone = stack.packed = _Alone((sites, pickle.dumps(source, 4)), source, every)
    return alone


def _runs(lines: Lines) -> tuple[int, ...]:
    """Return the start and the stop of each run of consecutive numbers."""
    bounds: list[int] = []
    for number, _ in lines:
        if bounds and bounds[-1] == number:
            bounds[-1] += 1
        else:
            bounds += number, number + 1
    return tuple(bounds)


_REQUIRED = len(CallSite._fields) - len(CallSite._field_defaults)
_received: Cache[tuple[bytes, int], tuple[Packed, Stack]] = Cache(MAX_SITES)


def unpack_stack(packed: Packed) -> Stack:
    key = packed[0][-4:], len(packed[-1])  # Comparing the rest is much quicker than hashing it.
    known = _received.get(key)
    if known is not None and known[0] == packed:
        return known[1]
    stack = _unpack(*packed)
    if stack.is_shareable():
        # The source counts too, since it may be mostly another stack's.
        _received.put(key, (packed, stack), len(stack.sites) + sum(map(len, packed)) // 2000)
    return stack


def _unpack(sites: bytes, *parts: bytes) -> Stack:
    source: Source = {}
    for part in parts:
        for file, lines in pickle.loads(part).items():
            source.setdefault(file, {}).update(lines)
    arounds: dict[object, Lines] = {}

    def site(row: tuple[Any, ...]) -> CallSite:
        packed: Any = CallSite(*row)
        file = packed.filename, packed.version
        lines, text, bounds = source.get(file, {}), packed.text, packed.around
        if type(text) is int:
            text = "".join([lines[packed.line + n] for n in range(text)])
        if (file, bounds) not in arounds:
            numbers = itertools.chain.from_iterable(map(range, bounds[::2], bounds[1::2]))
            arounds[file, bounds] = tuple((number, lines[number]) for number in numbers)
        return packed._replace(text=text, around=arounds[file, bounds])  # type: ignore[no-any-return]

    rows = pickle.loads(sites)
    distinct = {key: site(row) for key, row in {id(row): row for row in rows}.items()}
    return Stack([distinct[id(row)] for row in rows])
