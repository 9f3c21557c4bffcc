"""Print the failures in files as tracebacks."""

import re
import sys
import traceback

from .._model.origin import describe_origin, first_sender, is_origin_note
from .._util.attempt import Caught, attempt
from .failures import Failures, escape, one_line

# This keeps a frame from showing lines of a local file. Once printed, it only hides the log's name.
_SUFFIX = re.compile(r' \[remote \w+\](?=", line )')


def format_failure(exc: BaseException) -> str:
    lines = traceback.format_exception(exc)
    sender, notes = first_sender(exc), vars(exc).get("__notes__", ())
    if sender is not None and not any(map(is_origin_note, notes)):
        lines.insert(0, one_line(describe_origin(*sender)) + "\n")
    return escape("".join(lines))


def show(names: list[str]) -> int:
    failures, gap = Failures("show", names), ""
    for exc, was_printed in failures.exceptions():
        text = attempt(format_failure, exc)
        if isinstance(text, Caught):
            failures.complain(f"Python cannot print this failure: {text.reason}")
        else:
            sys.stdout.write(gap + (_SUFFIX.sub("", text) if was_printed else text))
            gap = "\n"
    return failures.status
