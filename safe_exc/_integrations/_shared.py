"""What the hooks of several libraries need."""

import importlib
import sys
import types
from collections.abc import Callable
from typing import Any

from .._hooks.registry import HookFunction, hook_on
from ..integrations import Patch, ignore_errors, wrap

_set_traceback = BaseException.with_traceback


def log_hook(library: str, *modules: str) -> Callable[[HookFunction], HookFunction]:
    """Like ``hook``, but it is in place only while there is a log of failures."""
    return hook_on(modules, library, "log")


class LoadsAs:
    """Pickles as the result of a call."""

    def __init__(self, func: object, *args: object) -> None:
        self.call = func, args

    def __reduce__(self) -> Any:
        return self.call


def cover_wrapper(
    wrapper: type, patch: Patch, get_pickler: Callable[[], type | None], *parameters: str
) -> None:
    """For a class that is given the exception, and reduces to ``rebuild(exception, text)``."""
    bare_reduce: Any = wrapper.__reduce__

    def initialise(original: Any, self: Any, exc: BaseException, *args: Any) -> None:
        frames, otherwise = traceback_of(exc), None
        with ignore_errors():  # Not every exception can be printed.
            original(self, exc, *args)
            rebuild, (_, *text) = bare_reduce(self)
            otherwise = rebuild, *text
        left = traceback_of(exc)  # An executor clears it, as its worker holds its last failure.
        try:
            self.parcel = wrap(_set_traceback(exc, frames), get_pickler(), otherwise=otherwise)
        finally:
            _set_traceback(exc, left)

    patch.around(wrapper, "__init__", initialise, "self", *parameters)
    patch.around(wrapper, "__reduce__", reduce_as_parcel)


def reduce_as_parcel(original: Any, self: Any) -> Any:
    """Pickle an engine's wrapper as the parcel that a hook gave it, if one did."""
    return self.parcel.__reduce__() if hasattr(self, "parcel") else original(self)


def before_it_fails(future: Any, change: Callable[[BaseException], None]) -> None:
    """Call `change` on the error that an engine gives `future`, before anyone sees it."""

    def set_exception(error: BaseException) -> None:
        del future.set_exception
        with ignore_errors():
            change(error)
        future.set_exception(error)

    future.set_exception = set_exception


def traceback_of(exc: BaseException) -> Any:
    return vars(BaseException)["__traceback__"].__get__(exc)


def error_that_ends_the_process() -> BaseException | None:
    """Return the exception being handled, if it has come all the way out of a ``Process``."""
    _, error, tb = sys.exc_info()
    return error if tb is not None and tb.tb_frame.f_code.co_name == "_bootstrap" else None


def refuses_traceback(exc: BaseException) -> bool:
    with ignore_errors():
        exc.__traceback__ = traceback_of(exc)
        return False
    return True


def own_copy(module: Any, name: str, patch: Patch) -> Any:
    """Give `module` a copy of one that it imports, which can then be patched for it alone."""
    shared = getattr(module, name)
    copy = types.SimpleNamespace(**{each: getattr(shared, each) for each in list(vars(shared))})
    patch.attribute(module, name, copy)
    return copy


def by_value(obj: object) -> bytes:
    """Older versions of joblib bring a cloudpickle of their own."""
    module = sys.modules.get("joblib.externals.cloudpickle")
    return bytes((module or importlib.import_module("cloudpickle")).dumps(obj))


def loaded(name: str) -> Any:
    """A module that a hooked one imports. From Python 3.15, that import may not have run yet."""
    return importlib.import_module(name) if sys.version_info >= (3, 15) else sys.modules[name]


def forking_pickler(package: str = "multiprocessing") -> Any:
    return loaded(f"{package}.reduction").ForkingPickler
