"""A short text that is the same for failures of the same class through the same functions.

People store it, so the recipe never changes. The docs give it.
"""

import hashlib
import re
from collections.abc import Iterable

from .._traceback.sites import WORKER, walk
from .._traceback.task import Place
from .layout import layout_of
from .native import traceback_of

# The class of an exception whose own line is not in a text.
UNKNOWN = "safe_exc.RemoteError"
_UNPRINTED_MODULES = ("builtins", "__main__", "__mp_main__")
# From 3.12 these have no frame.
_INLINED = ("<listcomp>", "<dictcomp>", "<setcomp>")
_REMOTE = re.compile(r" \[remote \w+\]")


def digest(name: str, frames: Iterable[Place]) -> str:
    places = (
        f"{_base_name(file)}:{function}"
        for file, function in dict.fromkeys(frames)
        if function not in (*_INLINED, WORKER) and file != "<safe_exc>"
    )
    text = "\n".join([name, *dict.fromkeys(places)])
    return hashlib.sha256(text.encode("utf-8", "backslashreplace")).hexdigest()[:16]


def _base_name(file: str) -> str:
    return _REMOTE.sub("", file).replace("\\", "/").rpartition("/")[2]


def places_of(exc: BaseException) -> list[Place]:
    codes = (entry.tb_frame.f_code for entry in walk(traceback_of(exc)))
    return [(code.co_filename, code.co_name) for code in codes]


def class_name(exc: BaseException) -> str:
    module, qualname = layout_of(type(exc)).name[:2]
    return as_printed(f"{module}.{qualname}")


def as_printed(name: str) -> str:
    """Return a class's name without a module that Python leaves out."""
    module, _, rest = name.partition(".")
    is_backport = module == "exceptiongroup" and rest.endswith("ExceptionGroup")
    if name == "safe_exc._util.errors.RemoteError":
        return UNKNOWN
    return rest if rest and (module in _UNPRINTED_MODULES or is_backport) else name
