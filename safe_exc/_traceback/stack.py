"""A whole traceback as data. Programs fail at the same places again and again, so it is cached."""

from collections.abc import Callable, Container, Iterable
from types import CodeType, TracebackType
from typing import Any

from .._util.containers import Cache
from .._util.cpython import make_frame
from .display import RemoteFile, ShownFile
from .frames import frame_for
from .sites import MAX_SITES, CallSite, site_of, walk
from .source import is_installed, known_files, numbered, read_file
from .worker_frame import WorkerFile


class Stack:
    """Call sites, outermost first."""

    __slots__ = ("_files", "_frames", "_variants", "has_worker_frames", "packed", "sites", "task")

    def __init__(self, sites: Iterable[CallSite]) -> None:
        self.sites = tuple(sites)
        self.has_worker_frames = any(site.is_worker_frame() for site in self.sites)
        # Kept here by `packing`.
        self.packed: Any = None
        # Kept here by `origin`: the name of the task that these frames seem to be of, or "".
        self.task: str | None = None
        # Innermost first. They are plain tuples, which unpack faster than named ones.
        self._frames: list[tuple[Any, ...]] | None = None
        self._files: Iterable[ShownFile | WorkerFile] = ()
        self._variants: dict[str, Stack] = {}

    def is_shareable(self) -> bool:
        distinct = {id(site): site for site in self.sites}.values()
        return len(self.sites) <= MAX_SITES and all(site.is_shareable() for site in distinct)

    def changed(self, change: Callable[[CallSite], CallSite]) -> "Stack":
        """Apply `change` to each site.

        One that a recursion repeats is changed once, and stays shared.
        """
        distinct = {id(site): site for site in self.sites}
        new = {key: change(site) for key, site in distinct.items()}
        return Stack([new[id(site)] for site in self.sites])

    def without_worker_frames(self) -> "Stack":
        if "no worker frames" not in self._variants:
            self._variants["no worker frames"] = Stack(
                s for s in self.sites if not s.is_worker_frame()
            )
        return self._variants["no worker frames"]

    def with_source(self, amount: str) -> "Stack":
        """Return this stack with "none" of the source, the failing "line", or each whole "file"."""
        if amount == "file":
            return self._with_files()  # Too large to keep.
        if amount not in self._variants:
            self._variants[amount] = self.changed(_no_source if amount == "none" else _one_line)
        return self._variants[amount]

    def _with_files(self) -> "Stack":
        """Add the whole file to each site that has lines around it.

        An installed library's has none.
        """
        files = {}
        for name, version in {(site.filename, site.version) for site in self.sites if site.around}:
            file = known_files.get(name) or read_file(name)
            if file.version == version:
                files[name, version] = numbered(file.lines, range(1, len(file.lines) + 1))
        return self.changed(
            lambda site: site._replace(around=files.get((site.filename, site.version), site.around))
        )

    def to_traceback(
        self, load: object = None, unread: Container[str] = ()
    ) -> TracebackType | None:
        """Build real frames. `load` is any object that the stacks of one message share."""
        frames = self._frames
        for file in self._files:
            if not file.refresh(load):
                frames = None
        if frames is None:
            distinct = {id(site): site for site in reversed(self.sites)}.items()
            rebuilt = {key: frame_for(site, load, unread) for key, site in distinct}
            files = {each.file for each in rebuilt.values() if each.file is not None}
            # Nobody edits an installed library under a running program, and a look costs a stat.
            self._files = [f for f in files if type(f) is RemoteFile or not is_installed(f.name)]
            self._frames = frames = [rebuilt[id(site)][:] for site in reversed(self.sites)]
        tb = None
        for code, frame_globals, frame_locals, lineno, _ in frames:
            tb = TracebackType(tb, make_frame(code, frame_globals, frame_locals), 0, lineno)
        return tb


def _one_line(site: CallSite) -> CallSite:
    return site._replace(around=())


def _no_source(site: CallSite) -> CallSite:
    if site.is_worker_frame():
        return site
    # Clear the digest too. Otherwise the caller finds its own copy of the function, and shows the
    # source that the policy hid.
    return site._replace(around=(), text="", version=site.version if site.text else "")


# Each entry keeps its code objects alive, because its key holds their id().
_stacks: Cache[tuple[int, ...], tuple[Stack, list[CodeType]]] = Cache(MAX_SITES)


def stack_of(tb: TracebackType) -> Stack:
    positions: list[int] = []
    entry: TracebackType | None = tb
    while entry is not None:  # The sender's hot path, so no generator.
        positions += id(entry.tb_frame.f_code), entry.tb_lasti, entry.tb_lineno
        entry = entry.tb_next
    key = tuple(positions)
    if (known := _stacks.get(key)) is not None:
        return known[0]
    stack = Stack(map(site_of, walk(tb)))
    if stack.is_shareable():
        _stacks.put(key, (stack, [each.tb_frame.f_code for each in walk(tb)]), len(stack.sites))
    return stack
