"""A Celery worker's main process makes the error for a dead child, and stores it as the result.

With a cause, that error takes the story to the caller as any stored failure does.
"""

import contextvars
import sys
from collections.abc import Iterable
from typing import Any

from ..._crashes.facts import name_of_task
from ..._crashes.handlers import SHARED
from ..._crashes.parent import notice_reaped, story_of, story_so_far
from ..._crashes.story import Story
from ..._installed import INSTALLED
from ...integrations import Patch
from .._deaths import TOO_SLOW, blame, crash_hook, worker

# While the pool fails a job: the class of its errors, the story, and why it ends the worker.
_failing: contextvars.ContextVar[tuple[type, Story | None, str] | None] = contextvars.ContextVar(
    "safe_exc.celery.death", default=None
)


@worker("Worker", "billiard", "celery")
def leave_to_the_hook(*_: Any) -> None:
    """The worker makes the function that gets its tasks later, so `explain_in_pool` wraps that."""


def _names_in(request: Any) -> Iterable[str]:
    _, (_, _, func, args, _) = request
    if getattr(func, "__module__", None) == "celery.app.trace":
        func = sys.modules["celery"].current_app.tasks[args[0]].run
    return (name_of_task(func),)


def _explain(error: object) -> None:
    kind, story, ended_for = _failing.get() or ((), None, "")
    if isinstance(error, BaseException) and isinstance(error, kind) and error.__cause__ is None:
        blame(error, story, ended_for=ended_for)


@crash_hook("celery", "billiard.pool")
def explain_in_pool(module: Any, patch: Patch) -> None:
    def make_child_methods(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if INSTALLED.recorder is not None:
            self.wait_for_job = INSTALLED.recorder.noting(self.wait_for_job, _names_in)

    def reset_signals(original: Any, *args: Any, **kwargs: Any) -> None:
        with SHARED.on_top():
            original(*args, **kwargs)

    def join_exited_workers(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        notice_reaped(self._pool)
        return original(self, *args, **kwargs)

    def mark_as_worker_lost(original: Any, self: Any, job: Any, exitcode: int) -> Any:
        # A job of several parts has a worker for each. The dead one has left the pool.
        pids = [pid for pid in job.worker_pids() if pid not in (each.pid for each in self._pool)]
        story = story_of(pids[-1], exitcode) if pids else None
        token = _failing.set((module.WorkerLostError, story, ""))
        try:
            return original(self, job, exitcode)
        finally:
            _failing.reset(token)

    def on_hard_timeout(original: Any, self: Any, job: Any) -> Any:
        story = None if job.ready() else story_so_far(job._worker_pid, with_stack=True)
        token = _failing.set((module.TimeLimitExceeded, story, TOO_SLOW))
        try:
            return original(self, job)
        finally:
            _failing.reset(token)

    def initialise_info(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        _explain(sys.exc_info()[1])
        original(self, *args, **kwargs)

    patch.around(module.Worker, "_make_child_methods", make_child_methods, "self")
    patch.around(module, "reset_signals", reset_signals)
    patch.around(module.Pool, "mark_as_worker_lost", mark_as_worker_lost, "self", "job", "exitcode")
    patch.around(module.Pool, "_join_exited_workers", join_exited_workers, "self")
    patch.around(module.TimeoutHandler, "on_hard_timeout", on_hard_timeout, "self", "job")
    patch.around(module.ExceptionInfo, "__init__", initialise_info, "self")


@crash_hook("celery", "billiard.common")
def note_the_signal(module: Any, patch: Patch) -> None:
    """A worker's handler turns most signals into an exit, with a code that does not name them."""

    def shutdown_cleanup(original: Any, signum: int, frame: Any) -> None:
        if INSTALLED.recorder is not None and not module._should_have_exited[0]:
            INSTALLED.recorder.is_ending(-signum)
            SHARED.write_stack()
        original(signum, frame)

    patch.around(module, "_shutdown_cleanup", shutdown_cleanup, "signum", "frame")


@crash_hook("celery", "celery.backends.base")
def explain_in_store(module: Any, patch: Patch) -> None:
    """For a time limit, Celery stores an error of its own making, and not the pool's."""

    def mark_as_failure(original: Any, self: Any, task_id: str, exc: Any, *a: Any, **k: Any) -> Any:
        _explain(exc)
        return original(self, task_id, exc, *a, **k)

    patch.around(module.Backend, "mark_as_failure", mark_as_failure, "self", "task_id", "exc")
