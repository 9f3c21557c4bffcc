"""What to do about a part that will not travel."""

import io
import sys
import types

from .._pickle.scan import Part
from .._util.text import name_of

TOO_DEEP = "the value is nested too deeply"
CONSTRUCTOR = (
    "Pickle calls the constructor with exc.args. Pass every argument on to super().__init__(), "
    "define __reduce__, or use safe_exc.install()."
)


def to_blame(part: Part) -> Part:
    """Return the part to show for one that is refused: for a class, the instance that needs it."""
    is_its_class = part.holders and type(part.holders[0][0].obj) is part.obj
    return part.holders[0][0] if is_its_class else part


def advice_for(obj: object, reason: str, *, loading: bool = False) -> str | None:
    kind = type(obj)
    name = name_of(kind).lower()
    defined = obj if issubclass(kind, (type, types.FunctionType)) else kind
    advice = [
        (loading and issubclass(kind, BaseException), CONSTRUCTOR),
        (loading, "Make __reduce__ or __getnewargs__ return what the constructor takes."),
        (TOO_DEEP in reason, "Send it as a flat list, and link it up again in the worker."),
        (
            obj is sys.__stdout__ or obj is sys.__stderr__,
            "This is a standard stream. Call safe_exc.install(), and cloudpickle sends it by name.",
        ),
        (
            "through inheritance" in reason,
            "Give it to the worker as that starts, in initargs or a Process's args.",
        ),
        (issubclass(kind, io.IOBase), "Send the stream's path, and open it in the worker."),
        (
            any(word in name for word in ("lock", "semaphore", "condition")),
            "Create the lock in the worker, or leave it out in __getstate__.",
        ),
        (
            any(word in name for word in ("socket", "connection", "cursor", "channel", "session")),
            "Send the address, and open the connection in the worker.",
        ),
        (
            issubclass(kind, (types.GeneratorType, types.CoroutineType, types.AsyncGeneratorType)),
            "Send its items as a list, or the function that makes it.",
        ),
        (
            "<" in getattr(defined, "__qualname__", ""),
            "Pickle finds a class or function by name: define it at the top level of a module.",
        ),
    ]
    return next((text for applies, text in advice if applies), None)
