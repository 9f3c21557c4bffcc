"""A task or a result that pickles and then does not load: fail that task alone.

A pool reads each message in one step, so when that fails it does not know whose message it was, and
breaks or hangs. But the task's number comes first in the pickle, and we can read it without loading
anything. So the pool gets another message with that number, which fails with the real error.

Every pool loads with ``ForkingPickler.loads``, and so does any other queue or pipe, whose reader
must get the error as before. We tell them apart by the function that is reading.
"""

import contextlib
import functools
import itertools
import pickle
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple, TypeVar

from .._diagnose.notes import say_what_did_not_load
from .._hooks.on_error import FailedCall, on_error
from .._hooks.registry import is_excluded
from .._model.metadata import attach_metadata
from .._model.native import traceback_of
from .._util.cpython import peek_locals
from ..integrations import Patch, log_failure

# A task's numbers lie within this many bytes, and a pool's loop within this many frames.
_START, _MAX_FRAMES = 256, 5
_TASK = "the worker could not unpickle this task or its arguments, so the task did not run."
_RESULT = "the task has run, but what it sent back could not be unpickled here."


class Unloaded(NamedTuple):
    """A message that did not load, with the module and the variables of its reader."""

    data: Any
    error: BaseException
    module: Any
    variables: dict[str, Any]

    def numbers(self) -> tuple[int, ...]:
        return numbers_in(self.data)

    def as_result(self) -> BaseException:
        say_what_did_not_load(self.error, _RESULT, in_worker=False)
        log_failure(self.error)
        attach_metadata(self.error).frames = traceback_of(self.error)  # joblib clears them.
        return self.error

    def as_task(self) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        """Return a function that raises the error, with its arguments."""
        say_what_did_not_load(self.error, _TASK, in_worker=True)
        finished = (_ for _ in ())  # Its ``throw`` raises anything, and adds no frame of ours.
        finished.close()
        return finished.throw, (self.error,), {}


# Returns the message to use in place of the one that did not load.
Replace = Callable[[Unloaded], Any]
_R = TypeVar("_R", bound=Replace)

# By a module and a function in it: the library, the way to the pipe that it reads, and what to do.
_READERS: dict[tuple[str, str], tuple[str, str, Replace]] = {}


def reader(function: str, pipe: str, modules: dict[str, str]) -> Callable[[_R], _R]:
    """Say that `function` is a pool's loop, and decorate what replaces a message for it.

    `pipe` is the dotted name of its pipe there. `modules` has the name of each one's library.
    """

    def register(replace: _R) -> _R:
        _READERS.update({(name, function): (modules[name], pipe, replace) for name in modules})
        return replace

    return register


def numbers_in(pickled: bytes | memoryview) -> tuple[int, ...]:
    """Return the first two integers in a message. This loads nothing."""
    import pickletools  # Slow to import, and only a failure needs it.

    numbers: list[Any] = []
    with contextlib.suppress(ValueError):  # We give it only the start.
        for op, arg, _ in pickletools.genops(bytes(pickled[:_START])):
            numbers += [arg] if op.name.startswith(("BININT", "LONG1")) else []
    return tuple(numbers[:2])


def replace_what_does_not_load(pickler: type, patch: Patch) -> None:
    on_error(patch, pickler, "loads", _replacement)


def _replacement(call: FailedCall) -> Any:
    if call.caller is None:
        return None
    frames = (frame for frame, _ in traceback.walk_stack(call.caller))
    for frame in itertools.islice(frames, _MAX_FRAMES):
        module = frame.f_globals.get("__name__", "")
        if (found := _READERS.get((module, frame.f_code.co_name))) is not None:
            library, pipe, replace = found
            variables = peek_locals(frame)
            if is_excluded(library) or not _reads(call.caller, variables, pipe):
                return None
            data = call.args[0]
            message = replace(Unloaded(data, _failure(call.error), sys.modules[module], variables))
            if type(data) is memoryview:
                data.release()  # The error's frames hold it, and some Pythons crash collecting it.
            return message
    return None


def _reads(caller: FrameType, variables: dict[str, Any], pipe: str) -> bool:
    """Whether `caller` is reading the pool's own pipe. A task or a callback may read another."""
    channel = peek_locals(caller).get("self")
    first, *rest = pipe.split(".")
    return getattr(channel, "_reader", channel) is functools.reduce(getattr, rest, variables[first])


def _failure(error: BaseException) -> BaseException:
    """Return an ``Exception``. A module's ``sys.exit`` must not end a worker or its caller."""
    if isinstance(error, Exception):
        return error
    failure = pickle.UnpicklingError(f"unpickling raised {type(error).__name__}")
    failure.__cause__ = error
    return failure
