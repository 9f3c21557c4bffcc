"""The standard library's pools overwrite ``__cause__`` with text, and break on a bad pickle."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from .._attempt import or_else
from .._format import DELIVERY, Call, step
from .._graph import set_traceback
from .._meta import meta_of
from .._picklers import dialect_of_class
from .._sealed import seal

if TYPE_CHECKING:
    from .._format import Reduction
    from ._patch import Patch


def send_from_pool(module: Any, patch: Patch) -> None:
    _hook_wrapper(module.ExceptionWithTraceback, patch, executor=False)


def send_from_executor(module: Any, patch: Patch) -> None:
    _hook_wrapper(module._ExceptionWithTraceback, patch, executor=True)


def _hook_wrapper(wrapper: type, patch: Patch, *, executor: bool) -> None:
    def initialise(_original: Any, self: Any, exc: BaseException, tb: Any) -> None:
        pickler = sys.modules["multiprocessing.reduction"].ForkingPickler
        self.exc, self.tb = exc, ""
        self.sealed = seal(exc, dialect_of_class(pickler))
        if executor:
            self.sealed = step(DELIVERY, None, Call(self.sealed))
            set_traceback(exc, None)  # The worker holds on to its last failure.

    def reduce(original: Any, self: Any) -> Reduction:
        return vars(self).get("sealed") or original(self)  # type: ignore[no-any-return]

    patch.around(wrapper, "__init__", initialise, "self", "exc", "tb")
    patch.around(wrapper, "__reduce__", reduce)


def receive_falsy(module: Any, patch: Patch) -> None:
    """Older executors ask ``if exception:``, and so call a falsy failure a success."""

    def process_result_item(original: Any, self: Any, result_item: Any) -> Any:
        exc = getattr(result_item, "exception", None)
        ours = isinstance(exc, BaseException) and meta_of(exc).origin is not None
        if ours and or_else(False, bool, exc) is False:
            work = self.pending_work_items.get(result_item.work_id)
            if work is not None:
                result_item.exception = None
                _fail_instead(work.future, exc)
        return original(self, result_item)

    manager = module._ExecutorManagerThread
    patch.around(manager, "process_result_item", process_result_item, "self", "result_item")


def _fail_instead(future: Any, exc: Any) -> None:
    def get_result() -> None:
        raise exc

    future.set_result = lambda _: future.set_exception(exc)
    future._Future__get_result = get_result
