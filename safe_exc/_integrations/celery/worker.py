"""A Celery worker swaps a failure for an ancestor, and sends that to its parent with its text."""

import pickle
from typing import Any

from ... import dumps, loads, sanitize
from ..._installed import INSTALLED
from ...integrations import Patch, hook, ignore_errors, log_failure, own_exceptions, redact
from .._shared import loaded, log_hook

own_exceptions("celery", "billiard")
INSTALLED.task_bodies["celery", "Task"] = INSTALLED.task_bodies["celery", "Proxy"] = ("run",)


def _is_failure(exc: object) -> bool:
    own = str(type(exc).__module__).partition(".")[0] in ("celery", "billiard")
    return isinstance(exc, BaseException) and not own


def labels_for(task_id: object, request: Any) -> dict[str, str]:
    task = loaded("celery._state").get_current_task()
    name = getattr(request, "task", None) or getattr(task, "name", None)
    labels = {"task": name, "task_id": task_id, "worker": getattr(request, "hostname", None)}
    return {key: str(value) for key, value in labels.items() if value is not None}


def pickleable(original: Any, exc: Any) -> Any:
    """The pool's pipe takes the exception to its parent, where every value must load."""
    if not _is_failure(exc):
        return original(exc)
    with ignore_errors():
        pickle.loads(pickle.dumps(sanitize(exc)))
        return exc
    return sanitize(loads(dumps(exc)))


@hook("celery", "celery.app.trace")
@hook("celery", "celery.exceptions")  # For ``retry(exc=...)``.
def keep_exception(module: Any, patch: Patch) -> None:
    if module.__name__ == "celery.app.trace" or hasattr(module, "get_pickleable_exception"):
        patch.around(module, "get_pickleable_exception", pickleable, "exc")
    else:
        patch.needless()


@hook("celery", "billiard.einfo")
def send_to_the_parent(module: Any, patch: Patch) -> None:
    """A pool's process tells its parent of a failure, and that puts the text into an event."""

    def reduce_wrapper(original: Any, self: Any) -> Any:
        rebuild, (exc, text) = original(self)
        return rebuild, (exc, redact(exc, text))

    def reduce_info(original: Any, self: Any, protocol: int) -> Any:
        func, args, state, *rest = original(self, protocol)
        exc = self.exception
        if isinstance(exc, module.ExceptionWithTraceback):
            exc = exc.exc
        return func, args, {**state, "traceback": redact(exc, self.traceback)}, *rest

    patch.around(module.ExceptionWithTraceback, "__reduce__", reduce_wrapper, "self")
    patch.around(module.ExceptionInfo, "__reduce_ex__", reduce_info)


@log_hook("celery", "celery.app.trace")
def log_each_try(module: Any, patch: Patch) -> None:
    """Celery calls these even if it stores no result."""

    def handle(original: Any, self: Any, task: Any, req: Any, *args: Any, **kwargs: Any) -> Any:
        exc = self.retval.exc if isinstance(self.retval, module.Retry) else self.retval
        if isinstance(exc, BaseException):  # A task may ask to be retried with no failure.
            log_failure(exc, labels=labels_for(req.id, req))
        return original(self, task, req, *args, **kwargs)

    for name in "handle_failure", "handle_retry":
        patch.around(module.TraceInfo, name, handle, "self", "task", "req")


@log_hook("celery", "celery.worker.consumer.consumer")
def log_an_unknown_task(module: Any, patch: Patch) -> None:
    def on_unknown_task(original: Any, self: Any, body: Any, message: Any, exc: Any) -> Any:
        log_failure(exc, labels={"task": str((message.headers or {}).get("task", ""))})
        return original(self, body, message, exc)

    parameters = "self", "body", "message", "exc"
    patch.around(module.Consumer, "on_unknown_task", on_unknown_task, *parameters)
