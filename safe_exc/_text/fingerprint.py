"""The fingerprint of any failure: one that is live, printed, or held as text by an engine."""

import traceback

from .._model.fingerprint import UNKNOWN, as_printed, class_name, digest, places_of
from .._model.layout import layout_of
from .._model.native import args_of, cause_of
from .._traceback.task import Place, tasks_own
from .._util.attempt import or_else
from .._util.errors import require_exception
from .._util.text import message_of
from . import engines, patterns
from .log import last_printed
from .printed import Printed


def fingerprint(exc: BaseException, *, task_only: bool = False) -> str:
    """Return 16 hexadecimal digits that depend only on the class and the functions in the frames.

    It is the same for a live failure, and for one that came by pickle, JSON or text. With
    `task_only`, the caller's frames and the engine's do not count, so one bug has one fingerprint.
    """
    require_exception(exc, "fingerprint")
    name, places = class_name(exc), places_of(exc)
    if _holds_a_workers_text(exc):
        printed = or_else(None, lambda: last_printed("".join(traceback.format_exception(exc))))
        if printed is not None:
            name, places = printed_class_name(printed), printed_places(printed)
    return digest(name, tasks_own(places) if task_only else places)


def printed_places(printed: Printed) -> list[Place]:
    return [(frame.file, frame.function or "<module>") for frame in printed.frames]


def printed_class_name(printed: Printed) -> str:
    return as_printed(printed.name or UNKNOWN)


def _holds_a_workers_text(exc: BaseException) -> bool:
    """Whether an engine has kept the frames that matter as text, in a cause or in the message."""
    if type(cause_of(exc)).__name__.endswith("RemoteTraceback"):
        return True
    if layout_of(type(exc)).builtin_str:  # Its ``str()`` could run the code of an argument.
        texts = (str.__str__(arg) for arg in args_of(exc)[:1] if isinstance(arg, str))
        return engines.is_wrapper(f"{type(exc).__name__}: {next(texts, ''):.100}")
    message = message_of(exc) or ""
    if engines.is_wrapper(f"{type(exc).__name__}: {message:.100}"):
        return True
    lines = (patterns.COLOUR.sub("", line) for line in message.split("\n") if "(pid=" in line)
    return any(map(patterns.WORKER_HEADER.fullmatch, lines))  # A cause may come before it.
