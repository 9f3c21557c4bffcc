"""Dask follows cyclic causes for ever, rebuilds long errors, and drops or trims tracebacks."""

from __future__ import annotations

import pickle
import sys
from typing import TYPE_CHECKING, Any

from .._attempt import or_else, shorten
from .._format import DELIVERY, TRACEBACK, Call, step
from .._frames import REBUILT, walk
from .._graph import set_traceback, traceback_of
from .._meta import meta_of
from .._outgoing import packed_frames
from .._picklers import dialect_of_class, fallbacks
from .._sealed import seal

if TYPE_CHECKING:
    from ._patch import Patch


def send(module: Any, patch: Patch) -> None:
    to_serialize = sys.modules["distributed.protocol"].to_serialize
    get_traceback = sys.modules["distributed.utils"].get_traceback
    pickler = sys.modules["cloudpickle"].CloudPickler
    config = sys.modules["dask.config"]

    def error_message(original: Any, e: BaseException, *args: Any, **kwargs: Any) -> Any:
        message = original(Exception(), *args, **kwargs)
        exception = step(DELIVERY, None, Call(seal(e, dialect_of_class(pickler))))
        message["exception"] = to_serialize(pickle.dumps(Call(exception)))
        limit = config.get("distributed.admin.max-error-length")
        message["exception_text"] = shorten(or_else(type(e).__name__, repr, e), limit)
        # The caller puts this traceback on the exception, so it must be there at any size.
        sites = packed_frames(e, with_locals=False)
        if sys.exc_info()[1] is e and (depth := len(list(walk(get_traceback())))):
            sites = sites[-2 * depth :]  # Without the worker's own frames, as Dask does.
        if traceback_of(e) is not None:
            message["traceback"] = to_serialize(pickle.dumps(Call(step(TRACEBACK, sites))))
        return message

    patch.around(module, "error_message", error_message, "e")


def allow_fallback(module: Any, patch: Patch) -> None:
    """Dask tries plain pickle first, which must still refuse a value that cloudpickle takes."""
    patch.item(fallbacks, id(module.dumps.__code__), module.cloudpickle.CloudPickler)


def receive(module: Any, patch: Patch) -> None:
    shorten_traceback = module.shorten_traceback
    trim = shorten_traceback.shorten

    def shorten_own_frames(original: Any, self: Any, kind: Any, exc: Any, exc_tb: Any) -> Any:
        if exc is None or meta_of(exc).origin is None:
            return original(self, kind, exc, exc_tb)
        first = next((tb for tb in walk(exc_tb) if REBUILT in tb.tb_frame.f_globals), None)
        if first is not None:
            # Dask always keeps the last frame, so make the worker's first the last for a moment.
            rest, first.tb_next = first.tb_next, None
            set_traceback(exc, trim(exc_tb))
            first.tb_next = rest
        return None

    patch.around(shorten_traceback, "__exit__", shorten_own_frames, "self", "exc_type", "exc_val")
