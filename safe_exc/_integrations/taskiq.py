"""taskiq stores a failure's class and ``args``, and its caller calls that class with them."""

import contextvars
import pickle
from typing import Any

from ..integrations import Patch, add_cause, hook, pack_stored, unhooked
from ._shared import log_hook
from ._stores import described, job_labels, log_beside, to_store

# From this size of ``args`` our form may have been cut, where taskiq's own is whole.
LARGE = 40_000

# The result that this asyncio task is about to store, and its labels. A result that the program
# itself serializes, perhaps for an outside client, stays as it was.
_failed: contextvars.ContextVar[tuple[Any, dict[str, str]]] = contextvars.ContextVar(
    "safe_exc.taskiq", default=(None, {})
)


@hook("taskiq", "taskiq.receiver.receiver")
def name_the_job(module: Any, patch: Patch) -> None:
    async def run_task(
        original: Any, self: Any, target: Any, message: Any, *args: Any, **kwargs: Any
    ) -> Any:
        result = await original(self, target, message, *args, **kwargs)
        if result.is_err:
            _failed.set((result, job_labels(message.task_name, message.task_id)))
        return result

    patch.around(module.Receiver, "run_task", run_task, "self", "target", "message")


@hook("taskiq", "taskiq.result.result")
def send(module: Any, patch: Patch) -> None:
    def prepare_exception(original: Any, exc: BaseException, coder: Any) -> Any:
        result, labels = _failed.get()
        if result is None or result.error is not exc or coder is pickle:
            return original(exc, coder)
        theirs = described(lambda each: original(each, coder).model_dump(), exc)
        stored = pack_stored(exc, theirs, labels=labels, keep=("exc_type", "exc_module"), log=False)
        if "safe_exc" in result.labels:  # The program's own middleware has stored it.
            stored.pop("safe_exc", None)
        return stored

    def get_state(original: Any, self: Any) -> Any:
        result, labels = _failed.get()
        if result is not self or (exc := self.error) is None:
            return original(self)
        with unhooked():
            state = original(self)
        self.error = exc  # taskiq has put its own form there.
        fields = {**state["__dict__"], "error": to_store(exc, pickle.dumps, labels)}
        return {**state, "__dict__": fields}

    patch.around(module, "prepare_exception", prepare_exception, "exc", "coder")
    patch.around(module.TaskiqResult, "__getstate__", get_state, "self")


@hook("taskiq", "taskiq.result.result", side="caller")
def receive(module: Any, patch: Patch) -> None:
    def exception_to_python(original: Any, exc: Any) -> Any:
        theirs = original(exc)
        if not isinstance(exc, dict) or theirs is None:
            return theirs
        cause = theirs.__cause__
        add_cause(theirs, exc)
        # We make only a stand-in for a class such as ``SystemExit`` or ``CancelledError``.
        is_better = isinstance(theirs, Exception) and len(repr(exc.get("exc_message"))) < LARGE
        return theirs.__cause__ if theirs.__cause__ is not cause and is_better else theirs

    patch.around(module, "exception_to_python", exception_to_python, "exc")


@log_hook("taskiq", "taskiq.receiver.receiver")
def log_each_try(module: Any, patch: Patch) -> None:
    def labels_in(variables: Any) -> dict[str, str]:
        return job_labels(variables["message"].task_name, variables["message"].task_id)

    log_beside(module.logger, patch, "run_task", labels_in)
