"""A short text that is the same for failures of the same class through the same functions.

People store it, so the recipe never changes. The docs give it.
"""

import hashlib
import re
import traceback
from collections.abc import Iterable

from .._model.layout import layout_of
from .._model.native import args_of, cause_of, traceback_of
from .._traceback.sites import WORKER, walk
from .._util.attempt import or_else
from .._util.errors import require_exception
from .._util.text import message_of
from . import engines, patterns
from .log import last_printed
from .printed import Printed
from .read import UNKNOWN

_UNPRINTED_MODULES = ("builtins", "__main__", "__mp_main__")
# From 3.12 these have no frame.
_INLINED = ("<listcomp>", "<dictcomp>", "<setcomp>")
_REMOTE = re.compile(r" \[remote \w+\]")


def fingerprint(exc: BaseException) -> str:
    """Return 16 hexadecimal digits that depend only on the class and the functions in the frames.

    It is the same for a live failure, and for one that came by pickle, JSON or text.
    """
    require_exception(exc, "fingerprint")
    if _holds_a_workers_text(exc):
        printed = or_else(None, lambda: last_printed("".join(traceback.format_exception(exc))))
        if printed is not None:
            return fingerprint_of_printed(printed)
    codes = (entry.tb_frame.f_code for entry in walk(traceback_of(exc)))
    return _digest(class_name(exc), ((code.co_filename, code.co_name) for code in codes))


def fingerprint_of_printed(printed: Printed) -> str:
    frames = ((frame.file, frame.function or "<module>") for frame in printed.frames)
    return _digest(printed_class_name(printed), frames)


def class_name(exc: BaseException) -> str:
    module, qualname = layout_of(type(exc)).name[:2]
    return _short(f"{module}.{qualname}")


def printed_class_name(printed: Printed) -> str:
    return _short(printed.name or UNKNOWN)


def _short(name: str) -> str:
    module, _, rest = name.partition(".")
    is_backport = module == "exceptiongroup" and rest.endswith("ExceptionGroup")
    if name == "safe_exc._util.errors.RemoteError":
        return UNKNOWN
    return rest if rest and (module in _UNPRINTED_MODULES or is_backport) else name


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


def _digest(name: str, frames: Iterable[tuple[str, str]]) -> str:
    places = (
        f"{_base_name(file)}:{function}"
        for file, function in dict.fromkeys(frames)
        if function not in (*_INLINED, WORKER) and file != "<safe_exc>"
    )
    text = "\n".join([name, *dict.fromkeys(places)])
    return hashlib.sha256(text.encode("utf-8", "backslashreplace")).hexdigest()[:16]


def _base_name(file: str) -> str:
    return _REMOTE.sub("", file).replace("\\", "/").rpartition("/")[2]
