"""Hook a function that runs for every task, where we have work to do only if it raises."""

import functools
import inspect
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from .._installed import INSTALLED
from .._model.native import set_traceback, traceback_of
from .._pickle.picklers import UNHOOKED
from .._util.attempt import log_ignored, raise_if_from_a_signal
from .._util.cpython import current_frame
from .patch import Patch, kind_of_method

# Our wrapper can stand between a pickler and the engine that calls it.
INSTALLED.callers[__name__] = "relay"


class FailedCall(NamedTuple):
    error: BaseException
    args: tuple[Any, ...]
    seconds: float
    caller: FrameType | None


def on_error(patch: Patch, owner: Any, name: str, handle: Callable[[FailedCall], Any]) -> None:
    """Call `handle` when this function raises. What it returns, unless None, becomes the result.

    This costs a healthy call far less than ``Patch.around`` does. If `handle` raises, the
    function's error goes on as it was. Ctrl-C and a signal handler's error are never handled.
    """
    function, clock = getattr(owner, name), time.perf_counter

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        start = clock()
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            if not isinstance(error, KeyboardInterrupt) and not UNHOOKED.get():
                instead = _run(handle, FailedCall(error, args, clock() - start, current_frame(1)))
                if instead is not None:
                    return instead
            _drop_first_frame(error)
            raise

    if isinstance(owner, type):  # So that it still pickles, by a name that leads to it.
        wrapper.__module__, wrapper.__qualname__ = owner.__module__, f"{owner.__qualname__}.{name}"
    binds = kind_of_method(inspect.getattr_static(owner, name)) is None
    patch.attribute(owner, name, wrapper if binds else staticmethod(wrapper))


def _run(handle: Callable[[FailedCall], Any], call: FailedCall) -> Any:
    raise_if_from_a_signal(call.error)
    _drop_first_frame(call.error)
    try:
        return handle(call)
    except KeyboardInterrupt:
        raise
    except BaseException as fault:  # It may run a user's reducer, which can raise anything.
        log_ignored(fault)
        return None


def _drop_first_frame(error: BaseException) -> None:
    """Take the wrapper's frame out of `error`, if it is still there."""
    if (tb := traceback_of(error)) is not None and tb.tb_frame.f_globals is globals():
        set_traceback(error, tb.tb_next)
