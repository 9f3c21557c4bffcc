"""Make a module's function call a wrapper, and stay the same object.

If the module got a new function, whoever had written ``from module import function`` would miss the
hook. Theirs would also stop pickling, since pickle checks that the module has that very one.
So we change the function's code instead, and keep the old code in a copy.
"""

import functools
import inspect
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_WRAPPER = "_safe_exc_wrapper"


def can_redirect(owner: object, function: object) -> bool:
    """Whether `owner` is a module, and this is a plain function of its own, with no closure."""
    if not isinstance(owner, ModuleType) or type(function) is not FunctionType:
        return False
    is_plain = not function.__closure__ and not function.__code__.co_flags & _RESUMABLE
    return is_plain and function.__globals__ is vars(owner)


class Redirect:
    def __init__(self, function: FunctionType) -> None:
        self._function = function
        # What the function did, for the wrapper to call.
        self.original = FunctionType(function.__code__, function.__globals__)
        for name in (*functools.WRAPPER_ASSIGNMENTS, "__defaults__", "__kwdefaults__"):
            setattr(self.original, name, getattr(function, name))
        vars(self.original).update(vars(function))

    def to(self, wrapper: Callable[..., Any]) -> None:
        function, self._wrapper = self._function, wrapper
        function.__kwdefaults__ = {**(function.__kwdefaults__ or {}), _WRAPPER: wrapper}
        function.__code__ = _call_the_wrapper.__code__
        vars(function)["__wrapped__"] = self.original  # For its signature and its source.

    def undo(self) -> None:
        function, original = self._function, self.original
        if (function.__kwdefaults__ or {}).get(_WRAPPER) is not self._wrapper:
            return  # Someone has redirected it since.
        function.__code__, function.__kwdefaults__ = original.__code__, original.__kwdefaults__
        vars(function).pop("__wrapped__", None)
        if "__wrapped__" in vars(original):
            vars(function)["__wrapped__"] = vars(original)["__wrapped__"]


def _call_the_wrapper(*args: Any, _safe_exc_wrapper: Any, **kwargs: Any) -> Any:
    """The new code. It runs with the library's globals, so it uses none."""
    try:
        return _safe_exc_wrapper(*args, **kwargs)
    except BaseException as error:
        frames = BaseException.__dict__["__traceback__"]
        frames.__set__(error, frames.__get__(error).tb_next)  # Leave this frame out.
        raise
