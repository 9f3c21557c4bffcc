"""Print the failures in files as tracebacks, or as one row for each kind."""

import re
import sys
import traceback
import zlib
from collections.abc import Iterator

from .._json.trust import Trust
from .._model.origin import describe_origin, first_sender, is_origin_note
from .._text.grammar import Printed
from .._text.read import rebuild
from .._util.attempt import Caught, attempt
from .._util.errors import DecodeError
from .documents import Damaged
from .files import open_text
from .logs import Log

# All but newline and tab, and the marks that reorder text or break lines.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def escape(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return escape(text).replace("\n", "\\n")


class Failures:
    """Iterating gives each failure in the files. What is wrong goes to standard error."""

    def __init__(self, command: str, names: list[str], *, progress: bool = False) -> None:
        self._command, self._names, self._progress = command, names, progress
        self._name, self._line = "", 0
        self.status = 0

    def complain(self, problem: str, place: str | None = None) -> None:
        """By default about the failure that was given last."""
        self.status = 1
        sys.stdout.flush()
        place = f"line {self._line}: " if place is None else place
        name = "standard input" if self._name == "-" else self._name
        print(one_line(f"safe_exc {self._command}: {name}: {place}{problem}"), file=sys.stderr)

    def __iter__(self) -> Iterator[BaseException | Printed]:
        count, without_any = 0, []
        for name in self._names:
            self._name = name
            try:
                with open_text(self._name, progress=self._progress) as file:
                    log, before = Log(self._until_damaged(file)), count
                    for line, found in log:
                        self._line, count = line, count + 1
                        if isinstance(found, Damaged):
                            column = f", column {found.column}" if found.column else ""
                            self.complain(found.reason, f"line {self._line}{column}: ")
                        else:
                            yield found
                    without_any += [(self._name, _why_none(log))] if count == before else []
            except BrokenPipeError:
                raise
            except (OSError, EOFError, zlib.error, DecodeError) as error:
                self.complain(getattr(error, "strerror", None) or str(error), "")
        # Among many logs, most have no failure.
        for name, reason in without_any if not count else ():
            self._name = name
            self.complain(reason, "")

    def _until_damaged(self, lines: Iterator[str]) -> Iterator[str]:
        """A gzip file that is still being written has no end, but what it has so far counts."""
        try:
            yield from lines
        except (OSError, EOFError, zlib.error) as error:
            self.complain(f"the rest cannot be read ({error})", "")

    def exceptions(self) -> Iterator[BaseException]:
        for found in self:
            try:
                yield rebuild(found, Trust(None)) if isinstance(found, Printed) else found
            except DecodeError as error:
                self.complain(str(error))


def _why_none(log: Log) -> str:
    if log.is_blank:
        return "it is empty"
    if log.undecodable is not None:
        return f"no failure was found, and line {log.undecodable}: the file is not valid UTF-8"
    return f"no failure was found from line 1 to line {log.length:,}"


def format_failure(exc: BaseException) -> str:
    lines = traceback.format_exception(exc)
    sender, notes = first_sender(exc), vars(exc).get("__notes__", ())
    if sender is not None and not any(map(is_origin_note, notes)):
        lines.insert(0, one_line(describe_origin(*sender)) + "\n")
    return escape("".join(lines))


def show(names: list[str]) -> int:
    failures, gap = Failures("show", names), ""
    for exc in failures.exceptions():
        text = attempt(format_failure, exc)
        if isinstance(text, Caught):
            failures.complain(f"Python cannot print this failure: {text.reason}")
        else:
            sys.stdout.write(gap + text)
            gap = "\n"
    return failures.status
