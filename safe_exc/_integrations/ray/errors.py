"""What the Ray hooks need of our private parts, since Ray generates a class for each error."""

import re
import sys
import traceback
from collections.abc import Iterable
from types import TracebackType
from typing import Any

from ..._model.copying import construct_subclass
from ..._model.engines import wrapped_cause
from ..._model.layout import ClassName, layout_of, members_of, read_state
from ..._model.metadata import metadata_of
from ..._model.native import (
    cause_of,
    chain_links,
    link,
    set_args,
    set_cause,
    set_traceback,
    traceback_of,
)
from ..._model.origin import is_received
from ..._model.restore import blank, restore
from ..._model.synthetic import real_class, subclass
from ..._traceback.sites import is_rebuilt, walk
from ..._util.attempt import or_else
from ..._util.text import message_of

# Where ``RayTaskError`` keeps the cause in its ``args``.
CAUSE = 2


def deliver_version_1(args: Any, attributes: dict[str, Any], cause: BaseException) -> object:
    task_error = sys.modules["ray.exceptions"].RayTaskError
    error = task_error.__new__(task_error)
    vars(error).update(attributes, cause=cause)
    set_args(error, (*args[:CAUSE], cause, *args[CAUSE + 1 :]))
    return error


def subclass_of_both(wrapper: BaseException, cause: BaseException) -> BaseException:
    """It prints as `wrapper` does, and either one's ``except`` clause catches it."""
    bases = (type(wrapper), real_class(type(cause)))
    name = f"{bases[0].__name__}({type(cause).__name__})"
    ancestors = tuple(f"{base.__module__}:{base.__qualname__}" for base in (*bases, Exception))
    record = read_state(cause)
    # An extension type may construct itself through the class, where the wrapper's code would run.
    class_name = ClassName(bases[0].__module__, name, name, ancestors)
    record.cls = subclass(bases, class_name, __init__=lambda *_, **__: None)
    record.message, record.recipe, record.state = message_of(wrapper), None, None
    if layout_of(type(cause)).extension:
        both = construct_subclass(record.cls, cause)
    else:
        both = blank(record.cls, record.group, members_of(cause))
    restore(record, exc=both)
    vars(both)["cause"] = cause
    return both


def mirror(cause: BaseException, error: BaseException, *, generated: bool) -> None:
    """Give `error` the chain and fields of `cause`. Otherwise its ``errno`` would read None."""
    link(error, *chain_links(cause))
    record, fields = read_state(cause), layout_of(type(error)).fields
    for name, value in (record.fields or {}).items():
        if name in fields:
            or_else(None, fields[name].__set__, error, value)
    for name, value in (record.attributes or {}).items():
        if name == "__notes__" or hasattr(type(error), name):
            vars(error).setdefault(name, value)
    if generated:  # Libraries on the engine raise it again ``from None``.
        type(error).__cause__ = property(_own_or_tasks_cause, set_cause)  # type: ignore[assignment]


def lend_fields(wrapper: BaseException, error: BaseException) -> None:
    """Give `error` the fields of a ``RayTaskError``, such as ``pid``, unless the cause has them.

    They go on its generated class, so that they are not sent on as the task's own attributes.
    """
    for name, value in vars(wrapper).items():
        if not or_else(False, hasattr, error, name):
            setattr(type(error), name, staticmethod(value))


def _own_or_tasks_cause(error: Any) -> BaseException | None:
    own = cause_of(error)
    return cause_of(error.cause) if own is None else own


# FRAMES
#
# Ray keeps a task's frames as text in its error's message. We make them real ones.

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
