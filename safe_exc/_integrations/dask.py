"""Dask follows cyclic causes for ever, rebuilds long errors, and drops or trims tracebacks."""

import pickle
import sys
import traceback
from typing import Any

from .. import origin
from .._model.engines import TASK_BODIES
from .._pickle.caller import BARE_CALLERS, SECOND_TRIES
from .._traceback.sites import is_rebuilt, walk
from .._util.attempt import or_else, shorten
from ..integrations import Patch, hook, own_exceptions, wrap

own_exceptions("distributed")
BARE_CALLERS.update(["dask.tokenize", "dask.base"])
TASK_BODIES["dask", "DelayedLeaf"] = ("_obj",)


@hook("dask", "distributed.worker")
@hook("dask", "distributed.worker_state_machine")
def send(module: Any, patch: Patch) -> None:
    to_serialize = sys.modules["distributed.protocol"].to_serialize
    get_traceback = sys.modules["distributed.utils"].get_traceback
    pickler = sys.modules["cloudpickle"].CloudPickler
    config = sys.modules["dask.config"]

    def error_message(original: Any, e: BaseException, *args: Any, **kwargs: Any) -> Any:
        parcel = wrap(e, pickler, bare_chain=True)
        # Without the worker's own frames, as Dask does.
        depth = len(list(traceback.walk_tb(get_traceback()))) if sys.exc_info()[1] is e else 0
        limit = config.get("distributed.admin.max-error-length")
        ours = {
            "exception": to_serialize(pickle.dumps(parcel)),
            # The caller puts this traceback on the exception, so it must be there at any size.
            "traceback": to_serialize(pickle.dumps(parcel.traceback(depth or None))),
            "exception_text": shorten(or_else(type(e).__name__, repr, e), limit),
        }
        return {**original(Exception(), *args, **kwargs), **ours}

    patch.around(module, "error_message", error_message, "e")


@hook("dask", "distributed.protocol.pickle")
def allow_second_try(module: Any, patch: Patch) -> None:
    """Dask tries plain pickle first, which must still refuse a value that cloudpickle takes."""
    patch.item(SECOND_TRIES, id(module.dumps.__code__), module.cloudpickle.CloudPickler)


@hook("dask", "distributed.client", side="caller")
def receive(module: Any, patch: Patch) -> None:
    shorten_traceback = module.shorten_traceback
    trim = shorten_traceback.shorten

    def shorten_own_frames(original: Any, self: Any, kind: Any, exc: Any, exc_tb: Any) -> Any:
        if exc is None or origin(exc) is None:
            return original(self, kind, exc, exc_tb)
        first = next((tb for tb in walk(exc_tb) if is_rebuilt(tb.tb_frame)), None)
        if first is not None:
            # Dask always keeps the last frame, so make the worker's first the last for a moment.
            rest, first.tb_next = first.tb_next, None
            BaseException.with_traceback(exc, trim(exc_tb))
            first.tb_next = rest
        return None

    patch.around(shorten_traceback, "__exit__", shorten_own_frames, "self", "exc_type", "exc_val")
