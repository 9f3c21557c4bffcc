"""Stacks as a few bytes objects, which cost a pickler far less than a dozen values for each site.

The first object has the sites, and the others have source lines. Stacks in one message share those,
and the pickler writes a shared object once, so each line travels once.
"""

import itertools
import pickle
from typing import Any, NamedTuple

from .._util.cache import Cache
from .context import Lines
from .sites import MAX_SITES, CallSite
from .stack import Stack

Packed = tuple[bytes, ...]
# By file name and version, and then by number.
Source = dict[tuple[str, str], dict[int, str]]


class _Alone(NamedTuple):
    """A stack as it goes when it is the first of its message."""

    packed: Packed
    source: Source


class Packer:
    """Packs the stacks of one message."""

    __slots__ = ("_done", "_later_lines", "parts")

    def __init__(self) -> None:
        self._done: dict[Stack, Packed] = {}
        # The source objects so far.
        self.parts: list[bytes] = []
        # The lines that the first stack lacks: each one's text, and the index of its part.
        self._later_lines: dict[tuple[object, int], tuple[str, int]] = {}

    def pack(self, stack: Stack) -> Packed:
        packed = self._done.get(stack)
        if packed is None:
            packed, source = stack.packed or _pack_alone(stack)
            if self._done:
                packed = packed[0], *self._parts_with(source)
            else:
                self.parts.append(packed[1])
            self._done[stack] = packed
        return packed

    def _parts_with(self, source: Source) -> list[bytes]:
        first: Source = next(iter(self._done)).packed.source
        needed, new = set(), {}  # type: ignore[var-annotated]
        for file, lines in source.items():
            earlier = first.get(file, {})
            for number, line in lines.items():
                sent, part = self._later_lines.get((file, number)) or (earlier.get(number), 0)
                if sent != line:
                    part = len(self.parts)
                    self._later_lines[file, number] = line, part
                    new.setdefault(file, {})[number] = line
                needed.add(part)
        if new:
            self.parts.append(pickle.dumps(new, 4))
        return [self.parts[part] for part in sorted(needed)]  # A later one wins over an earlier.


def _pack_alone(stack: Stack) -> _Alone:
    source: Source = {}
    runs: dict[int, tuple[int, ...]] = {}

    def row(site: CallSite) -> tuple[Any, ...]:
        """With the number of its lines for the text, and runs of numbers for the lines around."""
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
    alone = stack.packed = _Alone((sites, pickle.dumps(source, 4)), source)
    return alone


def _runs(lines: Lines) -> tuple[int, ...]:
    """The start and the stop of each run of consecutive numbers."""
    bounds: list[int] = []
    for number, _ in lines:
        if bounds and bounds[-1] == number:
            bounds[-1] += 1
        else:
            bounds += number, number + 1
    return tuple(bounds)


_REQUIRED = len(CallSite._fields) - len(CallSite._field_defaults)
_received: Cache[Packed, Stack] = Cache(MAX_SITES)


def unpack_stack(packed: Packed) -> Stack:
    stack = _received.get(packed)
    if stack is None:
        stack = _unpack(*packed)
        if stack.is_shareable():
            # The key holds the source, which may be mostly another stack's.
            _received.put(packed, stack, len(stack.sites) + sum(map(len, packed)) // 2000)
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
