"""What the Ray hooks need of our private parts, since Ray generates a class for each error."""

import sys
from typing import Any

from .._model.copying import construct_subclass
from .._model.layout import ClassName, layout_of, members_of
from .._model.native import cause_of, chain_links, link, set_args, set_cause
from .._model.restore import blank, restore
from .._model.state import read_state
from .._model.synthetic import real_class, subclass
from .._util.attempt import or_else
from .._util.text import message_of

# Where ``RayTaskError`` keeps the cause in its ``args``.
CAUSE = 2


def deliver_version_1(args: Any, attributes: dict[str, Any], cause: BaseException) -> object:
    task_error = sys.modules["ray.exceptions"].RayTaskError
    error = task_error.__new__(task_error)
    vars(error).update(attributes, cause=cause)
    set_args(error, (*args[:CAUSE], cause, *args[CAUSE + 1 :]))
    return error


def subclass_of_both(wrapper: BaseException, cause: BaseException) -> BaseException:
    """It prints as `wrapper` does, and either one's ``except`` clause catches it."""
    bases = (type(wrapper), real_class(type(cause)))
    name = f"{bases[0].__name__}({type(cause).__name__})"
    ancestors = tuple(f"{base.__module__}:{base.__qualname__}" for base in (*bases, Exception))
    record = read_state(cause)
    # An extension type may construct itself through the class, where the wrapper's code would run.
    class_name = ClassName(bases[0].__module__, name, name, ancestors)
    record.cls = subclass(bases, class_name, __init__=lambda *_, **__: None)
    record.message, record.recipe, record.state = message_of(wrapper), None, None
    if layout_of(type(cause)).extension:
        both = construct_subclass(record.cls, cause)
    else:
        both = blank(record.cls, record.group, members_of(cause))
    restore(record, exc=both)
    vars(both)["cause"] = cause
    return both


def mirror(cause: BaseException, error: BaseException, *, generated: bool) -> None:
    """Give `error` the chain and fields of `cause`. Otherwise its ``errno`` would read None."""
    link(error, *chain_links(cause))
    record, fields = read_state(cause), layout_of(type(error)).fields
    for name, value in (record.fields or {}).items():
        if name in fields:
            or_else(None, fields[name].__set__, error, value)
    for name, value in (record.attributes or {}).items():
        if name == "__notes__" or hasattr(type(error), name):
            vars(error).setdefault(name, value)
    if generated:  # Libraries on the engine raise it again ``from None``.
        type(error).__cause__ = property(_own_or_tasks_cause, set_cause)  # type: ignore[assignment]


def lend_fields(wrapper: BaseException, error: BaseException) -> None:
    """Give `error` the fields of a ``RayTaskError``, such as ``pid``, unless the cause has them.

    They go on its generated class, so that they are not sent on as the task's own attributes.
    """
    for name, value in vars(wrapper).items():
        if not or_else(False, hasattr, error, name):
            setattr(type(error), name, staticmethod(value))


def _own_or_tasks_cause(error: Any) -> BaseException | None:
    own = cause_of(error)
    return cause_of(error.cause) if own is None else own
