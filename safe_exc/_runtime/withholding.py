"""Keep a failure back from a library's own code, when our hook has failed under a policy.

The library's function must still run, or its caller would wait for ever. So it runs on arguments
in which a substitute stands for the failure, for its traceback, and for text that quotes either.
"""

import sys
from collections.abc import Callable
from types import TracebackType
from typing import Any

from .._model.blanking import MIN_QUOTE
from .._model.engines import is_engines_own
from .._model.held import exceptions_in
from .._model.native import native_reduce, set_args, set_context
from .._policy.faults import is_restricted
from .._policy.last_resort import bare_substitute, withheld_text
from .._policy.reach import chain_of
from .._util.attempt import or_else
from .._util.nested import with_leaves_replaced
from .._util.text import message_of

# How many objects of a function's arguments are searched for a failure.
MAX_SEARCHED = 1000
_SIGNS_OF_A_TRACEBACK = ("Traceback (most recent call last)", '  File "')


def withholding_for(arguments: list[Any]) -> "Withholding | None":
    """None unless a policy restricts a failure among `arguments`, or the one being handled."""
    found = list(exceptions_in([*arguments, sys.exc_info()[1]], MAX_SEARCHED, {}))
    failures = [exc for exc in found or [Exception()] if is_restricted(exc)]
    return Withholding(failures) if failures else None


class Withholding:
    def __init__(self, failures: list[BaseException]) -> None:
        self._failure = next((f for f in failures if not is_engines_own(type(f))), failures[0])
        self._quotes = list(_SIGNS_OF_A_TRACEBACK)
        for exc in chain_of(*failures):
            texts = message_of(exc), or_else(None, repr, exc), *native_reduce(exc)[1]
            self._quotes += (text for text in texts if type(text) is str and len(text) >= MIN_QUOTE)
        self._emptied: set[int] = set()

    def value(self, value: Any) -> Any:
        return with_leaves_replaced(value, self._leaf)

    def _leaf(self, value: Any) -> Any:
        kind = type(value)
        if kind is TracebackType:
            return None
        if issubclass(kind, BaseException):
            if not is_engines_own(kind):
                return bare_substitute(value)
            self.empty(value)  # The engine needs its own class.
        elif kind in (str, bytes):
            text = value if kind is str else value.decode("utf-8", "replace")
            if any(quote in text for quote in self._quotes):
                text = withheld_text(self._failure)
                return text if kind is str else text.encode()
        return value

    def empty(self, wrapper: Any) -> None:
        """Take the failure out of an object that the library has made in order to send it."""
        if id(wrapper) not in self._emptied:
            self._emptied.add(id(wrapper))
            attributes: Any = or_else({}, vars, wrapper)
            attributes.update(self.value(dict(attributes)))
            if isinstance(wrapper, BaseException):
                set_args(wrapper, self.value(native_reduce(wrapper)[1]))

    def call(self, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A function may also read the exception being handled, so that is a substitute too."""
        args, kwargs = self.value(args), self.value(kwargs)
        try:
            raise bare_substitute(self._failure)
        except BaseException as substitute:
            set_context(substitute, None)
            return func(*args, **kwargs)
