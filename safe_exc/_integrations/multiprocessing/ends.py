"""Log a process that raises or dies, even if nobody asks, and even without ``crashes``."""

import os
import signal
import weakref
from typing import Any

from ..._crashes.death import death_of
from ..._crashes.parent import is_ending, story_of
from ..._crashes.story import Story
from ..._traceback.dump import CONTROL_C, WINDOWS_CODES
from ...integrations import Patch, ignore_errors, log_failure
from .._deaths import is_plain, kind_of
from .._shared import error_that_ends_the_process, loaded, log_hook, traceback_of

# These engines kill healthy workers in ways that we cannot see.
_KILLERS = "joblib", "loky", "pebble"
# Every other engine gives its workers exit codes of its own.
_WITHOUT_CODES = "", "multiprocessing", "multiprocess", "concurrent"


@log_hook("multiprocessing", "multiprocessing.process")
@log_hook("multiprocess", "multiprocess.process")
@log_hook("celery", "billiard.process")
def log_each_end(module: Any, patch: Patch) -> None:
    # By process: its engine's package, or "" for a plain one. Starting it deletes its target.
    watched: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()

    def start(original: Any, self: Any) -> None:
        watched[self] = "" if is_plain(self) else kind_of(self)[0]
        original(self)

    def end(original: Any, self: Any) -> None:
        """An engine ends all of its workers when one has died, even that one."""
        if self._popen is not None and not is_ending(self._popen):
            watched.pop(self, None)
        original(self)

    def look_at(process: Any) -> None:
        status = getattr(process._popen, "returncode", None)
        is_ours = process._parent_pid == os.getpid()  # A fork inherits its parent's table.
        if status and is_ours and (engine := watched.pop(process, None)) is not None:
            with ignore_errors():
                story = story_of(process.pid) or Story(process.pid, status)
                if _is_a_death(story, engine):
                    death_of(story)

    def join(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        look_at(self)

    def cleanup(original: Any) -> None:
        """It forgets the processes that have ended, whenever one starts, and at exit."""
        before = [reference() for reference in watched.keyrefs()]  # Another thread may add one.
        original()
        for process in before:
            if process is not None:
                look_at(process)

    def print_exc(original: Any, *args: Any, **kwargs: Any) -> Any:
        if (error := error_that_ends_the_process()) is not None:
            frame = traceback_of(error).tb_frame
            if frame.f_globals is vars(module) and is_plain(frame.f_locals["self"]):
                log_failure(error)
        return original(*args, **kwargs)

    patch.around(module.BaseProcess, "start", start, "self")
    patch.around(module.BaseProcess, "join", join, "self")
    patch.around(module, "_cleanup", cleanup)
    patch.around(loaded("traceback"), "print_exc", print_exc)
    for name in vars(module.BaseProcess).keys() & {"terminate", "kill"}:
        patch.around(module.BaseProcess, name, end, "self")


def _is_a_death(story: Story, engine: str) -> bool:
    """Whether nobody meant it to end so. Code 1 may follow an exception, which it has logged."""
    status = story.status or 0
    if status in WINDOWS_CODES:
        return status != CONTROL_C
    if status < 0:
        may_be_the_engines = engine in _KILLERS and -status == getattr(signal, "SIGKILL", None)
        return -status not in (signal.SIGTERM, signal.SIGINT) and not may_be_the_engines
    if engine not in _WITHOUT_CODES:
        return False
    is_known_not_to_have_raised = not engine and story.phase and story.raised is None
    return status > 1 or bool(status and is_known_not_to_have_raised)
