"""Read back the ``repr()`` of a value or an exception, without running anything."""

import ast
import builtins
import re

from .._util.attempt import or_else

_ESCAPE = r"\\[\\'nrtxuU]"  # Any other would make Python warn.
_LITERAL = rf"""(?:b?'(?:[^'\\]|{_ESCAPE}){{0,999}}'|b?"[^"\\]{{0,999}}"|-?\d{{1,15}})"""
KEY = re.compile(_LITERAL)
OS_ERROR = re.compile(rf"\[Errno (\d{{1,9}})\] ([^:]*)(?:: ({_LITERAL})(?: -> ({_LITERAL}))?)?")

_STRING = re.compile(rf"""'[^'\\]*(?:{_ESCAPE}[^'\\]*)*'|"[^"\\]*(?:{_ESCAPE}[^"\\]*)*\"""")
_CALL = re.compile(r"([^\W\d][\w.]*)\((.*)\)")
_ERRNO = re.compile(r"(\d{1,9}), (.*)")
_OS_ERRORS = {
    name for name, cls in vars(builtins).items() if type(cls) is type and issubclass(cls, OSError)
}


def value_of(literal: str) -> object:
    value = or_else(literal, ast.literal_eval, literal)
    return literal if isinstance(value, bytes) else value


def string_in(text: str) -> str | None:
    """The string of which `text` is the ``repr()``, if it is one."""
    return str(value_of(text)) if _STRING.fullmatch(text) else None


def exception_in(text: str) -> tuple[str, str] | None:
    """The class and the message of the exception of which `text` is the ``repr()``."""
    if (call := _CALL.fullmatch(text)) is None:
        return None
    name, arguments = call[1], call[2].removesuffix(",")
    if not arguments or (name == "KeyError" and KEY.fullmatch(arguments)):
        return name, arguments
    if (message := string_in(arguments)) is not None:
        return name, message
    errno = _ERRNO.fullmatch(arguments) if name in _OS_ERRORS else None
    if errno and (reason := string_in(errno[2])) is not None:
        return name, f"[Errno {errno[1]}] {reason}"
    return name, f"({arguments})" if ", " in arguments else arguments
