"""Which process first sent an exception."""

import functools
import os
from collections.abc import Callable
from typing import Any, TypeGuard

from .._util.errors import require_exception
from .._util.public import PublicName
from .engines import wrapped_cause
from .metadata import NO_METADATA, metadata_of
from .record import Labels, Record, Sender, add_note

_NOTE = "Raised on "


class Origin:
    """The ``host`` and ``pid`` of the process that first sent an exception.

    ``labels`` holds what the engine and the sender's policy said about it, such as its task.
    Origins compare by host and pid alone.
    """

    __slots__ = ("host", "labels", "pid")

    def __init__(self, host: str, pid: int, labels: Labels | None = None) -> None:
        self.host = host
        self.pid = pid
        self.labels: dict[str, Any] = dict(labels or {})

    def __repr__(self) -> str:
        labels = f", labels={self.labels!r}" if self.labels else ""
        return f"Origin(host={self.host!r}, pid={self.pid}{labels})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Origin) and (self.host, self.pid) == (other.host, other.pid)

    def __hash__(self) -> int:
        return hash((self.host, self.pid))

    def __reduce__(self) -> tuple[Any, ...]:
        return PublicName(Origin), (self.host, self.pid, *([self.labels] if self.labels else ()))


def origin(exc: BaseException) -> Origin | None:
    """Return where `exc` was first sent from, or None if it is local."""
    require_exception(exc, "origin")
    found = first_sender(exc)
    return None if found is None else Origin(*found)


def first_sender(exc: BaseException) -> Sender | None:
    found = metadata_of(exc).origin
    if found is None and (cause := wrapped_cause(exc)) is not None:
        return metadata_of(cause).origin
    return found


def is_received(exc: object) -> TypeGuard[BaseException]:
    """Whether safe_exc brought `exc` into this process. A policy may have withheld its origin."""
    if not isinstance(exc, BaseException):
        return False
    original = metadata_of(exc).original
    is_built = metadata_of(exc if original is None else original) is not NO_METADATA
    return is_built or first_sender(exc) is not None


def describe_origin(host: str, pid: int, labels: Labels | None = None) -> str:
    return _NOTE + describe_process(host, pid, labels)


def describe_process(host: str, pid: int, labels: Labels | None) -> str:
    listed = ", ".join([f"{name}={value}" for name, value in (labels or {}).items()])
    return f"{host}, pid {pid}" + (f" ({listed})" if listed else "")


def is_origin_note(note: object) -> bool:
    return type(note) is str and note.startswith(_NOTE) and ", pid " in note


def note_origin(record: Record, redact: Callable[[str], str]) -> None:
    notes: Any = (record.attributes or {}).get("__notes__")
    notes = notes if type(notes) in (list, tuple) else ()
    if record.origin is not None and not any(map(is_origin_note, notes)):
        note = redact(describe_origin(*record.origin))
        if not any(type(each) is str and each == note for each in notes):
            add_note(record, note)


@functools.cache
def this_process() -> Sender:
    host = os.uname().nodename if hasattr(os, "uname") else os.environ.get("COMPUTERNAME", "")
    return host, os.getpid()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=this_process.cache_clear)
