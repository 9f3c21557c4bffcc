"""joblib overwrites ``__cause__`` in the worker, and clears the traceback in the caller."""

import operator
import sys
import threading
import traceback
from typing import Any

from .._installed import INSTALLED
from .._switch.children import for_child, task_loaded
from ..integrations import (
    Patch,
    hook,
    ignore_errors,
    is_received,
    last_resort,
    own_exceptions,
    redact,
    restore_frames,
    wrap,
)
from ._formatting import format_once
from ._shared import LoadsAs, by_value, loaded, refuses_traceback, traceback_of
from ._unsent import explain_refusals

own_exceptions("joblib", "loky")
INSTALLED.callers["joblib.hashing"] = "bare"
INSTALLED.callers["joblib.externals.loky.backend.reduction"] = "channel"
INSTALLED.callers["loky.backend.reduction"] = "channel"

# Not empty while the hook that puts frames back is in place.
_hooked: dict[str, bool] = {}
# A thread's failure and its traceback, from the moment before joblib clears that until just after.
_from_thread = threading.local()


class _Holder:
    """Item 0 is the exception. With threads, joblib runs the wrapper's reduction unpickled."""

    def __init__(self, exc: BaseException, bare: Any, pickler: type) -> None:
        self.exc, self.bare, self.pickler = exc, bare, pickler

    def __getitem__(self, _index: int) -> BaseException:
        if _hooked:
            _from_thread.exc, _from_thread.tb = self.exc, traceback_of(self.exc)
        return keep_frames(self.exc)

    def __reduce__(self) -> Any:
        rebuild, (_, text) = self.bare
        with ignore_errors():
            parcel = wrap(self.exc, self.pickler, otherwise=(rebuild, text), on_arrival=keep_frames)
            return list, ([parcel],)
        # Then joblib's own wrapper goes.
        return list, ([LoadsAs(rebuild, last_resort(self.exc), redact(self.exc, text))],)


@hook("joblib", "joblib.externals.loky.process_executor")
@hook("loky", "loky.process_executor")
def send(module: Any, patch: Patch) -> None:
    get_pickler = loaded(f"{module.__package__}.backend.reduction").get_loky_pickler

    def initialise(original: Any, self: Any, exc: BaseException) -> None:
        self.exc, self.tb = exc, ""
        with ignore_errors():  # Not every exception can be printed.
            original(self, exc)

    def reduce(original: Any, self: Any) -> Any:
        return operator.getitem, (_Holder(self.exc, original(self), get_pickler()), 0)

    patch.around(module._ExceptionWithTraceback, "__init__", initialise, "self", "exc")
    patch.around(module._ExceptionWithTraceback, "__reduce__", reduce)
    format_once(module, patch)


def keep_frames(exc: BaseException, _text: str = "") -> BaseException:
    if "joblib.parallel" in sys.modules and not _hooked:
        # The frames are about to be cleared, and bare joblib would at least show them as text.
        text = "Worker's traceback:\n" + "".join(traceback.format_tb(traceback_of(exc)))
        vars(exc)["__notes__"] = [*vars(exc).get("__notes__", ()), text.rstrip()]
    return exc


INSTALLED.deliveries["joblib"] = keep_frames


@hook("joblib", "joblib.parallel", side="caller")
def receive_frames(module: Any, patch: Patch) -> None:
    def register_outcome(original: Any, self: Any, outcome: Any) -> Any:
        exc = outcome.get("result")
        is_cleared = outcome.get("status") == module.TASK_ERROR and _is_ours(exc)
        if is_cleared and traceback_of(exc) is None and not restore_frames(exc):
            BaseException.with_traceback(exc, vars(_from_thread).get("tb"))
        vars(_from_thread).clear()
        return original(self, outcome)

    callback = module.BatchCompletionCallBack
    patch.around(callback, "_register_outcome", register_outcome, "self", "outcome")
    patch.item(_hooked, "frames", True)


@hook("joblib", "joblib.parallel", side="caller")
def receive_frozen(module: Any, patch: Patch) -> None:
    """A frozen exception refuses to have its traceback cleared, and joblib then hangs."""

    def retrieve_result(original: Any, self: Any, out: Any) -> Any:
        try:
            return original(self, out)
        except Exception as error:
            if not _is_ours(exc := error.__context__):
                raise
        self._register_outcome({"result": exc, "status": module.TASK_ERROR})
        return False

    def retrieval_context(original: Any, self: Any) -> Any:
        return _PassOurs(original(self))

    backend = loaded("joblib._parallel_backends").ParallelBackendBase
    patch.around(backend, "retrieval_context", retrieval_context, "self")
    patch.around(module.BatchCompletionCallBack, "_retrieve_result", retrieve_result, "self", "out")


class _PassOurs:
    """``contextmanager`` sets the traceback of what passes through, which a frozen one refuses."""

    def __init__(self, manager: Any) -> None:
        self.manager = manager

    def __enter__(self) -> Any:
        return self.manager.__enter__()

    def __exit__(self, *info: Any) -> Any:
        return self.manager.__exit__(
            *(
                (None, None, None)
                if isinstance(info[1], Exception) and refuses_traceback(info[1])
                else info
            )
        )


def _is_ours(exc: object) -> bool:
    return is_received(exc) or (exc is not None and exc is vars(_from_thread).get("exc"))


@hook("joblib", "joblib.externals.loky.process_executor")
@hook("loky", "loky.process_executor")
def cover_reused_workers(module: Any, patch: Patch) -> None:
    """loky keeps its workers from one call to the next, so each task says what is in force."""

    def initialise(original: Any, self: Any, future: Any, fn: Any, *args: Any) -> None:
        original(self, future, for_child(fn, by_value, is_task=True), *args)

    def set_state(self: Any, state: dict[str, Any]) -> None:
        vars(self).update(state)
        task_loaded()

    if "__setstate__" in vars(module._CallItem):
        raise TypeError("its tasks have a __setstate__ of their own")
    patch.around(module._WorkItem, "__init__", initialise, "self", "future", "fn")
    patch.attribute(module._CallItem, "__setstate__", set_state)


@hook("joblib", "joblib.pool")
def explain_in_own_pickler(module: Any, patch: Patch) -> None:
    """The ``multiprocessing`` backend has a pickler of its own."""
    explain_refusals(module.CustomizablePickler, patch)
