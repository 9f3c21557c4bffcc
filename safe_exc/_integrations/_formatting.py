"""Format a traceback as Python does, but only once for each place where a program fails.

A pool formats every failure in the worker, which takes longer than all that we do. Only a caller
without safe_exc reads that text. Failures at one place differ only in their messages, so we keep
the text between those.
"""

import sys
import types
from collections.abc import Callable
from typing import Any

from ..integrations import Patch, ignore_errors

MAX_PLACES = 256
MAX_CHAIN = 4
MAX_TEXT = 20_000
# For these, Python prints more than the name and the message: source, or a hint.
_PRINT_MORE = SyntaxError, NameError, AttributeError, ImportError
# A class with one of these is a group, or has a say in whether its chain and notes are printed.
_SPECIAL = "exceptions", "__bool__", "__len__", "__getattr__"
_ATOMS = frozenset([str, bytes, int, float, bool, type(None)])

# By place: the text around the messages, and the code objects whose id() the key holds.
_known: dict[tuple[Any, ...], tuple[list[str], list[Any]]] = {}


def format_once(module: Any, patch: Patch) -> None:
    """Have `module` use the kept text when it calls ``format_exception``."""
    if "format_exception" in vars(module):
        original = module.format_exception
        patch.attribute(module, "format_exception", lambda *a, **k: _format(original, *a, **k))
    else:
        patch.attribute(module, "traceback", _Traceback(module.traceback))


class _Traceback:
    """The ``traceback`` module, for one module that has imported it."""

    def __init__(self, module: Any) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)

    def format_exception(self, *args: Any, **kwargs: Any) -> list[str]:
        return _format(self._module.format_exception, *args, **kwargs)


def _format(original: Callable[..., list[str]], *args: Any, **kwargs: Any) -> list[str]:
    found = None
    with ignore_errors():  # Python has its own words for a message that cannot be made.
        found = _place_of(*args[1:]) if len(args) == 3 and not kwargs else None
    if found is None:
        return original(*args, **kwargs)
    place, messages, codes = found
    if (known := _known.get(place)) is not None:
        return [part for pair in zip(known[0], messages, strict=True) for part in pair]
    lines = original(*args)
    if (parts := _split("".join(lines), messages)) and sum(map(len, parts)) <= MAX_TEXT:
        if len(_known) >= MAX_PLACES:
            _known.clear()
        _known[place] = parts, codes
    return lines


def _place_of(exc: Any, tb: Any) -> tuple[tuple[Any, ...], list[str], list[Any]] | None:
    """Return what the text depends on apart from the messages, those, and the frames' code."""
    place: list[Any] = [getattr(sys, "tracebacklimit", None)]
    messages: list[str] = []
    codes = []
    for _ in range(MAX_CHAIN):
        if not _prints_plainly(exc):
            return None
        place += id(cls := type(exc)), exc.__cause__ is None
        codes.append(cls)
        while tb is not None:
            codes.append(code := tb.tb_frame.f_code)
            place += id(code), tb.tb_lasti, tb.tb_lineno
            tb = tb.tb_next
        messages.insert(0, f": {exc!s}\n")
        context = None if exc.__suppress_context__ else exc.__context__
        if (exc := context if exc.__cause__ is None else exc.__cause__) is None:
            return None if ": \n" in messages else (tuple(place), messages, codes)
        tb = exc.__traceback__
    return None


def _prints_plainly(exc: Any) -> bool:
    """Whether it prints as its name and its args, and without running any code of its class."""
    cls = type(exc)
    if not isinstance(exc, BaseException) or issubclass(cls, _PRINT_MORE):
        return False
    has_own_message = type(cls.__str__) is not types.WrapperDescriptorType
    if has_own_message or any(hasattr(cls, name) for name in _SPECIAL):
        return False
    return not hasattr(exc, "__notes__") and _ATOMS.issuperset(map(type, exc.args))


def _split(text: str, messages: list[str]) -> list[str] | None:
    """Return the text before each message, or None unless each is there exactly once."""
    parts = []
    for message in messages:
        if text.count(message) != 1:
            return None
        before, _, text = text.partition(message)
        parts.append(before)
    return None if text else parts
