"""What the text says about a failure, before any exception is made of it."""

import dataclasses
import enum
import re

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

    def is_empty(self) -> bool:
        return self.name is None and not self.frames and self.place is None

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
