"""What the text says about a failure, before any exception is made of it."""

import ast
import builtins
import dataclasses
import enum
import re
from collections.abc import Iterator

from .._util.attempt import or_else
from .._util.lazy import lazy_pattern

_COUNT = re.compile(r" \((\d{1,9}) sub-exceptions?\)\Z")


@dataclasses.dataclass(slots=True)
class Frame:
    file: str
    line: int | None
    # None where this is not a frame, but the place of a SyntaxError.
    function: str | None
    # The lines beneath it, source and carets, without the first four spaces.
    shown: list[str] = dataclasses.field(default_factory=list)
    times: int = 1


class Copy(enum.Enum):
    """An engine logs one failure in several places. Which of them is this?"""

    # The caller's traceback, or one that has nothing to do with an engine.
    FINAL = enum.auto()
    # The worker's own report. The caller may print the failure again.
    WORKERS = enum.auto()
    # A copy of the worker's report, which may be in the same log.
    PASSED_ON = enum.auto()


@dataclasses.dataclass(slots=True, eq=False)
class Printed:
    """One exception."""

    frames: list[Frame] = dataclasses.field(default_factory=list)
    place: Frame | None = None
    # None until its own line has come.
    name: str | None = None
    # The lines of its message and of its notes. The first is None where it printed no colon.
    text: list[str | None] = dataclasses.field(default_factory=list)
    # How many of those a worker printed too. The message is no longer than that.
    workers_lines: int | None = None
    # The lines after them that may be more of the message, or other output.
    unsettled: list[str] = dataclasses.field(default_factory=list)
    # Whether any line was kept out of the message that may be other output.
    is_in_doubt: bool = False
    before: "Printed | None" = None
    before_is_cause: bool = False
    members: "list[Printed]" = dataclasses.field(default_factory=list)
    # How many members Python left out.
    unprinted: int = 0
    origin: tuple[str, int] | None = None
    # What is missing from the text.
    gaps: list[str] = dataclasses.field(default_factory=list)
    has_header: bool = False
    copy: Copy = Copy.FINAL
    # The same failure as JSON, if a line of data came with it.
    document: object = None

    def is_empty(self) -> bool:
        return self.name is None and not self.frames and self.place is None

    def chain(self) -> "Iterator[Printed]":
        """This exception, its cause or context, that one's, and so on."""
        link: Printed | None = self
        while link is not None:
            yield link
            link = link.before

    def lines(self) -> list[str]:
        """`text`, for those to whom a missing colon is an empty message."""
        return [line or "" for line in self.text]

    def short_name(self) -> str:
        """Some tools print a class's module, and some do not."""
        return (self.name or "").rpartition(".")[2]

    def own_line(self) -> str:
        """Its start, which is enough to recognise it."""
        return f"{self.name:.300}: {self.text[0] or '':.100}" if self.name and self.text else ""

    def count_line(self) -> tuple[int, re.Match[str]] | None:
        """Which line of `text` ends a group's message."""
        found = ((n, _COUNT.search((line or "")[-40:])) for n, line in enumerate(self.text))
        return next(((n, match) for n, match in found if match), None)


# LITERALS
#
# Read back the ``repr()`` of a value or an exception, without running anything.

_ESCAPE = r"\\[\\'nrtxuU]"  # Any other would make Python warn.
_QUOTED = "|".join(rf"[bu]?{mark}(?:[^{mark}\\]|{_ESCAPE}){{0,999}}{mark}" for mark in "'\"")
_LITERAL = rf"(?:{_QUOTED}|-?\d{{1,15}})"
KEY = re.compile(_LITERAL)
OS_ERROR = re.compile(
    rf"\[(Errno|WinError) (-?\d{{1,10}})\] ([^:]*)(?:: ({_LITERAL})(?: -> ({_LITERAL}))?)?"
)

_STRING = lazy_pattern(rf"""'[^'\\]*(?:{_ESCAPE}[^'\\]*)*'|"[^"\\]*(?:{_ESCAPE}[^"\\]*)*\"""")
_ANY_ESCAPE = lazy_pattern(r"""\\(?:[\\'"/nrt]|(?:x|u[\da-fA-F]{2}|U000[\da-f]{3})[\da-fA-F]{2})""")
_BY_LETTER = {"n": "\n", "r": "\r", "t": "\t"}
_CALL = lazy_pattern(r"([^\W\d][\w.]*)\((.*)\)")
_ERRNO = lazy_pattern(r"(\d{1,9}), (.*?)(?:, None, (-?\d{1,10}), None)?")
_OS_ERRORS = {
    name for name, cls in vars(builtins).items() if type(cls) is type and issubclass(cls, OSError)
}


def value_of(literal: str) -> object:
    value = or_else(literal, ast.literal_eval, literal)
    return literal if isinstance(value, bytes) else value


def unescaped(text: str) -> str:
    """Read the inside of a literal, Python's or JSON's, though it may be cut or damaged."""

    def character(escape: re.Match[str]) -> str:
        letter, digits = escape[0][1], escape[0][2:]
        return chr(int(digits, 16)) if digits else _BY_LETTER.get(letter, letter)

    return _ANY_ESCAPE.sub(character, text)


def string_in(text: str) -> str | None:
    """The string of which `text` is the ``repr()``, if it is one."""
    return str(value_of(text)) if _STRING.fullmatch(text) else None


def exception_in(text: str) -> tuple[str, str] | None:
    """The class and the message of the exception of which `text` is the ``repr()``."""
    if (call := _CALL.fullmatch(text)) is None:
        return None
    name, arguments = call[1], call[2].removesuffix(",")
    if not arguments or (name == "KeyError" and KEY.fullmatch(arguments)):
        return name, arguments
    if (message := string_in(arguments)) is not None:
        return name, message
    errno = _ERRNO.fullmatch(arguments) if name in _OS_ERRORS else None
    if errno and (reason := string_in(errno[2])) is not None:
        number = f"WinError {errno[3]}" if errno[3] else f"Errno {errno[1]}"
        return name, f"[{number}] {reason}"
    return name, f"({arguments})" if ", " in arguments else arguments
