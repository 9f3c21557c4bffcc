"""Parse the lines of one traceback, with its chain and its groups."""

import dataclasses
import re

from . import patterns
from .patterns import CAUSE, FIRST_MEMBER, GROUP_HEADER, HEADER, SEPARATORS

CUT_SHORT = "the traceback was cut short"
NO_START = "the start of the traceback is missing"

_MARGIN = re.compile(r"((?:  )+)(?:[|+](?: |$)(.*)|(\+-.*))", re.DOTALL)
_MEMBER = re.compile(r"\+-{16} (\d+|\.\.\.) -{16}")
_REPEATED = re.compile(r"  \[Previous line repeated (\d{1,18}) more times?\]")
_MORE = re.compile(r"and (\d{1,9}) more exceptions?")
_COUNT = re.compile(r" \((\d{1,9}) sub-exceptions?\)\Z")
_TOO_DEEP = "... (max_group_depth is "


@dataclasses.dataclass(slots=True)
class Frame:
    file: str
    line: int | None
    # None where this is not a frame, but the place of a SyntaxError.
    function: str | None
    # The lines beneath it, source and carets, without the first four spaces.
    shown: list[str] = dataclasses.field(default_factory=list)
    times: int = 1


@dataclasses.dataclass(slots=True, eq=False)
class Printed:
    """What the text says about one exception."""

    frames: list[Frame] = dataclasses.field(default_factory=list)
    place: Frame | None = None
    # None until its own line has come.
    name: str | None = None
    # The lines of its message and of its notes. The first is None where it printed no colon.
    text: list[str | None] = dataclasses.field(default_factory=list)
    before: "Printed | None" = None
    before_is_cause: bool = False
    members: "list[Printed]" = dataclasses.field(default_factory=list)
    # How many members Python left out.
    unprinted: int = 0
    origin: tuple[str, int] | None = None
    # What is missing from the text.
    gaps: list[str] = dataclasses.field(default_factory=list)
    has_header: bool = False

    def is_empty(self) -> bool:
        return self.name is None and not self.frames and self.place is None

    def count_line(self) -> tuple[int, re.Match[str]] | None:
        """Which line of `text` ends a group's message."""
        found = ((n, _COUNT.search((line or "")[-40:])) for n, line in enumerate(self.text))
        return next(((n, match) for n, match in found if match), None)


class _Chain:
    """Builds one chain, from its first cause to the exception that was raised."""

    def __init__(self) -> None:
        self.current = Printed()
        # The caller's frames, which Python printed above a worker's text.
        self._callers: list[Frame] = []
        self._in_pool_text = False

    def feed(self, line: str) -> None:
        current = self.current
        if line in SEPARATORS:
            self._end_message()
            before = current.before if current.is_empty() else current
            self.current = Printed(before=before, before_is_cause=line == CAUSE)
        elif current.name is not None:
            current.text.append(line)
        elif line[:1] == " ":
            self._feed_frames(line)
        elif line in (HEADER, GROUP_HEADER):
            current.has_header = True
            self._join_callers(current.before)  # The worker's text ended there.
        elif worker := patterns.WORKER_HEADER.fullmatch(line):
            current.has_header, current.origin = True, (worker[2], int(worker[1]))
        elif pool := patterns.POOL_TEXT.fullmatch(line):
            self._in_pool_text, current.has_header = True, bool(pool[1])
        elif line.startswith(_TOO_DEEP):
            current.name, current.text, current.unprinted = "ExceptionGroup", [""], 1
        elif own := patterns.EXCEPTION.fullmatch(line):
            self._feed_own_line(own[1], own[2] if own[2] is not None or line[-1] != ":" else "")

    def _feed_own_line(self, name: str, message: str | None) -> None:
        current = self.current
        if patterns.WORKER_HEADER.fullmatch(message or ""):  # A wrapper, whose text follows.
            self._callers += current.frames
            current.frames = []
            self.feed(message or "")
            return
        current.name, current.text = name, [message]
        if current.frames and current.frames[-1].function is None:
            current.place = current.frames.pop()

    def _feed_frames(self, line: str) -> None:
        frames = self.current.frames
        if frame := patterns.FRAME.fullmatch(line):
            frames.append(Frame(frame[1], int(frame[2]) if frame[2].isdigit() else None, frame[3]))
        elif frames and (repeated := _REPEATED.fullmatch(line)):
            frames[-1].times += int(repeated[1])
        elif frames and line.startswith("    "):
            frames[-1].shown.append(line[4:])

    def _join_callers(self, raised: Printed | None) -> None:
        if raised is not None:
            raised.frames[:0], self._callers = self._callers, []

    def _end_message(self) -> None:
        current, text = self.current, self.current.text
        if len(text) > 1 and text[-1] == "":
            text.pop()  # The blank line before a separator.
        while self._in_pool_text and len(text) > 1 and text[-1] in ("", *patterns.QUOTES):
            text.pop()
        worker = current.before
        if self._in_pool_text and worker and (worker.name, worker.text) == (current.name, text):
            # A pool prints one exception twice: with the worker's frames, and with the caller's.
            current.frames += worker.frames
            current.before, current.before_is_cause = worker.before, worker.before_is_cause
            self._in_pool_text = False
        if current.name is None and current.frames:
            current.gaps.append(CUT_SHORT)
        elif current.frames and not current.has_header:
            current.gaps.append(NO_START)

    def finish(self) -> Printed | None:
        if self.current.name is not None:
            self.current.text.append("")
        self._end_message()
        raised = self.current.before if self.current.is_empty() else self.current
        self._join_callers(raised)
        if raised is not None and raised is not self.current:
            raised.gaps.append(CUT_SHORT)
        return raised


def parse(lines: list[str]) -> Printed | None:
    """The exception that was raised, or None if the lines say nothing about one."""
    # One for the top level, and one for each group's member that we are inside.
    chains, in_group = [_Chain()], False

    def leave(depth: int) -> None:
        while len(chains) > depth + 1:
            member, group = chains.pop().finish(), chains[-1].current
            if member is not None:
                group.members.append(member)

    for line in lines:
        starts_group = chains[0].current.is_empty() and line.startswith(("  + ", "  | "))
        margin = _MARGIN.fullmatch(line) if in_group or starts_group else None
        in_group = margin is not None or (chains[0].current.is_empty() and GROUP_HEADER in line)
        depth = 0 if margin is None else min(len(margin[1]) // 2 - 1, len(chains) - 1)
        leave(depth)
        if margin is None or margin[3] is None:
            text = line if margin is None else margin[2]
            more = _MORE.fullmatch(text) if depth and chains[-1].current.is_empty() else None
            if more:
                chains[-2].current.unprinted = int(more[1])
            else:
                chains[-1].feed(text)
        elif margin[3] == FIRST_MEMBER or (depth and _MEMBER.fullmatch(margin[3])):
            leave(depth if margin[3] == FIRST_MEMBER else depth - 1)
            chains.append(_Chain())
    leave(0)
    raised = chains[0].finish()
    if raised is None or raised.has_header or raised.before is not None or raised.members:
        return raised
    # Frames with no header can also be a stack that was logged, which is no failure.
    is_named = raised.place is not None or patterns.names_an_exception(raised.name or "")
    return raised if is_named or not raised.frames else None
