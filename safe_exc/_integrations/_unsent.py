"""A task, an argument or a result that will not pickle: name the parts to blame.

Every engine calls the ``dump`` of a pickler from ``multiprocessing`` or cloudpickle, so that is all
we hook. The search starts only after ``dump`` has failed, and only if an engine called it.
"""

import functools
import inspect
import itertools
import sys
import traceback
from collections.abc import Iterator
from types import FrameType, FunctionType, MethodType
from typing import Any

from .._crashes.facts import name_of_task
from .._diagnose.notes import add_note, name_culprits, take_culprits
from .._diagnose.paths import name_for
from .._diagnose.search import WIDE
from .._hooks.on_error import FailedCall, on_error
from .._hooks.registry import is_excluded
from .._installed import INSTALLED
from .._model.native import CONTAINERS
from .._pickle.picklers import PicklerTraits
from .._switch.children import work_in
from .._util.cpython import peek_locals
from .._util.text import package_of
from ..integrations import Patch, log_failure
from ._initializers import unwatched

# The modules that send with such a pickler, each with its library's name in ``status()``.
_SENDERS = {
    **{f"{name}.reduction": name for name in ("multiprocessing", "multiprocess", "billiard")},
    **dict.fromkeys(["joblib.externals.loky.backend.reduction", "joblib.pool"], "joblib"),
    "loky.backend.reduction": "loky",
    "torch.multiprocessing.queue": "torch",
    **dict.fromkeys(["distributed.protocol.pickle", "dask.local"], "dask"),
    **dict.fromkeys(["ray._private.serialization", "ray._common.serialization"], "ray"),
    "ray.util.client.client_pickler": "ray",
    "pyspark.serializers": "spark",
}
# These engines take a container apart, and pickle the pieces. By sender: the module and function
# that do so, and the variable there that has the whole.
_SPLITTERS = {
    "ray._private.serialization": ("ray._private.serialization", "_serialize_to_msgpack", "value"),
    "distributed.protocol.pickle": ("distributed.protocol.serialize", "serialize", "x"),
}
MAX_FRAMES = 20
# The reducers of these modules pin an object in a cluster, or write a file. We run none again.
_WITH_EFFECTS = "ray._private.serialization", "joblib._memmapping_reducer"

# A value, and what a path calls it.
Roots = Iterator[tuple[str, object]]


def explain_refusals(pickler: type, patch: Patch) -> None:
    on_error(patch, pickler, "dump", _after_a_refusal)


def _after_a_refusal(call: FailedCall) -> None:
    frames = [frame for frame, _ in itertools.islice(traceback.walk_stack(call.caller), MAX_FRAMES)]
    sender = next((name for name in map(_module_of, frames) if not _only_passes_on(name)), "")
    if sender in _SENDERS and not is_excluded(_SENDERS[sender]):
        pickler, message = call.args
        if sender in _SPLITTERS:
            message = _unsplit(message, frames, *_SPLITTERS[sender])
        explain(call.error, work_in(message), PicklerTraits(pickler), call.seconds)
        # A pool's own thread sends each task, and only the task's owner hears that it could not.
        is_pools = any(frame.f_code.co_name == "_handle_tasks" for frame in frames)
        if is_pools or type(message).__name__ == "_CallItem":
            log_failure(call.error)


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _only_passes_on(module: str) -> bool:
    return "cloudpickle" in module or INSTALLED.callers.get(module) == "relay"


def _unsplit(piece: Any, frames: list[FrameType], module: str, function: str, name: str) -> Any:
    """Return the value that `piece` is from, which `function` has in its variable `name`."""
    for frame in frames:
        if (_module_of(frame), frame.f_code.co_name) == (module, function):
            whole = peek_locals(frame)[name]
            # Ray gives its pickler a list of its own even for a value that it has not split.
            is_rays_list = type(piece) is list and len(piece) == 1 and piece[0] is whole
            if is_rays_list or type(whole) in CONTAINERS:
                piece = whole
    return piece


def explain(error: BaseException, message: object, traits: PicklerTraits, seconds: float) -> None:
    """Add a note to `error`, which a pickler raised for `message` after that many `seconds`."""
    reducers = list(traits.table.items())
    spared = {cls for cls, each in reducers if getattr(each, "__module__", "") in _WITH_EFFECTS}
    roots = itertools.chain(_parts_of(message), [(name_for(message), message)])
    name_culprits(error, roots, traits, spared, seconds)


