"""Turn a traceback into call sites, and call sites into a real traceback."""

from __future__ import annotations

import itertools
import pickle
import sys
from types import SimpleNamespace, TracebackType

from ._format import TRACEBACK, step
from ._locals import Shown
from ._source import place, read_source

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container, Iterable, Iterator, Sequence
    from types import CodeType, FrameType
    from typing import Any

    from ._format import Reduction
    from ._source import LocalFile, RemoteFile

    # ((filename, module, version), name, qualname, first line of the function, tb_lineno,
    #  line, end line, column, end column, source), then (locals, suggestion) if it has either.
    # The shorter kind says nothing about one exception, so it is cached and its frame is shared.
    Site = tuple[Any, ...]
    # A site in a pickle: its file, and the rest. Two strings cost far less than twelve values.
    Packed = tuple[bytes, bytes]
    Known = tuple[Site, Packed, int, CodeType]
    Rebuilt = tuple[FrameType, int, LocalFile | RemoteFile | None]

SHARED_LENGTH = 10
MAX_SITES = 8192
MAX_CACHED_TEXT = 2000
MAX_SOURCE_LINES = 1000
# In a rebuilt frame's globals: its site, to send onward, and the file that shows its source.
REBUILT = "__safe_exc__"


class _Cache:
    """Bounded. In two levels, because two lookups cost less than one by a tuple."""

    def __init__(self) -> None:
        self.groups: dict[Any, dict[Any, Any]] = {}
        self.size = 0

    def put(self, group: object, key: object, value: object) -> None:
        if self.size >= MAX_SITES:
            self.groups.clear()
            self.size = 0
        self.size += 1
        self.groups.setdefault(group, {})[key] = value


# By id(code), because code objects compare equal across files. Each entry keeps its code alive.
_sites = _Cache()
_frames = _Cache()  # By file and site.
_files: dict[bytes, bytes] = {}


def walk(tb: TracebackType | None) -> Iterator[TracebackType]:
    while tb is not None:
        yield tb
        tb = tb.tb_next


def sites_of(tb: TracebackType | None) -> list[Site]:
    return [_look_up(entry)[0] for entry in walk(tb)]


def pack_traceback(tb: TracebackType | None) -> list[bytes]:
    """The same as ``pack_sites(sites_of(tb))``. This loop is the sender's hot path."""
    packed: list[bytes] = []
    cached = _sites.groups
    while tb is not None:
        try:
            _, halves, lineno, _ = cached[id(tb.tb_frame.f_code)][tb.tb_lasti]
        except KeyError:
            _, halves, lineno, _ = _look_up(tb)
        packed += halves if lineno == tb.tb_lineno else _look_up(tb)[1]
        tb = tb.tb_next
    return packed


def reduce_traceback(tb: TracebackType) -> Reduction:
    return step(TRACEBACK, pack_traceback(tb))


def pack_sites(sites: Sequence[Site]) -> list[bytes]:
    return [half for site in sites for half in _pack(site)]


def _pack(site: Site) -> Packed:
    if len(_files) >= MAX_SITES:
        _files.clear()
    file = pickle.dumps(site[0], 4)
    # One object for each file, so that pickle writes it once.
    return _files.setdefault(file, file), pickle.dumps(site[1:], 4)


def _look_up(tb: TracebackType) -> Known:
    code = tb.tb_frame.f_code
    known: Known | None = _sites.groups.get(id(code), {}).get(tb.tb_lasti)
    if known is None or known[2] != tb.tb_lineno:  # A traceback made by hand can claim any line.
        site = _new_site(tb)
        known = site, _pack(site), tb.tb_lineno, code
        if _is_cacheable(site):
            _sites.put(id(code), tb.tb_lasti, known)
    return known


def _is_cacheable(site: Site) -> bool:
    if len(site) != SHARED_LENGTH:
        return False
    return sum(len(text or "") for text in (*site[0], site[1], site[2], site[9])) <= MAX_CACHED_TEXT


