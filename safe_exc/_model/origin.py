"""Which process first sent an exception."""

import functools
import os
from typing import Any

from .._util.errors import require_exception
from .._util.public import PublicName
from .engines import wrapped_cause
from .metadata import metadata_of
from .record import Sender


class Origin:
    """The ``host`` and ``pid`` of the process that first sent an exception."""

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

    def __reduce__(self) -> tuple[Any, ...]:
        return PublicName(Origin), (self.host, self.pid)


def origin(exc: BaseException) -> Origin | None:
    """Return the host and pid of the process that first sent `exc`, or None if it is local."""
    require_exception(exc, "origin")
    found = first_sender(exc)
    return None if found is None else Origin(*found)


def first_sender(exc: BaseException) -> Sender | None:
    found = metadata_of(exc).origin
    if found is None and (cause := wrapped_cause(exc)) is not None:
        return metadata_of(cause).origin
    return found


@functools.cache
def this_process() -> Sender:
    host = os.uname().nodename if hasattr(os, "uname") else os.environ.get("COMPUTERNAME", "")
    return host, os.getpid()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=this_process.cache_clear)