def move_culprits(inner: BaseException | None, outer: BaseException) -> None:
    """Move our note from the pickler's error to the engine's, which is printed last."""
    if (text := take_culprits(inner)) is not None:
        add_note(outer, text)


# WHAT A PATH STARTS FROM
#
# An engine puts the user's values into a message of its own, whose layout tells the user nothing.


def _parts_of(message: Any) -> Roots:
    """Yield the user's values in an engine's message. For any other message, yield none."""
    kind = type(message)
    if hasattr(kind, "_Popen") and hasattr(message, "_target"):
        args = tuple(map(unwatched, message._args))
        yield from _parts_of_call(message._target, args, message._kwargs)
    elif kind is tuple:
        yield from _parts_of_tuple(message)
    elif package_of(kind) in ("concurrent", "joblib", "loky", "pebble"):
        if kind.__name__ == "_CallItem":
            yield from _parts_of_call(work_in(message.fn), message.args, message.kwargs)
        elif kind.__name__ == "WorkerTask":
            task = message.payload
            yield from _parts_of_call(task.function, task.args, task.kwargs)
        elif kind.__name__ in ("_ResultItem", "TaskResult", "Result"):
            result = getattr(message, "result", message)
            yield "result", result if kind.__name__ == "_ResultItem" else result.value


def _parts_of_tuple(message: tuple[Any, ...]) -> Roots:
    shape = tuple(map(type, message[:6]))
    if len(shape) == 5 and shape[:2] == (int, int) and shape[4] is dict:  # A pool's task.
        yield from _parts_of_call(*message[2:])
    elif shape == (int, int, tuple) and len(message[2]) == 2:
        yield "result", message[2][1]
    elif len(shape) == 2 and shape[0] is int and loaders_queue() is not None:
        yield "batch", message[1]


def loaders_queue() -> Any:
    """Return the queue for batches, if this process is a worker of PyTorch's ``DataLoader``."""
    if getattr(sys.modules.get("torch.utils.data._utils.worker"), "_worker_info", None) is None:
        return None
    args = sys.modules["multiprocessing"].current_process()._args
    # A process that such a worker has forked has other arguments.
    return args[3] if len(args) > 3 and hasattr(args[3], "_on_queue_feeder_error") else None


def _parts_of_call(func: Any, args: Any, kwargs: Any) -> Roots:
    name, is_joblibs = name_of_task(func), package_of(type(func)) == "joblib"
    if is_joblibs and name == "BatchedCalls":
        for call in func.items[:WIDE]:
            yield from _parts_of_call(*call)
    elif is_joblibs and "func" in vars(func):
        yield from _parts_of_call(func.func, args, kwargs)
    elif name == "_process_chunk" and type(func) is functools.partial:
        yield from _parts_of_chunk(func.args[0], args[0], is_starred=True)
    elif name == "process_chunk" and package_of(func) == "pebble":
        yield from _parts_of_chunk(args[0], args[1], is_starred=True)
    elif name in ("mapstar", "starmapstar"):
        yield from _parts_of_chunk(args[0][0], args[0][1], is_starred=name != "mapstar")
    else:
        yield name, func
        if type(args) in (tuple, list):
            for label, value in zip(_labels_for(func), args[:WIDE], strict=False):
                yield f"argument {label!r}", value
        for label, value in itertools.islice(kwargs.items(), WIDE):
            yield f"argument {label!r}", value


def _parts_of_chunk(func: Any, chunk: Any, *, is_starred: bool) -> Roots:
    """A map sends its calls in chunks."""
    if len(chunk) == 1:
        yield from _parts_of_call(func, chunk[0] if is_starred else chunk, {})
    else:
        yield from _parts_of_call(func, (), {})
        yield "chunk", chunk


def _labels_for(func: Any) -> Iterator[str | int]:
    """Yield the name of each positional parameter, and then numbers."""
    plain, names = func.__func__ if type(func) is MethodType else func, []
    if type(plain) is FunctionType:
        code = getattr(inspect.unwrap(plain), "__code__", plain.__code__)
        names = list(code.co_varnames[plain is not func : code.co_argcount])
    return itertools.chain(names, itertools.count(len(names)))