def _new_site(tb: TracebackType) -> Site:
    frame = tb.tb_frame
    code = frame.f_code
    rebuilt = frame.f_globals.get(REBUILT)
    if rebuilt is not None and code.co_code == _TEMPLATE.co_code:
        return rebuilt[0]  # type: ignore[no-any-return]
    line = end_line = column = end_column = None
    if sys.version_info >= (3, 11) and tb.tb_lasti >= 0:
        positions = itertools.islice(code.co_positions(), tb.tb_lasti // 2, None)
        line, end_line, column, end_column = next(positions, (None,) * 4)
    if line is None:
        line = tb.tb_lineno
    text, version = None, ""
    if line is not None:
        end_line = min(max(end_line or line, line), line + MAX_SOURCE_LINES)
        text, version = read_source(frame, line, end_line)
    module = frame.f_globals.get("__name__")
    file = str.__str__(code.co_filename), module if type(module) is str else None, version
    qualname = getattr(code, "co_qualname", code.co_name)
    if qualname == code.co_name:
        qualname = None
    name, first_line = str.__str__(code.co_name), code.co_firstlineno
    return file, name, qualname, first_line, tb.tb_lineno, line, end_line, column, end_column, text


def annotated(
    site: Site, local_values: tuple[tuple[str, str], ...] | None, suggestion: str | None
) -> Site:
    if not local_values and not suggestion:
        return site[:SHARED_LENGTH]
    return (*site[:SHARED_LENGTH], local_values, suggestion)


def annotations_of(site: Site) -> Site:
    return site[SHARED_LENGTH:] or (None, None)


def unpack_traceback(packed: list[bytes], load: object = None) -> TracebackType | None:
    """`load` is any object that one pickle's tracebacks share, such as their origin."""
    halves = reversed(packed)
    return _chain(zip(halves, halves), _frame_from_packed, load)  # noqa: B905  # strict= is slow.


def _frame_from_packed(rest: bytes, file: bytes) -> tuple[Site, Rebuilt]:
    site = pickle.loads(file), *pickle.loads(rest)
    return site, _new_frame(site, may_read=True)


def rebuild_traceback(sites: Sequence[Site], unread: Container[str]) -> TracebackType | None:
    """Files named in `unread` are not opened, and count as another version."""
    return _chain(
        ((site, site[0]) for site in reversed(sites)),
        lambda site, file: (site, _new_frame(site, may_read=file[0] not in unread)),
    )


def _chain(
    keys: Iterable[tuple[Any, Any]],
    make: Callable[[Any, Any], tuple[Site, Rebuilt]],
    load: object = None,
) -> TracebackType | None:
    """Each key is a site and its file, innermost first. This loop is the receiver's hot path."""
    tb = checked = None
    cached = _frames.groups
    for key, file_key in keys:
        try:
            frame, lineno, file = cached[file_key][key]
            if file is not checked:
                checked = file
                if file is not None and not file.refresh(load):
                    raise KeyError(key)
        except KeyError:
            site, rebuilt = make(key, file_key)
            frame, lineno, checked = rebuilt
            if _is_cacheable(site):
                _frames.put(file_key, key, rebuilt)
        tb = TracebackType(tb, frame, 0, lineno)
    return tb


def _template() -> Iterator[None]:
    yield


# A generator's frame needs no call, so it has no ``f_back`` to keep the caller's frames alive.
# Without CO_OPTIMIZED and CO_NEWLOCALS, its ``f_locals`` is the dict that we give it.
_TEMPLATE = _template.__code__.replace(co_flags=_template.__code__.co_flags & ~0b11)


def _new_frame(site: Site, *, may_read: bool) -> Rebuilt:
    (filename, module, version), name, qualname, first_line, lineno, *span, text = site[
        :SHARED_LENGTH
    ]
    file = place(filename, version, span[0] or 0, text, may_read=may_read)
    changes = {"co_filename": filename if file is None else file.name, "co_name": name}
    changes["co_firstlineno"], changes["co_linetable"] = _line_table(first_line, *span)
    if sys.version_info >= (3, 11):
        changes["co_qualname"] = qualname or name
    frame_globals = {"__name__": module, "__file__": changes["co_filename"], REBUILT: (site, file)}
    if module is None:
        del frame_globals["__name__"]
    local_values, suggestion = annotations_of(site)
    frame_locals: dict[str, object] = {key: Shown(value) for key, value in local_values or ()}
    # Python suggests names that it finds in the frame.
    if suggestion and suggestion.startswith("self."):
        frame_locals["self"] = SimpleNamespace(**{suggestion.removeprefix("self."): ...})
    elif suggestion:
        frame_globals.setdefault(suggestion, ...)
    generator = eval(_TEMPLATE.replace(**changes), frame_globals, frame_locals)
    return generator.gi_frame, -1 if lineno is None else lineno, file


def _line_table(
    first_line: int,
    line: int | None,
    end_line: int | None,
    column: int | None,
    end_column: int | None,
) -> tuple[int, bytes]:
    """The first line, and a table that gives every instruction of the template this position."""
    size = len(_TEMPLATE.co_code)
    if sys.version_info < (3, 11):
        if line is None or not 0 <= line - first_line < 100_000:
            return max(line or 0, 0), bytes([size, 0])
        jumps, rest = divmod(line - first_line, 127)
        return first_line, bytes([0, 127] * jumps + [size, rest])
    table = bytearray()
    delta = (line or 0) - first_line
    for start in range(0, size // 2, 8):
        units = min(8, size // 2 - start)
        # Entry kinds in CPython's location table: 14 is the long form, 15 is no location.
        table.append(0x80 | (15 if line is None else 14) << 3 | units - 1)
        if line is None:
            continue
        signed = -delta << 1 | 1 if delta < 0 else delta << 1
        columns = (0 if n is None else n + 1 for n in (column, end_column))
        for number in (signed, (end_line or line) - line, *columns):
            while number >= 64:
                table.append(64 | number & 63)
                number >>= 6
            table.append(number)
        delta = 0
    return first_line, bytes(table)
