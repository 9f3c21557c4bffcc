"""Help for an engine that raises a generated subclass of both its own error and the task's."""

from typing import Any

from .._model.layout import ClassName, layout_of, members_of
from .._model.native import cause_of, context_of, link, set_cause, suppresses
from .._model.own_pickling import own_reduction
from .._model.restore import blank, populate
from .._model.state import read_state
from .._model.synthetic import real_class, subclass
from .._util.attempt import or_else
from .._util.text import message_of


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
    both: Any = _construct(record.cls, cause) if layout_of(type(cause)).extension else None
    if type(both) is not record.cls:
        both = blank(record.cls, record.group, members_of(cause))
    populate(both, record)
    vars(both).update(vars(wrapper))
    return both  # type: ignore[no-any-return]


def _construct(cls: type, cause: BaseException) -> Any:
    """Run the cause's own reducer on a subclass."""
    func, args = own_reduction(cause)[:2]
    if getattr(func, "__self__", None) is type(cause):
        return getattr(cls, func.__name__)(*args)
    return cls(*args) if func is type(cause) else None


def mirror(cause: BaseException, error: BaseException, *, generated: bool) -> None:
    """Give `error` the chain and fields of `cause`. Otherwise its ``errno`` would read None."""
    link(error, cause_of(cause), context_of(cause), suppresses(cause))
    record, fields = read_state(cause), layout_of(type(error)).fields
    for name, value in (record.fields or {}).items():
        if name in fields:
            or_else(None, fields[name].__set__, error, value)
    for name, value in (record.attributes or {}).items():
        if name == "__notes__" or hasattr(type(error), name):
            vars(error).setdefault(name, value)
    if generated:  # Libraries on the engine raise it again ``from None``.
        type(error).__cause__ = property(_own_or_tasks_cause, set_cause)  # type: ignore[assignment]


def _own_or_tasks_cause(error: Any) -> BaseException | None:
    own = cause_of(error)
    return cause_of(error.cause) if own is None else own
