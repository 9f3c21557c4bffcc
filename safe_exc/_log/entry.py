"""What the log says about one failure."""

import sys
import time
from typing import Any

from .._json.write import to_dict_for_store
from .._model.engines import wrapped_cause
from .._model.fingerprint import class_name, digest, places_of
from .._model.native import traceback_of
from .._model.origin import first_sender, is_received, task_in, this_process, with_task
from .._model.record import Labels
from .._policy.gate import Gate
from .._policy.policy import STORED_JSON, Policy
from .._policy.redaction import redacted
from .._traceback.sites import WORKER
from .._traceback.stack import stack_of
from .._traceback.task import tasks_own, without_the_engine
from .._util.attempt import or_else, shorten
from .._util.errors import WorkerDied
from .logged import FORMAT, VERSION

# The size of a failure's document, and the length of each name beside it.
MAX_FAILURE, MAX_NAME = 64_000, 200


class Entry:
    def __init__(
        self, exc: BaseException, labels: Labels, policy: Policy | None, *, is_death: bool
    ) -> None:
        self._exc, self._policy, self._is_death = exc, policy, is_death
        self._gate = Gate(STORED_JSON, exc, policy, sys.exc_info()[1])
        self._places, self._labels = places_of(exc), labels

    def is_passed_on(self) -> bool:
        """Whether another worker has sent it here, or it is a death that has its own entry."""
        if self._is_death:
            return False
        exc, rules = wrapped_cause(self._exc) or self._exc, self._gate.rules
        if any(function == WORKER for _, function in places_of(exc)):
            return True
        has_no_such_frame = isinstance(exc, WorkerDied) or not (rules.origin and rules.frames)
        return has_no_such_frame and is_received(exc)

    def heading(self) -> dict[str, Any]:
        """Return the fields that a whole record shares with a count."""
        sender = first_sender(self._exc) if self._is_death else this_process()
        is_shown = sender is not None and self._gate.rules.origin
        # A dead worker's frames start with those of the parent that forked it.
        own = tasks_own(self._places) if self._is_death else without_the_engine(self._places)
        return {
            "format": FORMAT,
            "version": VERSION,
            "time": _now(),
            "host": self._allowed(sender[0]) if sender and is_shown else None,
            "task": self._task() if is_shown else None,
            "class": shorten(class_name(self._exc), MAX_NAME),
            "fingerprint": digest(class_name(self._exc), own),
            "count": 1,
        }

    def whole(self, heading: dict[str, Any]) -> dict[str, Any]:
        """Return `heading` with the failure itself, if that can be described."""
        task = self._task()
        labels = {**({"task": task} if task else {}), **self._labels}
        document = or_else(None, to_dict_for_store, self._exc, labels, MAX_FAILURE, self._policy)
        return heading if document is None else {**heading, "failure": document}

    def _task(self) -> str | None:
        labels, tb = {**self._labels, **self._gate.rules.labels}, traceback_of(self._exc)
        if self._is_death:
            name = getattr(self._exc, "task", None)
        elif tb is None or not self._gate.rules.frames:
            name = task_in(labels, [])
        else:
            name = task_in(with_task(stack_of(tb), labels), self._places)
        return name and self._allowed(name)

    def _allowed(self, name: str) -> str:
        """The policy's ``redact`` sees these, as it does in the line of a ``<worker>`` frame."""
        return shorten(redacted(self._gate.rules.redact, None, name), MAX_NAME)


def _now() -> str:
    seconds, milliseconds = divmod(time.time_ns() // 10**6, 1000)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{milliseconds:03}Z"
