"""Print the failures in files as tracebacks."""

import re
import sys
import traceback

from .._log.logged import Logged
from .._model.origin import describe_origin, first_sender, is_origin_note
from .._text.printed import Printed
from .._traceback.sites import WORKER, walk
from .._util.attempt import Caught, attempt
from .failures import Failures, escape, one_line

# This keeps a frame from showing lines of a local file. Once printed, it only hides the log's name.
_SUFFIX = re.compile(r' \[remote \w+\](?=", line )')


def format_failure(exc: BaseException) -> str:
    lines = traceback.format_exception(exc)
    sender, notes = first_sender(exc), vars(exc).get("__notes__", ())
    is_named = any(entry.tb_frame.f_code.co_name == WORKER for entry in walk(exc.__traceback__))
    if sender is not None and not is_named and not any(map(is_origin_note, notes)):
        lines.insert(0, one_line(describe_origin(*sender)) + "\n")
    return escape("".join(lines))


def show(names: list[str]) -> int:
    failures, gap, counted = Failures("show", names), "", 0
    for found in failures:
        if (exc := failures.exception_in(found)) is None:
            counted += found.times if isinstance(found, Logged) else 0
        elif isinstance(text := attempt(format_failure, exc), Caught):
            failures.complain(f"Python cannot print this failure: {text.reason}")
        else:
            when = f"At {one_line(found.last)}\n" if isinstance(found, Logged) else ""
            text = _SUFFIX.sub("", text) if isinstance(found, Printed) else text
            sys.stdout.write(gap + when + text)
            gap = "\n"
    if counted:
        print(f"{gap}The log has only a count for {counted:,} more, which --summary includes.")
    return failures.status
