"""The tools that print an exception above its frames: Sentry, Dagster, Azure Functions, Airflow.

KeyError: 'nut'
Stack Trace:
  File "/srv/shop.py", line 4, in take
    return counts[item]

They differ in the title between the two, in how a frame is spelt, and in the order of a chain.
"""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from ..._util.lazy import lazy_pattern
from ..ending import is_other_output
from ..grammar import parse
from ..patterns import CAUSE, HEADER, SEPARATORS, UNNAMED, frame_in, looks_like_a_class
from ..prefixes import MAX_PREFIX
from ..printed import Copy, Printed
from . import squashed, unindented
from .printer import LOOK_BACK, Printer, frame, under

# Airflow has no comma before "in", and its saved logs have no quotes.
_AIRFLOWS_FRAME = lazy_pattern(r'File (?:"(.*)"|([^"]+)), line (\d{1,9}) in(?: (\S+))?')
_AIRFLOWS_RECORD = lazy_pattern(r"Task failed with exception(?:.{0,300}? )??(?=[A-Z]\w*(?:: |:$))")
_NOTICE = r"\((\d+) additional frame\(s\) were not displayed\)"
_HIDDEN = lazy_pattern(_NOTICE)
_TITLE = lazy_pattern(rf"Stack Trace:|Stack:|\.\.\.|{_NOTICE}")
_AZURES_LABEL = lazy_pattern(r"(?:^|Failure ?|Type: ?)Exception: (?=[\w.]+(?::|$))", re.MULTILINE)
# Dagster's words before the next exception, and whether that is a cause.
_LINKS = {
    "The above exception was caused by the following exception:": True,
    "The above exception occurred during handling of the following exception:": False,
}
# With fewer lines than this above a frame, the first of them is the text's first.
_FEW = 10
_DAGSTERS_WRAPPER = "DagsterExecutionStepExecutionError"


def _frame_lines(line: str) -> list[str]:
    """Return what Python would print for a frame's line, or nothing if it is none."""
    if not (text := line.lstrip(", ")).startswith("File "):  # Older Dagster has commas between.
        return []
    if found := _AIRFLOWS_FRAME.fullmatch(text):
        return frame(found[1] or found[2] or "", found[3], found[4] or UNNAMED)
    if not line.startswith(" ") and squashed.has_source(text):
        return [*squashed.apart(text)]
    return [f"  {text}"] if frame_in(f"  {text}") else []


def _is_airflows(line: str) -> bool:
    return _AIRFLOWS_FRAME.fullmatch(line.lstrip()) is not None


# THE LINES ABOVE THE FIRST FRAME


def _head(above: list[str], first: str) -> list[str]:
    """Return the lines from the exception's own to its first frame, or nothing if there is none.

    It is the first that can be one, in the nearest paragraph that has any.
    """
    near = [line for line in above[-4:] if line][-1:]
    is_certain = _is_airflows(first) or any(map(_TITLE.fullmatch, near))
    start, has_text = None, False
    for n in reversed(range(len(above))):
        line = above[n]
        if not line:
            if start is not None or (has_text and not is_certain):
                break
        elif record := _AIRFLOWS_RECORD.search(line):  # Its saved log has both on one line.
            return [line[record.end() :], *above[n + 1 :]]
        elif is_other_output(line):
            if start is None and (is_certain or line[0] in "`{") and n + 1 < len(above):
                start = n + 1 if unindented.is_own_line(above[n + 1]) else None
            break
        elif "(most recent call " in line or _frame_lines(line):
            # These lines end another traceback, unless they are in the message of Airflow's.
            if not _is_airflows(first) or _is_airflows(line) or "call first" in line:
                return []
            start = None
        elif looks_like_a_class(line) and not line.partition(":")[0].endswith("Warning"):
            start = n
        has_text |= bool(line)
    if start is None and is_certain and 0 < len(above) < _FEW and unindented.is_own_line(above[0]):
        start = 0
    return [] if start is None else above[start:]


def _start(above: Sequence[str], line: str) -> int:
    at = line.find("File ", 0, MAX_PREFIX)
    if at < 0 or _is_pythons(above, line, at) or not _frame_lines(line[at:]):
        return -1
    starts = (at - indent for indent in (2, 0, 4) if line[:at].endswith(" " * indent))
    return next((n for n in starts if _head(under(line[:n], above), line[n:])), -1)


def _is_pythons(above: Sequence[str], line: str, at: int) -> bool:
    """Say quickly whether a header is above this frame, with nothing but frames between them."""
    if ", in " not in line:
        return False
    indent = line[max(at - 2, 0) : at]
    for each in reversed(above):
        if indent != "  " or not each.startswith(indent, at - 2):
            return each.endswith(HEADER)
    return False


def _with_label_first(text: str) -> str:
    """Give the label its own line, where it follows a log's prefix."""
    return text.replace("] Exception: ", "]\nException: ")


def _start_of_azures(above: Sequence[str], line: str) -> int:
    """Its title stands before the first frame, on the same line."""
    before, _, after = line.partition("Stack:")
    if after and not after.lstrip().startswith('File "'):
        return -1
    if label := _AZURES_LABEL.search(_with_label_first(before)):
        return 0 if label.start() >= MAX_PREFIX or "Result: " in before else label.start()
    return len(before) if _AZURES_LABEL.search("\n".join(under(before, above))) else -1


# THE FRAMES, AND THE REST OF THE CHAIN


