"""What we know about an exception, kept out of sight of ``vars(exc)``."""

from __future__ import annotations

import os

from ._engines import wrapped_cause

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, TracebackType
    from typing import Any

    from ._format import Reduction

# Returns (class, args[, __dict__]). Reading ``exc.__dict__`` would create an empty one, which
# changes the bytes that plain pickle writes for the exception.
native_reduce = BaseException.__reduce__
set_dict = vars(BaseException)["__dict__"].__set__


class Meta(dict):  # type: ignore[type-arg]
    """The ``__dict__`` of each exception that we build. Its own attributes are the metadata."""

    origin: tuple[str, int] | None = None
    # The traceback as it arrived, for engines that clear ``__traceback__`` on the caller's side.
    frames: TracebackType | None = None
    # The sender's message, for a stand-in or a pinned class to show.
    message: str | None = None
    # Names of the parts that did not arrive as they were.
    lost: tuple[str, ...] = ()
    # The real class's recipe and state, which a stand-in cannot use but passes on.
    kept: tuple[Any, Any] = (None, None)
    # What `sanitize` copied. Containers that the two share still point at it.
    original: BaseException | None = None
    locals: dict[FrameType, tuple[tuple[str, str], ...]] | None = None
    awaits_fill = False

    def __reduce_ex__(self, protocol: object) -> Reduction:
        return dict, (), None, None, iter(self.items())


NO_META = Meta()


def meta_of(exc: BaseException) -> Meta:
    attributes = native_reduce(exc)[-1]
    return attributes if type(attributes) is Meta else NO_META


def attach_meta(exc: BaseException) -> Meta:
    native: Any = native_reduce(exc)
    meta = Meta(native[2]) if len(native) > 2 else Meta()
    set_dict(exc, meta)
    return meta


_here = ("", -1)


def here() -> tuple[str, int]:
    global _here
    if _here[1] != os.getpid():
        host = os.uname().nodename if hasattr(os, "uname") else os.environ.get("COMPUTERNAME", "")
        _here = host, os.getpid()
    return _here


class Origin:
    """The ``host`` and ``pid`` of the process that first sent an exception."""

    __module__ = "safe_exc"
    __slots__ = ("host", "pid")

    def __init__(self, host: str, pid: int) -> None:
        self.host = host
        self.pid = pid

    def __repr__(self) -> str:
        return f"Origin(host={self.host!r}, pid={self.pid})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Origin) and (self.host, self.pid) == (other.host, other.pid)

    def __hash__(self) -> int:
        return hash((self.host, self.pid))

    def __reduce__(self) -> Reduction:
        return Origin, (self.host, self.pid)


def origin(exc: BaseException) -> Origin | None:
    """Return the host and pid of the process that first sent `exc`, or None if it is local."""
    require_exception(exc, "origin")
    found = first_sender(exc)
    return None if found is None else Origin(*found)


def first_sender(exc: BaseException) -> tuple[str, int] | None:
    found = meta_of(exc).origin
    if found is None and (cause := wrapped_cause(exc)) is not None:
        return meta_of(cause).origin
    return found


def require_exception(value: object, function: str) -> None:
    if issubclass(type(value), BaseException):
        return
    if isinstance(value, type):
        passed = f"the class {value.__qualname__}"
    else:
        passed = "None" if value is None else f"a value of type {type(value).__qualname__}"
    raise TypeError(f"{function}() takes an exception instance, but got {passed}")
