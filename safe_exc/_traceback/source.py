"""Find the source lines that ran in this process, and choose those that travel."""

import binascii
import contextlib
import functools
import linecache
import marshal
import os
import re
import tokenize
from collections.abc import Sequence
from types import CodeType
from typing import Any, NamedTuple

from .._util.attempt import or_else
from .._util.containers import Cache
from .._util.cpython import interactive_lines
from .._util.lazy import lazy_pattern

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
    """Return the lines `first` to `last`, counted from 1. Each ends with a newline."""
    return "".join(line.removesuffix("\n") + "\n" for line in lines[max(first - 1, 0) : last])


# THE LINES AROUND A FAILING ONE
#
# Choose the lines around a failing one, so that a debugger elsewhere can list its function.

# Each line's number, from 1, and its text with a newline.
Lines = tuple[tuple[int, str], ...]

WINDOW = 40
# Finding where statements start takes a tokenizer, which is too slow for more than this.
MAX_TOKENIZED = 3000
MAX_LINE = 1000
_DEF = lazy_pattern(r"\s*(?:async\s+)?def\s")
_INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\]")
_STANDARD_LIBRARY = os.path.dirname(functools.__file__) + os.sep


class _Statement(NamedTuple):
    first: int
    last: int
    indent: int


def is_installed(filename: str) -> bool:
    return filename.startswith(_STANDARD_LIBRARY) or _INSTALLED.search(filename) is not None


def numbered(lines: Sequence[str], numbers: Sequence[int]) -> Lines:
    pairs = ((n, lines[n - 1]) for n in numbers)
    return tuple((n, line if line.endswith("\n") else line + "\n") for n, line in pairs)


def lines_around(lines: Sequence[str], code: CodeType, line: int, end_line: int) -> Lines:
    """Return the function that holds these lines, or about `WINDOW` lines of it."""
    if end_line > len(lines):
        return ()
    first, last = _function(lines, code, line, end_line)
    start = max(first, min(line - WINDOW // 2, last - WINDOW + 1))
    stop = min(last, max(start + WINDOW - 1, end_line))
    numbers: Sequence[int] = range(start, stop + 1)
    if (start, stop) != (first, last) and stop - first < MAX_TOKENIZED:
        statements = _statements(lines, first, min(last, stop + WINDOW))
        is_function = first == code.co_firstlineno and not code.co_name.startswith("<")
        window = range(start, stop + 1)
        numbers = _whole_statements(statements, window, line, is_function) or window
    return numbered(lines, [n for n in numbers if len(lines[n - 1]) <= MAX_LINE])


def _indent(line: str) -> int | None:
    """Return the line's indentation, or None if it says nothing about blocks."""
    code = line.lstrip()
    return None if code[:1] in ("", "#", ")") else len(line) - len(code)


def _function(lines: Sequence[str], code: CodeType, line: int, end_line: int) -> tuple[int, int]:
    """Return the first and last lines of the function, or of the file where there is none."""
    first: int | None = code.co_firstlineno
    if code.co_name.startswith("<"):  # A module, a lambda or a comprehension.
        first = None if code.co_name == "<module>" else _enclosing_def(lines, code.co_firstlineno)
    if first is None or not 0 < first <= line:
        return 1, len(lines)
    depth = _indent(lines[first - 1]) or 0
    last = min(max(end_line, *(n or 0 for _, _, n in code.co_lines())), len(lines))
    for number in range(last + 1, min(len(lines), line + 2 * WINDOW) + 1):
        indent = _indent(lines[number - 1])
        if indent is not None and indent <= depth:
            break
        if indent is not None or lines[number - 1].lstrip().startswith(")"):
            last = number
    return first, last


def _enclosing_def(lines: Sequence[str], line: int) -> int | None:
    depth = len(lines[line - 1]) if 0 < line <= len(lines) else 0
    for number in range(line, 0, -1) if depth else ():
        indent = _indent(lines[number - 1])
        if indent is not None and indent < depth:
            if _DEF.match(lines[number - 1]):
                return number
            if (depth := indent) == 0:
                break
    return None


def _statements(lines: Sequence[str], first: int, last: int) -> list[_Statement]:
    statements, start = [], None
    between = (tokenize.NL, tokenize.COMMENT, tokenize.INDENT, tokenize.DEDENT)
    with contextlib.suppress(SyntaxError, tokenize.TokenError):  # It may stop inside a statement.
        for token in tokenize.generate_tokens(iter(lines[first - 1 : last]).__next__):
            if token.type == tokenize.NEWLINE and start is not None:
                statements.append(
                    _Statement(start[0] + first - 1, token.end[0] + first - 1, start[1])
                )
                start = None
            elif start is None and token.type not in between:
                start = token.start
    return statements


def _whole_statements(
    statements: list[_Statement], window: range, line: int, is_function: bool
) -> list[int]:
    """Return the window without half statements, and with the heads of the blocks that it is in.

    ``inspect`` finds the end of a function by tokenizing it, and stops at what makes no sense.
    """
    inside = [
        each
        for each in statements
        if (each.first in window and each.last in window)
        or (each.first <= line <= each.last and each.last - each.first < WINDOW)
    ]
    if not inside or not inside[0].first <= line <= inside[-1].last:
        return []
    heads: list[_Statement] = []
    for each in statements[: statements.index(inside[0])]:
        heads = [*(head for head in heads if head.indent < each.indent), each]
    heads = [head for head in heads if head.indent < inside[0].indent]
    above = [n for head in heads for n in range(head.first, head.last + 1)]
    if heads and is_function:  # A decorated function starts at its first decorator.
        above[:0] = range(statements[0].first, heads[0].first)
    return [*above, *range(inside[0].first, inside[-1].last + 1)]


# CODE THAT WENT BY VALUE
#
# The source of a function that this process sent by value, for a worker that cannot read it.
#
# A worker has no notebook cell, and may lack the main script. Some picklers even replace the file's
# name, so that a function pickles the same wherever it is defined. People hash those pickles, so we
# leave them as they are. Instead a worker that finds no source sends a digest of the code, and the
# caller looks that up among the code that it has sent.

MAX_FUNCTIONS = 8192
# What cloudpickle writes in place of a file's name.
NO_FILE = "<dynamic-code>"

_sent: Cache[str, CodeType] = Cache(MAX_FUNCTIONS)


def code_digest(code: CodeType) -> str:
    """Return a digest of `code` that is the same in each process, and for every file name."""
    constants = [each for each in code.co_consts if type(each) in (str, bytes, int, float)]
    names = [str.__str__(name) for name in (code.co_name, *code.co_names, *code.co_varnames)]
    parts = code.co_code, code.co_firstlineno, code.co_linetable, names, constants
    return f"{binascii.crc32(marshal.dumps(parts, 2)):08x}"  # Later versions record sharing.


def remember(code: CodeType) -> None:
    if code.co_filename != NO_FILE and _sent.get(digest := code_digest(code)) is not code:
        _sent.put(digest, code)


def sent_code(digest: str, name: str) -> CodeType | None:
    code = _sent.get(digest)
    return code if code is not None and code.co_name == name else None