def _holds(lines: list[str], line: str) -> bool:
    """Another exception is taken too, in case frames follow it."""
    if "(most recent call " in line:
        return False
    if not line:
        return any(lines[-2:])
    if _frame_lines(line):
        return True
    if is_other_output(line):
        return False
    since = list(itertools.islice(_since_a_frame(lines), LOOK_BACK))
    if any(map(_starts_another, since)):
        return len(since) < LOOK_BACK and line not in SEPARATORS
    is_source = not since and not _is_airflows(lines[-1])
    return line[0] == " " or is_source or _starts_another(line) or bool(_TITLE.fullmatch(line))


def _since_a_frame(lines: list[str]) -> Iterator[str]:
    return itertools.takewhile(lambda line: not _frame_lines(line), reversed(lines))


def _starts_another(line: str) -> bool:
    is_link = line in _LINKS or line in SEPARATORS
    return is_link or (":" in line and unindented.is_own_line(line.removeprefix(",")))


@dataclasses.dataclass(slots=True)
class _Part:
    """The lines of one exception."""

    head: list[str]
    frames: list[str] = dataclasses.field(default_factory=list)
    # The line before its head.
    after: str = ""

    def printed(self) -> Printed | None:
        """With the notice of hidden frames beneath them, the newest frame is first."""
        head = self.head.copy()
        while len(head) > 1 and (not head[-1] or _TITLE.fullmatch(head[-1])):
            head.pop()
        name, _, message = head[0].removeprefix(",").partition(":")
        if (printed := parse([HEADER, *_as_printed(self.frames), name])) is None:
            return None
        printed.text = [message.removeprefix(" ") or (None if len(head) == 1 else ""), *head[1:]]
        if any(map(_HIDDEN.fullmatch, self.frames)):
            printed.frames.reverse()
        hidden = filter(None, map(_HIDDEN.fullmatch, self.head + self.frames))
        printed.gaps += (f"{each[1]} frames were left out of the text" for each in hidden)
        return printed


def _as_printed(lines: list[str]) -> Iterator[str]:
    indent = 0
    for line in lines:
        if found := _frame_lines(line):
            yield from found
            indent = line.index("File ") - 2 * line.startswith(",")
        elif line.strip() and not _TITLE.fullmatch(line):
            is_as_pythons = indent == 2 and line.startswith("  ")
            yield from [line] if is_as_pythons else unindented.indent([line])


def _parts(head: list[str], lines: list[str]) -> list[_Part]:
    parts = [_Part(head)]
    for previous, line in itertools.pairwise([head[-1], *lines]):
        last = parts[-1]
        if not last.head:
            last.head += [line] if line else []
        elif line in _LINKS or line in SEPARATORS:
            parts.append(_Part([], after=line))
        elif last.frames and _starts_another(line):
            parts.append(_Part([line], after=previous))
        else:
            (last.frames if last.frames or _frame_lines(line) else last.head).append(line)
    return parts


def _failures(parts: list[_Part]) -> Iterator[Printed]:
    is_airflows = any(map(_is_airflows, parts[0].frames[:1]))
    raised = earliest = None
    for part in parts:
        is_linked = part.after in _LINKS
        if not part.head or not (part.frames or is_linked) or (found := part.printed()) is None:
            continue
        if earliest and (is_linked or is_airflows):
            earliest.before, earliest.before_is_cause = found, _LINKS.get(part.after, False)
            raised = found if earliest.short_name() == _DAGSTERS_WRAPPER else raised
        elif raised and part.after in ("", *SEPARATORS):  # Sentry's order is Python's.
            found.before, found.before_is_cause, raised = raised, part.after == CAUSE, found
        else:
            yield from [raised] if raised else ()
            raised = found
        earliest = found
    yield from [raised] if raised else ()


def _translate(above: list[str], lines: list[str]) -> Iterable[str] | Iterable[Printed]:
    parts = _parts(_head(above, lines[0]), lines)
    last = parts[-1]
    is_linked = last.after in _LINKS or last.after in SEPARATORS
    if last.after and not (last.frames or is_linked or _is_airflows(lines[0])):
        # An exception's line ends the frames, so this is Python's own order after all.
        end = len(lines) - len(last.head)
        return [*_as_printed(lines[:end]), *lines[end:]] if len(parts) == 2 else []
    found = list(_failures(parts))
    # Dagster logs a step's failure, then perhaps its run's, and then Python may print it.
    record = next(filter(is_other_output, reversed(above)), "")
    for each in found if " - dagster - " in record else ():
        each.copy = Copy.PASSED_ON if " - RUN_FAILURE - " in record else Copy.WORKERS
    return found


def _azures(above: list[str], lines: list[str]) -> Iterator[Printed]:
    before, _, after = lines[0].partition("Stack:")
    text = "\n".join([*above, before]).rstrip()
    if labels := list(_AZURES_LABEL.finditer(_with_label_first(text))):
        head = text[labels[-1].end() :].split("\n")
        first = after[1:] if _frame_lines(after[1:]) == [after[1:]] else after.strip()
        frames = itertools.takewhile(lambda line: line != ".", [first, *lines[1:]])
        yield from _failures([_Part(head, [*frames])])


def _holds_azures(lines: list[str], line: str) -> bool:
    is_source = bool(_frame_lines(lines[-1]) or len(lines) == 1) and not is_other_output(line)
    is_frames = line[:1] == " " or _frame_lines(line) or is_source
    return bool(is_frames) and "(most recent call " not in line and not _starts_another(line)


AZURE = Printer(("Stack:",), _start_of_azures, _holds_azures, _azures)
REPORT = Printer(("File ",), _start, _holds, _translate)
