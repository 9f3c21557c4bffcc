"""A whole traceback as data. Programs fail at the same places again and again, so it is cached."""

import pickle
from collections.abc import Container, Iterable
from types import CodeType, FrameType, TracebackType

from .._util.cache import Cache
from .display import ShownFile
from .frames import frame_for
from .sites import MAX_SITES, CallSite, site_of, walk


class Stack:
    """Call sites, outermost first."""

    __slots__ = ("_files", "_frames", "_packed", "sites")

    def __init__(self, sites: Iterable[CallSite]) -> None:
        self.sites = tuple(sites)
        self._packed: bytes | None = None
        self._frames: list[tuple[FrameType, int]] | None = None
        self._files: Iterable[ShownFile] = ()

    def is_shareable(self) -> bool:
        return len(self.sites) <= MAX_SITES and all(site.is_shareable() for site in self.sites)

    def pack(self) -> bytes:
        """One bytes object, which costs a pickler far less than a dozen values for each site."""
        if self._packed is None:
            # A recursion repeats its sites. Given one tuple for each, pickle writes it once.
            rows = {id(site): site for site in self.sites}
            plain = {key: tuple(site) for key, site in rows.items()}
            self._packed = pickle.dumps([plain[id(site)] for site in self.sites], 4)
        return self._packed

    def to_traceback(
        self, load: object = None, unread: Container[str] = ()
    ) -> TracebackType | None:
        """`load` is any object that the stacks of one message share."""
        frames = self._frames
        for file in self._files:
            if not file.refresh(load):
                frames = None
        if frames is None:
            rebuilt = [frame_for(site, load, unread) for site in reversed(self.sites)]
            self._files = {each.file for each in rebuilt if each.file is not None}
            self._frames = frames = [(each.frame, each.lineno) for each in rebuilt]
        tb = None
        for frame, lineno in frames:
            tb = TracebackType(tb, frame, 0, lineno)
        return tb


# Each entry keeps its code objects alive, because its key holds their id().
_sent: Cache[tuple[int, ...], tuple[Stack, list[CodeType]]] = Cache(MAX_SITES)
_received: Cache[bytes, Stack] = Cache(MAX_SITES)


def stack_of(tb: TracebackType) -> Stack:
    positions: list[int] = []
    entry: TracebackType | None = tb
    while entry is not None:  # The sender's hot path, so no generator.
        positions += id(entry.tb_frame.f_code), entry.tb_lasti, entry.tb_lineno
        entry = entry.tb_next
    key = tuple(positions)
    if (known := _sent.get(key)) is not None:
        return known[0]
    stack = Stack(map(site_of, walk(tb)))
    if stack.is_shareable():
        _sent.put(key, (stack, [each.tb_frame.f_code for each in walk(tb)]), len(stack.sites))
    return stack


def unpack_stack(packed: bytes) -> Stack:
    stack = _received.get(packed)
    if stack is None:
        rows = pickle.loads(packed)
        sites = {key: CallSite(*row) for key, row in {id(row): row for row in rows}.items()}
        stack = Stack(sites[id(row)] for row in rows)
        if stack.is_shareable():
            _received.put(packed, stack, len(rows))
    return stack
