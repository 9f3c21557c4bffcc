"""Read the source lines that ran in this process."""

import binascii
import linecache
from collections.abc import Sequence
from types import CodeType
from typing import Any, NamedTuple

from .._util.attempt import or_else
from .._util.cpython import interactive_lines

MAX_FILES = 128


class SourceFile(NamedTuple):
    lines: Sequence[str]
    # Tells two versions of a file apart.
    version: str = ""
    # Whether ``linecache`` holds the lines only because we asked for them.
    borrowed: bool = False


known_files: dict[str, SourceFile] = {}


def digest(text: str) -> str:
    return f"{binascii.crc32(text.encode('utf-8', 'surrogatepass')):08x}"


def read_file(filename: str, module_globals: dict[str, Any] | None = None) -> SourceFile:
    linecache.checkcache(filename)
    known, borrowed = known_files.get(filename), filename not in linecache.cache
    lines = or_else([], linecache.getlines, filename, module_globals)
    if not isinstance(lines, (list, tuple)) or not lines:  # Missing, or lines that we received.
        return SourceFile(())
    if known is None or known.lines is not lines:
        if len(known_files) >= MAX_FILES:
            for name, file in known_files.copy().items():
                if file.borrowed:
                    linecache.cache.pop(name, None)
            known_files.clear()
        known = known_files[filename] = SourceFile(lines, digest("".join(lines)), borrowed)
    return known


def file_of(code: CodeType, module_globals: dict[str, Any] | None = None) -> SourceFile:
    file = read_file(code.co_filename, module_globals)
    if not file.lines and (lines := interactive_lines(code)):
        return SourceFile(lines, digest("".join(lines)))
    return file


def excerpt(lines: Sequence[str], first: int, last: int) -> str:
    """Lines `first` to `last`, counted from 1. Each ends with a newline."""
    return "".join(line.removesuffix("\n") + "\n" for line in lines[max(first - 1, 0) : last])
