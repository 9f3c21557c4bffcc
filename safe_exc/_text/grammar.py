"""Parse the lines of one traceback, with its chain and its groups."""

import re

from .._json.line import MARK
from . import engines, patterns
from .patterns import CAUSE, FIRST_MEMBER, GROUP_HEADER, HEADER, SEPARATORS
from .printed import Frame, Printed

CUT_SHORT = "the traceback was cut short"
NO_START = "the start of the traceback is missing"

_MARGIN = re.compile(r"((?:  )+)(?:[|+](?: |$)(.*)|(\+-.*))", re.DOTALL)
_MEMBER = re.compile(r"\+-{14,16} (\d+|\.\.\.) -{14,16}")
_REPEATED = re.compile(r"  \[Previous line repeated (\d{1,18}) more times?\]")
_MORE = re.compile(r"and (\d{1,9}) more exceptions?")
# loguru draws the values of a line's names beneath it.
_VALUE = re.compile(r"[ │]*└ |[ |]*-> ")
_TOO_DEEP = "... (max_group_depth is "


class _Chain:
    """Builds one chain, from its first cause to the exception that was raised."""

    def __init__(self) -> None:
        self.current = Printed()
        # The caller's frames, which Python printed above a worker's text.
        self._callers: list[Frame] = []
        self._in_pool_text = self._in_quote = self._in_values = False
        # Whether a blank line came before the exception's own, as loguru spaces them out.
        self._is_spaced = False

    def feed(self, line: str) -> None:
        current = self.current
        if current.name is None and line[:1] in ("", " "):
            self._is_spaced = not line and bool(current.frames)
        if line in SEPARATORS:
            self._end_message()
            before = current.before if current.is_empty() else current
            self.current = Printed(before=before, before_is_cause=line == CAUSE)
            if current.is_empty() and current.has_header:
                self.current.gaps.append(CUT_SHORT)
        elif current.name is not None:
            if engines.starts_quote(current.own_line(), line, len(current.text), current.text[-1]):
                self._begin_quote()
            elif not line.startswith(MARK):
                current.text.append(line)
        elif line[:1] == " ":
            self._feed_frames(line)
        elif line in (HEADER, GROUP_HEADER):
            current.has_header = True
            if not self._in_quote:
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
        if engines.starts_quote(current.own_line(), message or "", 0):
            self._begin_quote()
        elif current.frames and current.frames[-1].function is None:
            current.place = current.frames.pop()

    def _begin_quote(self) -> None:
        """The exception so far was an engine's wrapper. The task's own takes its place."""
        current = self.current
        self._callers += current.frames
        current.name, current.text, current.frames = None, [], []
        current.has_header = self._in_quote = True

    def _feed_frames(self, line: str) -> None:
        frames = self.current.frames
        if frame := patterns.frame_in(line):
            frames.append(frame)
            self._in_values = False
        elif frames and (repeated := _REPEATED.fullmatch(line)):
            frames[-1].times += int(repeated[1])
        elif frames and line.startswith("    "):
            self._in_values |= bool(frames[-1].shown and _VALUE.match(line))
            if not self._in_values:
                frames[-1].shown.append(line[4:])

    def _join_callers(self, raised: Printed | None) -> None:
        if raised is not None:
            # Celery's wrapper for a lost worker has the very frames of the error that it holds.
            raised.frames[:0] = self._callers if self._callers != raised.frames else []
            self._callers, self._in_quote = [], False

    def _end_message(self) -> None:
        current, text = self.current, self.current.text
        if len(text) > 1 and text[-1] == "":
            text.pop()  # The blank line before a separator.
        while self._is_spaced and len(text) > 1 and text[-1] == "":
            text.pop()
        # A worker's text ends with a newline, so one more blank line shows where it does.
        length = len(text)
        is_quoted = self._in_pool_text or self._in_quote
        while is_quoted and len(text) > 1 and text[-1] in ("", *patterns.QUOTES):
            text.pop()
        if self._in_quote and len(text) < length:
            self._join_callers(current)
        engines.unwrap(current)
        worker = current.before
        # Where the top of a pool's text is missing, its closing quotes still show what it is.
        is_closed = worker is not None and current.before_is_cause and _ends_with_quotes(worker)
        is_pools = self._in_pool_text or is_closed
        if worker and is_pools and _starts_alike(worker, current, is_closed):
            # A pool prints one exception twice: with the worker's frames, and with the caller's.
            del worker.text[len(worker.text) - is_closed :]
            current.workers_lines, self._in_pool_text = len(worker.text), False
            worker.text += text[len(worker.text) :]
            current.text = worker.text
            engines.join_frames(current, worker)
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


def _ends_with_quotes(printed: Printed) -> bool:
    return len(printed.text) > 1 and printed.text[-1] in patterns.QUOTES


def _starts_alike(one: Printed, other: Printed, but_its_last: bool) -> bool:
    """Only the last to be printed can have run on into other output, or been cut short."""
    lines = zip(one.text, other.text[: len(one.text) - but_its_last], strict=False)
    return one.short_name() == other.short_name() and all(a == b for a, b in lines)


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
