"""joblib overwrites ``__cause__`` in the worker, and clears the traceback in the caller."""

from __future__ import annotations

import sys
import traceback
from typing import TYPE_CHECKING, Any

from .._format import DELIVERY, step
from .._graph import set_traceback, traceback_of
from .._meta import NO_META, attach_meta, meta_of
from .._picklers import dialect_of_class
from .._sealed import seal
from . import is_hooked

if TYPE_CHECKING:
    from .._format import Reduction
    from ._patch import Patch


class _Parcel:
    """Sealed only if it is pickled: with threads, joblib runs the reduction in this process."""

    def __init__(self, exc: BaseException, pickler: type) -> None:
        self.exc, self.pickler = exc, pickler

    def __reduce__(self) -> Reduction:
        return seal(self.exc, dialect_of_class(self.pickler))


def send(module: Any, patch: Patch) -> None:
    get_pickler = sys.modules[f"{module.__package__}.backend.reduction"].get_loky_pickler

    def initialise(_original: Any, self: Any, exc: BaseException) -> None:
        self.exc, self.tb = exc, ""
        self.parcel = _Parcel(exc, get_pickler())

    def reduce(original: Any, self: Any) -> Reduction:
        return step(DELIVERY, "joblib", self.parcel) if hasattr(self, "parcel") else original(self)

    patch.around(module._ExceptionWithTraceback, "__init__", initialise, "self", "exc")
    patch.around(module._ExceptionWithTraceback, "__reduce__", reduce)


def deliver(arrived: Any) -> BaseException:
    exc: BaseException = arrived.exc if type(arrived) is _Parcel else arrived
    meta = meta_of(exc)
    if type(arrived) is _Parcel:
        meta = attach_meta(exc) if meta is NO_META else meta
        meta.frames = traceback_of(exc)
    if "joblib.parallel" in sys.modules and not is_hooked("joblib.parallel"):
        # The frames are about to be cleared, and bare joblib would at least show them as text.
        text = "Worker's traceback:\n" + "".join(traceback.format_tb(traceback_of(exc)))
        vars(exc)["__notes__"] = [*vars(exc).get("__notes__", ()), text.rstrip()]
    return exc


def receive(module: Any, patch: Patch) -> None:
    def register_outcome(original: Any, self: Any, outcome: Any) -> Any:
        exc = outcome.get("result")
        if outcome.get("status") == failed and _is_ours(exc) and traceback_of(exc) is None:
            set_traceback(exc, meta_of(exc).frames)
        return original(self, outcome)

    def retrieve_result(original: Any, self: Any, out: Any) -> Any:
        try:
            return original(self, out)
        except Exception as error:
            # A frozen exception refuses to have its traceback cleared, and joblib then hangs.
            if not _is_ours(exc := error.__context__):
                raise
        self._register_outcome({"result": exc, "status": failed})
        return False

    def retrieval_context(original: Any, self: Any) -> Any:
        return _PassOurs(original(self))

    backend = sys.modules["joblib._parallel_backends"].ParallelBackendBase
    patch.around(backend, "retrieval_context", retrieval_context, "self")
    callback, failed = module.BatchCompletionCallBack, module.TASK_ERROR
    patch.around(callback, "_register_outcome", register_outcome, "self", "outcome")
    patch.around(callback, "_retrieve_result", retrieve_result, "self", "out")


class _PassOurs:
    """``contextmanager`` sets the traceback of what passes through, which a frozen one refuses."""

    def __init__(self, manager: Any) -> None:
        self.manager = manager

    def __enter__(self) -> Any:
        return self.manager.__enter__()

    def __exit__(self, *info: Any) -> Any:
        return self.manager.__exit__(*((None, None, None) if _is_ours(info[1]) else info))


def _is_ours(exc: object) -> bool:
    return isinstance(exc, BaseException) and meta_of(exc).frames is not None
