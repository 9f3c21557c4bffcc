"""A plain ``Process`` only prints what it raises, and its parent sees the end of a pipe.

The process writes that exception to its journal. The parent notes which processes get each end of a
pipe. When the other end fails, it looks in their journals for the cause.
"""

import collections
import functools
import itertools
import os
import pickle
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from ..._crashes.death import failure_in
from ..._crashes.journal import STATE
from ..._crashes.parent import Watch, is_ending, watch_of
from ..._crashes.story import Story
from ..._hooks.on_error import FailedCall, on_error
from ..._installed import INSTALLED
from ..._util.attempt import or_else, tries_for
from ..._util.cpython import IS_WINDOWS
from ...integrations import Patch, ignore_errors, wrap
from .._deaths import crash_hook, is_plain
from .._shared import error_that_ends_the_process, loaded

# The state of a process that last closed a pipe while it handled an exception, as ``finally`` does.
UNWINDING = 1
# How many seconds its parent then waits to see whether that exception ends it.
WAIT_FOR_EXCEPTION = 0.5
# We remember this many processes for an end, and look at this many items of an argument.
MAX_HOLDERS, MAX_ITEMS = 32, 1000


class _End:
    """One end of a pipe, and the processes that have got it."""

    def __init__(self, other: Any) -> None:
        self.other = weakref.ref(other)
        self._given_to: collections.deque[Watch] = collections.deque(maxlen=MAX_HOLDERS)
        # A fork inherits every pipe, so these count only if no process was given this end.
        self._inherited_by: collections.deque[Watch] = collections.deque(maxlen=MAX_HOLDERS)
        self._pid = os.getpid()

    def add(self, watch: Watch, *, was_given: bool) -> None:
        if (other := self.other()) is not None and "_recv_bytes" not in vars(other):
            # Only this connection pays for the hook. It must still close once it is dropped.
            for name in "_recv_bytes", "_send_bytes":
                bare = functools.partial(getattr(type(other), name), weakref.proxy(other))
                setattr(other, name, bare)
                on_error(Patch(), other, name, self.explain)
        (self._given_to if was_given else self._inherited_by).append(watch)

    def explain(self, call: FailedCall) -> None:
        error = call.error
        is_cut_short = error.args == ("got end of file during message",)
        is_ended = is_cut_short or isinstance(error, (EOFError, ConnectionError))
        if is_ended and self._pid == os.getpid():
            stories = map(_story_if_failed, list(self._given_to or self._inherited_by))
            if (story := next(filter(None, stories), None)) is not None:
                # A program that reads only bytes may not trust its child.
                unpickles = call.caller is not None and call.caller.f_code.co_name == "recv"
                error.__cause__ = failure_in(story, may_unpickle=unpickles)


# By connection.
_ends: weakref.WeakKeyDictionary[Any, _End] = weakref.WeakKeyDictionary()
# On Windows, by the ``Popen`` of a process: the handles that were in its pickle.
_handles: weakref.WeakKeyDictionary[Any, list[int]] = weakref.WeakKeyDictionary()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ends.clear)


def _values_in(process: Any) -> Iterator[Any]:
    """Yield its attributes and arguments, and what any plain container among them holds."""
    attributes = vars(process).copy()
    direct = *attributes.get("_args", ()), *attributes.get("_kwargs", {}).values()
    for value in *direct, *attributes.values():
        yield value
        if type(value) in (list, tuple, dict):
            yield from itertools.islice(value.values() if type(value) is dict else value, MAX_ITEMS)


@crash_hook("multiprocessing", "multiprocessing.process")
@crash_hook("multiprocess", "multiprocess.process")
@crash_hook("celery", "billiard.process")
def note_who_gets_each_pipe(module: Any, patch: Patch) -> None:
    def start(original: Any, self: Any) -> None:
        if not _ends or not is_plain(self):
            return original(self)  # type: ignore[no-any-return]
        arguments = {*map(id, _values_in(self))}  # Starting deletes them.
        original(self)
        if (watch := watch_of(self)) is None:
            return None
        # The descriptors or the handles that it was sent. A fork has no such list.
        sent = getattr(self._popen, "_fds", _handles.get(self._popen, ()) if IS_WINDOWS else None)
        for pipe in (reference() for reference in _ends.keyrefs()):
            if pipe is not None and not pipe.closed:
                was_given = id(pipe) in arguments or pipe.fileno() in (sent or ())
                if was_given or sent is None:
                    _ends[pipe].add(watch, was_given=was_given)
        return None

    patch.around(module.BaseProcess, "start", start, "self")


def _as_json(error: BaseException) -> bytes:
    from ... import to_dict  # Only a failure pays for loading it.

    return str(loaded("json").dumps(to_dict(error))).encode()


@crash_hook("new processes", "traceback")
def keep_what_ends_the_process(module: Any, patch: Patch) -> None:
    def print_exc(original: Any, *args: Any, **kwargs: Any) -> Any:
        """A process calls this for that error. A wrapper around ``run`` would be in its pickle."""
        recorder, error = INSTALLED.recorder, error_that_ends_the_process()
        if error is not None and recorder is not None and recorder.keeps_raised:
            with ignore_errors():
                document = or_else(b"", _as_json, error)
                recorder.has_raised(b"%b\n%b" % (document, pickle.dumps(wrap(error, log=False))))
        return original(*args, **kwargs)

    patch.around(module, "print_exc", print_exc)


@crash_hook("multiprocessing", "multiprocessing.connection")
@crash_hook("multiprocess", "multiprocess.connection")
@crash_hook("celery", "billiard.connection")
def note_each_pipe(module: Any, patch: Patch) -> None:
    def pipe(original: Any, *args: Any, **kwargs: Any) -> Any:
        first, second = connections = original(*args, **kwargs)
        _ends[first], _ends[second] = _End(other=second), _End(other=first)
        return connections

    def close(original: Any, self: Any) -> None:
        if (recorder := INSTALLED.recorder) is not None and recorder.keeps_raised:
            recorder.head[STATE] = 0 if sys.exc_info()[1] is None else UNWINDING
        original(self)

    def duplicate(original: Any, self: Any, handle: int, *args: Any, **kwargs: Any) -> None:
        original(self, handle, *args, **kwargs)
        if (popen := loaded(f"{module.__package__}.context").get_spawning_popen()) is not None:
            _handles.setdefault(popen, []).append(handle)

    def explain_poll(call: FailedCall) -> None:
        """On Windows this raises at the end of a pipe. Elsewhere it leaves that to ``recv``."""
        if (end := _ends.get(call.args[0])) is not None and (other := end.other()) in _ends:
            _ends[other].explain(call)

    patch.around(module, "Pipe", pipe)
    patch.around(module.PipeConnection if IS_WINDOWS else module.Connection, "close", close, "self")
    if IS_WINDOWS:
        patch.around(module.reduction.DupHandle, "__init__", duplicate, "self", "handle")
        on_error(patch, module.PipeConnection, "_poll", explain_poll)


def _story_if_failed(watch: Watch) -> Story | None:
    """Return None at once for a healthy process, which may have closed the pipe and gone on."""
    for _ in tries_for(WAIT_FOR_EXCEPTION):
        story, popen = watch.so_far(), watch.popen
        if story.raised is not None:
            return story
        if story.status is not None:
            return story if story.status else None
        if popen is None or is_ending(popen):
            last = watch.story()
            return last if last is not None and last.status != 0 else None
        if story.state != UNWINDING:
            break
    return None
