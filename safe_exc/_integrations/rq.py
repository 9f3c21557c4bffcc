"""RQ stores a failure's printed traceback, or one line if the job's "work-horse" has died."""

import os
import sys
import traceback
import weakref
from typing import Any

from .._crashes.death import death_of
from .._crashes.parent import inherited_journal, starting_worker, story_of, story_so_far
from .._crashes.story import Story
from .._crashes.worker import start_recording
from .._installed import INSTALLED, complete_policy
from ..integrations import Patch, hook, ignore_errors, log_failure, redact
from ._deaths import TOO_SLOW, crash_hook
from ._shared import log_hook


def _labels(job: Any) -> dict[str, str]:
    with ignore_errors():  # A job that does not load has no name.
        return {"task": job.func_name, "job": job.id}
    return {"job": job.id}


@hook("rq", "rq.job")
def send(module: Any, patch: Patch) -> None:
    """RQ stores a failure while it is handling it. Otherwise its text is about no exception."""
    from ..integrations import pack_stored  # Only a program that uses RQ pays for loading it.

    def handle_failure(original: Any, self: Any, exc_string: str, *args: Any, **kwargs: Any) -> Any:
        exc = sys.exc_info()[1]
        if exc is not None and "safe_exc" in self.meta:  # The job's own callback has stored it.
            exc_string = redact(exc, exc_string, stored=True)
        elif exc is not None:
            exc_string = pack_stored(exc, exc_string, labels=_labels(self), log=False)
        return original(self, exc_string, *args, **kwargs)

    def send_webhooks(original: Any, self: Any, status: Any, *, exc_string: Any = None) -> Any:
        exc = sys.exc_info()[1]
        allowed = exc_string if exc is None else redact(exc, exc_string, stored=True)
        return original(self, status, exc_string=allowed)

    patch.around(module.Job, "_handle_failure", handle_failure, "self", "exc_string")
    if hasattr(module.Job, "send_webhooks"):
        patch.around(module.Job, "send_webhooks", send_webhooks, "self", "status", "exc_string")


@log_hook("rq", "rq.worker.base")
def log_each_try(module: Any, patch: Patch) -> None:
    def handle_exception(original: Any, self: Any, job: Any, *exc_info: Any) -> Any:
        log_failure(exc_info[1], labels=_labels(job))
        return original(self, job, *exc_info)

    patch.around(module.BaseWorker, "handle_exception", handle_exception, "self", "job")


# DEAD WORK-HORSES


class _Horse:
    """Stands for a ``Popen``. It is RQ that waits for the process."""

    returncode: int | None = None
    # Where it was when RQ killed it.
    stuck: Story | None = None

    def __init__(self, pid: int) -> None:
        self.pid = pid

    def poll(self) -> int | None:
        return self.returncode


@crash_hook("rq", "rq.worker.worker_classes")
def explain_a_dead_horse(module: Any, patch: Patch) -> None:
    from ..integrations import pack_stored

    # By worker: its latest horse, and a death that it is about to store.
    horses: weakref.WeakKeyDictionary[Any, _Horse] = weakref.WeakKeyDictionary()
    deaths: weakref.WeakKeyDictionary[Any, BaseException] = weakref.WeakKeyDictionary()

    def fork_work_horse(original: Any, self: Any, job: Any, *args: Any) -> None:
        with starting_worker(is_passed_on=True) as watch:
            original(self, job, *args)
            horses[self] = _Horse(self.horse_pid)
            watch.has_started(horses[self], job)

    def main_work_horse(original: Any, self: Any, job: Any, *args: Any) -> None:
        if (file := inherited_journal()) is not None:
            with ignore_errors():
                start_recording(file)
                complete_policy()
                INSTALLED.recorder.begin([job.func_name])
        original(self, job, *args)

    def kill_horse(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        if (horse := horses.get(self)) is not None:
            horse.stuck = story_so_far(horse.pid, with_stack=True)
        original(self, *args, **kwargs)

    def wait_for_horse(original: Any, self: Any) -> Any:
        _, status, _ = waited = original(self)
        if status is not None and (horse := horses.get(self)) is not None:
            horse.returncode = os.waitstatus_to_exitcode(status)
            story_of(horse.pid)  # This closes its journal.
        return waited

    def horse_killed(original: Any, self: Any, job: Any, pid: Any, status: Any, *args: Any) -> None:
        """RQ gives no status for a horse that it has killed, well past the job's time limit."""
        original(self, job, pid, status, *args)
        horse = horses.get(self) or _Horse(pid)  # A ``SpawnWorker`` does not fork.
        if status is None and horse.stuck is not None:
            deaths[self] = death_of(horse.stuck, ended_for=TOO_SLOW)
        elif story := story_of(horse.pid, status and os.waitstatus_to_exitcode(status)):
            deaths[self] = death_of(story)

    def handle_job_failure(original: Any, self: Any, job: Any, *args: Any, **kwargs: Any) -> Any:
        if (died := deaths.pop(self, None)) is not None:
            text = "".join(traceback.format_exception(died))
            kwargs["exc_string"] += f"\n{pack_stored(died, text, labels=_labels(job))}"
        return original(self, job, *args, **kwargs)

    patch.around(module.Worker, "fork_work_horse", fork_work_horse, "self", "job")
    patch.around(module.Worker, "main_work_horse", main_work_horse, "self", "job")
    patch.around(module.Worker, "kill_horse", kill_horse, "self")
    patch.around(module.Worker, "wait_for_horse", wait_for_horse, "self")
    patch.around(module.Worker, "handle_work_horse_killed", horse_killed, "self", "job", "retpid")
    patch.around(module.Worker, "handle_job_failure", handle_job_failure, "self", "job")
