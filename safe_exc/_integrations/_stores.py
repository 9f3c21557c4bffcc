"""What the hooks of the queues share."""

import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from .. import Policy
from ..integrations import Patch, ignore_errors, last_resort, log_failure, unhooked, wrap
from ._shared import traceback_of

# How much more than the bare pickle a store is given.
MAX_ADDED = 100_000

_T = TypeVar("_T")


def job_labels(task: object, job: object) -> dict[str, str]:
    return {"task": str(task), "job": str(job)}


def log_beside(logger: Any, patch: Patch, function: str, labels_in: Callable[[Any], Any]) -> None:
    """Log what an engine's `function` catches and reports to `logger`, whatever it does next.

    `labels_in` is given that function's variables.
    """
    bare = logger.exception

    def exception(*args: Any, stacklevel: int = 1, **kwargs: Any) -> None:
        _, exc, tb = sys.exc_info()
        if exc is not None and tb is not None and tb.tb_frame.f_code.co_name == function:
            with ignore_errors():
                log_failure(exc, labels=labels_in(tb.tb_frame.f_locals))
        bare(*args, stacklevel=stacklevel + 1, **kwargs)

    patch.attribute(logger, "exception", exception)


def described(describe: Callable[[BaseException], _T], exc: BaseException) -> _T:
    """Return what an engine's `describe` makes of `exc`, or of a plain copy if it fails on that.

    A ``__str__`` that raises or a cycle of causes would otherwise cost the job its result.
    """
    with ignore_errors():
        return describe(exc)
    message = "<exception str() failed>"
    with ignore_errors():
        message = str(exc)
    plain = type(type(exc).__name__, (Exception,), {"__module__": type(exc).__module__})
    return describe(plain(message).with_traceback(traceback_of(exc)))


class _Probe:
    """Finds out whether a serializer pickles, and with which class."""

    is_pickled = False
    pickler: type | None = None

    def __reduce__(self) -> Any:
        frame = inspect.currentframe()
        caller = frame and frame.f_back and frame.f_back.f_locals.get("self")
        # The standard pickler is written in C, and has no frame.
        self.is_pickled, self.pickler = True, type(caller) if hasattr(caller, "memo") else None
        return int, ()


def probed(serialize: Callable[[Any], Any]) -> _Probe:
    probe = _Probe()
    with ignore_errors():  # JSON refuses it, which is an answer too.
        serialize(probe)
    return probe


def to_store(exc: BaseException, serialize: Callable[[Any], Any], labels: dict[str, str]) -> object:
    """Return what to give `serialize` in place of `exc`, where the user chooses the serializer."""
    probe = probed(serialize)
    if probe.is_pickled:
        with ignore_errors():
            parcel = wrap(exc, probe.pickler, stored=True, labels=labels, log=False)
            size = len(serialize(parcel))
            if size <= MAX_ADDED or size <= (room := MAX_ADDED + _bare_size(exc, serialize)):
                return parcel
            policy = Policy(max_bytes=room)
            return wrap(exc, probe.pickler, stored=True, labels=labels, policy=policy, log=False)
    return last_resort(exc)


def _bare_size(exc: BaseException, serialize: Callable[[Any], Any]) -> int:
    with ignore_errors(), unhooked():
        return len(serialize(exc))
    return 0
