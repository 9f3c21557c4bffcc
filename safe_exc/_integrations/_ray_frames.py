"""Ray keeps a task's frames as text in its error's message. We make them real ones."""

import re
import sys
import traceback
from collections.abc import Iterable
from types import TracebackType
from typing import Any

from .._model.engines import wrapped_cause
from .._model.metadata import metadata_of
from .._model.native import set_traceback, traceback_of
from .._model.origin import is_received
from .._traceback.sites import is_rebuilt, walk
from .._util.text import message_of

_BETWEEN_CAUSES = (
    r"(?m)^(?:The above exception was the direct cause of the following exception"
    r"|During handling of the above exception, another exception occurred):\n+"
)
_HEADER = r"(?m)^\S+\(\)\S* \(pid=.*"
_FAILED_INPUT = r"(?m)^  At least one of the input arguments .*"


def _linked(entries: Iterable[TracebackType], tb: TracebackType | None = None) -> Any:
    for entry in reversed(list(entries)):
        tb = TracebackType(tb, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return tb


def give_the_tasks_frames(error: Any) -> None:
    """Without those of Ray's own that its text hides."""
    shown = set(re.findall(r", line (\d+), in (.*)", str(error)))

    def is_shown(entry: TracebackType) -> bool:
        frame = entry.tb_frame
        is_rays = str(frame.f_globals.get("__name__")).partition(".")[0] == "ray"
        return not is_rays or (str(entry.tb_lineno), frame.f_code.co_name) in shown

    set_traceback(error, _linked(filter(is_shown, walk(metadata_of(error.cause).frames))))


def add_frames_of_this_task(cause: BaseException) -> None:
    """If a task lets another's error out, Ray sends only the cause, without this one's frames."""
    handled, received = sys.exc_info()[1], metadata_of(cause).frames
    if handled is not None and wrapped_cause(handled) is cause and received is not None:
        own = (entry for entry in walk(traceback_of(handled)) if not is_rebuilt(entry.tb_frame))
        set_traceback(cause, _linked(own, received))


def printed_once(error: Any) -> str | None:
    """Ray's text without the chain, the notes and the frames, which a printer shows by itself."""
    if not is_received(cause := error.cause):
        return None
    text = str(error)
    if error.__cause__ is not None or not error.__suppress_context__:
        *causes, text = re.split(_BETWEEN_CAUSES, text)
        if not causes and (header := re.search(_HEADER, text)):
            text = text[header.start() :]  # Ray drops the line after a cause that has no frames.
    if _has_the_tasks_frames(error):
        if (header := re.search(_HEADER, text)) is None:  # As for a group.
            return message_of(cause)
        own_lines = "".join(traceback.format_exception_only(type(cause), cause)).removesuffix("\n")
        text = "\n".join([header[0], *re.findall(_FAILED_INPUT, text)[:1], own_lines])
    for note in reversed(getattr(error, "__notes__", ())):
        text = text.removesuffix(f"\n{note}")
    return text


def _has_the_tasks_frames(error: Any) -> bool:
    """A library that raises the error again may have cleared them."""
    frames = {entry.tb_frame for entry in walk(metadata_of(error.cause).frames)}
    return any(entry.tb_frame in frames for entry in walk(traceback_of(error)))
