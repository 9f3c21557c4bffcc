"""Huey stores a failure's repr and its printed traceback, and raises ``TaskException``."""

import copy
import sys
from typing import Any

from ..integrations import Patch, add_cause, hook, log_failure, pack_stored
from ._shared import log_hook, traceback_of
from ._stores import described, job_labels, to_store


@hook("huey", "huey.api")
def send(module: Any, patch: Patch) -> None:
    def build_error_result(original: Any, self: Any, task: Any, exception: BaseException) -> Any:
        theirs = described(lambda exc: original(self, task, exc), exception)
        labels = job_labels(task.name, task.id)
        return pack_stored(exception, theirs, labels=labels, keep=("task_id", "retries"), log=False)

    patch.around(module.Huey, "build_error_result", build_error_result, "self", "task", "exception")


@hook("huey", "huey.api")
def send_to_a_handler(module: Any, patch: Patch) -> None:
    """A task that was given to ``error()`` gets the failure as its last argument."""

    def serialize_task(original: Any, self: Any, task: Any) -> Any:
        *args, exc = task.args or (None,)
        if isinstance(exc, BaseException) and traceback_of(exc) is not None:
            task = copy.copy(task)
            task.args = *args, to_store(exc, self.serializer.serialize, {})
        return original(self, task)

    patch.around(module.Huey, "serialize_task", serialize_task, "self", "task")


@hook("huey", "huey.exceptions", side="caller")
def receive(module: Any, patch: Patch) -> None:
    def initialise(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        add_cause(self, self.metadata)

    patch.around(module.TaskException, "__init__", initialise, "self", "metadata")


@log_hook("huey", "huey.api")
def log_each_try(module: Any, patch: Patch) -> None:
    def emit(original: Any, self: Any, signal: str, task: Any, *args: Any, **kwargs: Any) -> Any:
        if signal in ("error", "timeout") and (exc := sys.exc_info()[1]) is not None:
            log_failure(exc, labels=job_labels(task.name, task.id))
        return original(self, signal, task, *args, **kwargs)

    patch.around(module.Huey, "_emit", emit, "self", "signal", "task")
