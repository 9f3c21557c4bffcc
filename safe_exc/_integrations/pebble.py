"""pebble overwrites ``__cause__`` with text, and its pool breaks on a result that will not load."""

from typing import Any

from ..integrations import Patch, hook, wrap
from .pools import forking_pickler


def keep_text(exc: BaseException, text: str) -> None:
    """pebble promises this attribute."""
    vars(exc).setdefault("traceback", text)


@hook("pebble", "pebble.common")
def send(module: Any, patch: Patch) -> None:
    def reduce(original: Any, self: Any) -> Any:
        rebuild, (exc, text) = original(self)
        parcel = wrap(exc, forking_pickler(), otherwise=(rebuild, text), on_arrival=keep_text)
        return parcel.__reduce__()

    patch.around(module.RemoteException, "__reduce__", reduce)
