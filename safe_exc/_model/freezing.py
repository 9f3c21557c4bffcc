"""Decide whether an exception's message must be frozen.

An exception normally arrives as its own class, which works its message out. That fails once a part
is lost: ``f"job {self.lock.owner} failed"`` raises if ``lock`` is now a placeholder. So we build a
subclass of the same name, which shows the sender's message and has no finaliser. It costs
``type(exc) is cls``, so we do it only when we must.

The best test is to build the exception and look, which `misbehaves` does. Each of the other
functions serves a route that cannot look.
"""

from .._util.text import is_printable, message_of, same_message
from .layout import layout_of
from .record import Record
from .synthetic import is_stand_in, printing_guards, real_class


def shows(exc: BaseException, message: str | None) -> bool:
    """Whether ``str(exc)`` is this message. With None, there is nothing to compare it with."""
    return message is None or same_message(message_of(exc), message)


def misbehaves(exc: BaseException, record: Record) -> bool:
    """Whether `exc`, without the parts that `record` lost, prints wrongly or could do harm."""
    if layout_of(type(exc)).synthetic:
        return False
    return hasattr(type(exc), "__del__") or not (is_printable(exc) and shows(exc, record.message))


def must_freeze_copy(record: Record) -> bool:
    """For a copy in this process. A finaliser must run only once, and that is for the original."""
    return hasattr(record.cls, "__del__")


def must_freeze_unseen(record: Record) -> bool:
    """For an instance that a value holds before it is filled.

    It cannot be built again, and an instance of a builtin class cannot change its class later.
    """
    return "args" in record.lost and layout_of(real_class(record.cls)).builtin_str


def prints_by_own_code(cls: type[BaseException]) -> bool:
    """Whether printing it runs Python code, which the readers of JSON and of text must not try."""
    return not layout_of(cls).builtin_str or bool(printing_guards((cls,)))


def must_pin(record: Record, as_read: BaseException, message: str | None) -> bool:
    """For the writer of JSON, which tries that code for the reader, on what the reader will get."""
    if message is not None and is_stand_in(record.cls) and record.lost:
        return True  # A stand-in cannot tell how its real class would print.
    return not shows(as_read, message) or (
        not is_printable(as_read) and is_printable(record.source)
    )
