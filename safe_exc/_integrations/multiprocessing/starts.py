"""A ``Pool`` whose workers fail as they start replaces them for ever, and its tasks wait.

A later start may yet succeed, so we wait a while too. Then the tasks that are waiting fail.
"""

import inspect
import threading
import time
import weakref
from typing import Any

from ..._crashes.death import death_of
from ..._crashes.journal import SERVING, STARTING
from ..._crashes.parent import story_of, story_so_far
from ..._crashes.story import Story
from ..._hooks.on_error import FailedCall, on_error
from ...integrations import Patch, hook, ignore_errors
from .._initializers import has_initialized, raised_by
from .._unloaded import numbers_in

# A round is over when every worker that was alive at its start has failed to start. Tasks fail
# after this many in a row, and after some seconds: more for an error, which is more likely to pass.
MIN_ROUNDS = 3
SECONDS_FOR_AN_ERROR, SECONDS_FOR_A_DEATH = 8.0, 3.0

# By a pool's queue of answers, where crashes are watched: each task that has been sent and not
# answered, with the death that has lost it, if any.
UNANSWERED: weakref.WeakKeyDictionary[Any, dict[Any, BaseException | None]]
UNANSWERED = weakref.WeakKeyDictionary()


class _Streak:
    """The failed starts of one pool, since a worker last ended in any other way."""

    def __init__(self) -> None:
        self.began_at = self.round_ended_at = time.monotonic()
        self.rounds = 0
        self.in_this_round: list[Any] = []
        self.raised: BaseException | None = None

    def is_hopeless(self, living: list[Any]) -> bool:
        """Count a failed start. A worker that is slow to start, or at work, holds the round up."""
        if any(process in living for process in self.in_this_round):
            return False
        self.in_this_round, self.round_ended_at = living.copy(), time.monotonic()
        self.rounds += 1
        patience = SECONDS_FOR_A_DEATH if self.raised is None else SECONDS_FOR_AN_ERROR
        return self.rounds > MIN_ROUNDS and self.round_ended_at - self.began_at >= patience


# By the thread that replaces a pool's workers.
_streaks: weakref.WeakKeyDictionary[threading.Thread, _Streak] = weakref.WeakKeyDictionary()


@hook("multiprocessing", "multiprocessing.pool")
@hook("multiprocess", "multiprocess.pool")
def give_up_on_failed_starts(module: Any, patch: Patch) -> None:
    """Count the workers that end. The pool looks after each answer, so ``around`` is too slow."""
    bare = module.Pool._join_exited_workers
    names = list(inspect.signature(module.Pool._handle_workers).parameters)
    where = [names.index(name) for name in ("cache", "inqueue", "outqueue")]

    def join_exited_workers(workers: list[Any]) -> Any:
        before = workers.copy()
        if has_joined := bare(workers):
            with ignore_errors():
                thread: Any = threading.current_thread()
                ended = [process for process in before if process not in workers]
                if (died := _why_to_give_up(thread, ended, workers)) is not None:
                    _fail_waiting_tasks(died, *(thread._args[index] for index in where))
        return has_joined

    def explain_timeout(call: FailedCall) -> None:
        if type(call.error) is module.TimeoutError and (pool := call.args[0]._pool) is not None:
            streak = _streaks.get(pool._worker_handler)
            began_waiting_at = time.monotonic() - call.seconds
            is_failing = streak and streak.rounds > 1 and streak.round_ended_at >= began_waiting_at
            if streak and is_failing and not any(map(_is_serving, pool._pool.copy())):
                call.error.__cause__ = streak.raised

    patch.attribute(module.Pool, "_join_exited_workers", staticmethod(join_exited_workers))
    on_error(patch, module.ApplyResult, "get", explain_timeout)
    on_error(patch, module.IMapIterator, "next", explain_timeout)


def _is_serving(process: Any) -> bool:
    story = story_so_far(process.pid)
    return has_initialized(process) or (story is not None and story.phase == SERVING)


def _why_to_give_up(thread: Any, ended: list[Any], living: list[Any]) -> BaseException | None:
    for process in ended:
        raised, story = raised_by(process), story_so_far(process.pid)
        if raised is None and (story is None or story.phase != STARTING):
            _streaks.pop(thread, None)
            return None
    streak = _streaks.setdefault(thread, _Streak())
    streak.raised = raised
    if not streak.is_hopeless(living) or any(map(_is_serving, living)):
        return None
    last = story_of(process.pid) or Story(process.pid, process.exitcode, STARTING)
    died = death_of(last, log=raised is None)  # The worker has logged what it raised.
    died.__cause__ = raised
    return died


def _fail_waiting_tasks(died: BaseException, jobs: Any, tasks: Any, answers: Any) -> None:
    if not tasks._rlock.acquire(False):  # A worker has started after all.
        return
    try:
        while tasks._reader.poll(0.05):  # The pool may be about to write the next.
            job, part = numbers_in(tasks._reader.recv_bytes())
            UNANSWERED.get(answers, {}).pop((job, part), None)
            if job in jobs:
                jobs[job]._set(part, (False, died))
    finally:
        tasks._rlock.release()
