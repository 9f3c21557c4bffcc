"""A failure on its way through an engine."""

from collections.abc import Callable
from typing import Any

from .._model.capture import capture
from .._model.metadata import metadata_of
from .._model.native import set_traceback, traceback_of
from .._pickle.sealed import parcel_reduction, reduce_stack
from .._pickle.steps import Call, Reduction
from .._pickle.traits import PLAIN, traits_of_class
from .._traceback.stack import Stack
from .._util.errors import require_exception


class Parcel:
    """What `wrap` returns. Any pickler can send it, and it loads as the exception."""

    def __init__(self, reduction: Reduction, stack: Stack | None, exc: BaseException) -> None:
        self._reduction, self._stack, self._exc = reduction, stack, exc

    def __reduce__(self) -> Reduction:
        return self._reduction

    def traceback(self, last: int | None = None) -> object:
        """For an engine that sends the traceback apart: it loads as the `last` frames, or all."""
        tb = traceback_of(self._exc)
        if self._stack is None or tb is None:
            return None
        return Call(reduce_stack(self._stack, tb, last))


def wrap(
    exc: BaseException,
    pickler: type | None = None,
    *,
    otherwise: tuple[Any, ...] | None = None,
    bare_chain: bool = False,
    on_arrival: Callable[[BaseException], object] | None = None,
) -> Parcel:
    """Pickle `exc` now, as the class `pickler` would, and return an object to send in its place.

    A receiver that lacks safe_exc gets what plain pickle gives for `exc`. With ``otherwise=(func,
    *extra)`` it gets ``func(exc, *extra)``, and with `bare_chain` it gets the chain too. A receiver
    that has safe_exc calls `on_arrival`, a module-level function, with the exception.
    """
    require_exception(exc, "wrap")
    graph = capture(exc)
    traits = PLAIN if pickler is None else traits_of_class(pickler)
    name = on_arrival and (on_arrival.__module__, on_arrival.__qualname__)
    reduction = parcel_reduction(graph, traits, name, otherwise, bare_chain=bare_chain)
    frames = graph.records[0].frames
    return Parcel(reduction, frames if isinstance(frames, Stack) else None, exc)


def restore_frames(exc: object) -> bool:
    """Give `exc` the traceback that it arrived with. False if safe_exc brought it none."""
    frames = metadata_of(exc).frames if isinstance(exc, BaseException) else None
    if frames is not None:
        set_traceback(exc, frames)
    return frames is not None
