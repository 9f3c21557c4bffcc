"""Make the ``WorkerDied`` that tells a worker's story."""

import linecache
import os
import pickle
import signal
from collections.abc import Iterable
from typing import Any

from .._installed import INSTALLED, complete_policy
from .._log.failures import log_death
from .._model.metadata import attach_metadata
from .._model.origin import this_process
from .._pickle.message import dumps, loads
from .._traceback.display import locate
from .._traceback.dump import FATAL_SIGNALS, WINDOWS_CODES, Frame
from .._traceback.sites import CallSite
from .._traceback.source import SourceFile, excerpt, read_file
from .._traceback.stack import Stack
from .._util.attempt import or_else
from .._util.containers import Cache
from .._util.errors import WorkerDied
from .._util.lock import LOCK
from .facts import last_part, limits_as_policy, limits_that_apply
from .journal import LOADING, STARTING
from .parent import is_ending, wait_for_end, watch_of
from .story import Story

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
# The frames of our hooks are left out, as they are from any failure.
_HOOKS = tuple(
    os.path.join(_PACKAGE, name, "")
    for name in ("_crashes", "_decorator", "_hooks", "_integrations", "_switch")
)
# By host and pid. Several errors can tell of one death.
_logged: Cache[tuple[str, int], bool] = Cache(256)


def death_of(
    story: Story, *, ended_for: str = "", others: Iterable[Story] = (), log: bool = True
) -> BaseException:
    """Return the ``WorkerDied`` that tells `story`, and `log` it the first time.

    `ended_for` is why the engine ended the worker, if it did. `others` died at about that time.

    The result has passed the gate, as a failure that the worker had sent would have.
    """
    tasks, number = _likely_tasks(story), _signal_of(story)
    died = WorkerDied(
        f"The worker {_what_happened(story, ended_for)}",
        signal=number,
        exit_code=story.status if number is None else None,
        task=tasks[0] if len(tasks) == 1 else None,
    )
    if notes := [f"Another worker {_what_happened(other, '')}" for other in others]:
        vars(died)["__notes__"] = notes
    frames = [frame for frame in story.thread.frames if not frame.file.startswith(_HOOKS)]
    died.__traceback__ = Stack(map(_site_of, frames)).to_traceback()

    functions = {*map(last_part, story.tasks), *(frame.function for frame in frames)}
    complete_policy()
    may_be_more = story.thread.frames and not story.thread.is_whole
    applying = limits_that_apply(story.facts.get("limits", ()), None if may_be_more else functions)
    labels = story.labels | {k: v for each in applying for k, v in each.get("labels", {}).items()}
    host = story.host or this_process()[0]
    attach_metadata(died).origin = host, story.pid, *([labels] if labels else ())
    sent = loads(dumps(died, policy=limits_as_policy(applying)))
    if log and INSTALLED.options.logs and _is_news(host, story.pid):
        log_death(sent)
    return sent


def _is_news(host: str, pid: int) -> bool:
    with LOCK:
        is_known = pid and (host, pid) in _logged
        return not is_known and _logged.put((host, pid), True)


def failure_of(process: Any) -> BaseException | None:
    """Return why a ``multiprocessing.Process`` failed, or None if it exited with code 0.

    That is the exception that it raised, or else a ``WorkerDied``. If it was started without
    ``install(crashes=True)``, that has only the signal or the exit code.
    """
    if not hasattr(process, "_popen"):
        kind = type(process).__qualname__
        raise TypeError(f"failure_of() takes a Process, but got a value of type {kind}")
    popen, watch = process._popen, watch_of(process)
    if popen is None and watch is None:
        problem = "is closed" if getattr(process, "_closed", False) else "has not been started"
        raise ValueError(f"failure_of() takes a process that has ended, but this one {problem}")
    if popen is not None and not (is_ending(popen) and wait_for_end(popen)):
        raise ValueError("failure_of() takes a process that has ended, but this one is running")
    story = (watch and watch.story()) or Story(popen.pid, popen.returncode)
    return None if story.status == 0 else failure_in(story)


def failure_in(story: Story, *, may_unpickle: bool = True) -> BaseException:
    """Return the exception that ended a process, or else its ``WorkerDied``.

    The program may have meant to end it, so it is for another hook to log that.
    """
    document, _, pickled = (story.raised or b"").partition(b"\n")
    load, data = (pickle.loads, pickled) if may_unpickle else (_from_json, document)
    raised = data and or_else(None, load, data)
    return raised if isinstance(raised, BaseException) else death_of(story, log=False)


def _from_json(document: bytes) -> BaseException:
    import json  # Only a failure pays for loading these.

    from .._json.read import from_dict

    return from_dict(json.loads(document))


def _signal_of(story: Story) -> int | None:
    if story.status is None or story.status >= 0:
        return None
    return next((each for each in signal.Signals if each == -story.status), -story.status)


def _likely_tasks(story: Story) -> list[str]:
    """Name the tasks that it may have died in. Where it ran several, the frames can say which."""
    functions = {frame.function for frame in story.thread.frames}
    return [task for task in story.tasks if last_part(task) in functions] or list(story.tasks)


def _what_happened(story: Story, ended_for: str) -> str:
    number = _signal_of(story)
    name = getattr(number, "name", f"signal {number}")
    if ended_for:
        how = f"was ended for {ended_for}"
    elif story.status is None:
        how = "ended abruptly"
    elif story.status in WINDOWS_CODES:
        how = f"died of 0x{story.status:X} ({WINDOWS_CODES[story.status]})"
    elif number is None:
        how = f"exited with code {story.status}"
        how += f" (0x{story.status:X})" if story.status >> 31 else ""  # As Windows lists them.
    else:
        how = f"died of {name}" + (f" ({FATAL_SIGNALS[name]})" if name in FATAL_SIGNALS else "")
    if tasks := _likely_tasks(story):
        how += f" while running {' or '.join(tasks)}"
    elif story.phase == STARTING:
        how += " while starting"
    elif story.phase == LOADING:
        how += " while loading its task"
    return how + (", probably out of memory" if story.memory_ran_out and not ended_for else "")


def _site_of(frame: Frame) -> CallSite:
    """Make a site with its source, which is here, since a worker is on its parent's machine."""
    is_readable = frame.file in linecache.cache or locate(frame.file)[1] is not None
    file = read_file(frame.file) if is_readable else SourceFile(())
    line = frame.line
    return CallSite(
        filename=frame.file,
        module=None,
        version=file.version,
        name=frame.function,
        qualname=None,
        first_line=line or 0,
        lineno=line,
        line=line,
        end_line=line,
        column=None,
        end_column=None,
        text=(excerpt(file.lines, line, line) or None) if line else None,
    )
