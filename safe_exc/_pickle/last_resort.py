"""The last resort as a pickle: one plain row, which needs little stack and no trial."""

from collections.abc import Callable

from .._model.layout import pack_name
from .._policy.faults import must_withhold
from .._policy.last_resort import class_name, withheld_fields, withheld_text
from . import fallback, steps
from .steps import Reduction, Row
from .styles import portable

# Made beforehand. A receiver without us gets an ``Exception`` with the row's last item.
_PROGRAMS = fallback.GIVE_ERROR, fallback.GIVE_ERROR


def or_withheld(exc: BaseException, reduce: Callable[..., Reduction], *args: object) -> Reduction:
    """``reduce(*args)``, which is a step for `exc`. Only without a policy does a fault pass."""
    try:
        return reduce(*args)
    except Exception as fault:
        if not must_withhold(fault, exc):
            raise
    return withheld_reduction(exc)


def withheld_reduction(exc: BaseException) -> Reduction:
    text, name = withheld_text(exc), pack_name(class_name(exc))
    # As `row_of` lays it out, with only args, a message, and a mark that parts were lost.
    head: Row = steps.EXCEPTION, {}, 0, name, None, None, None, None
    rest = (text,), withheld_fields(exc), None, None, text, ("policy",), None, None, None
    return portable((*head, *rest, text), _PROGRAMS)
