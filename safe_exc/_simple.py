"""A short cut for the commonest failure: an ordinary class, plain values, a short straight chain.

It needs no plan, because the pickler can follow so short a chain itself.
"""

from __future__ import annotations

from ._attempt import message_of
from ._format import SIMPLE, VERSION
from ._frames import pack_traceback
from ._layout import has_builtin_str, layout_of
from ._meta import here, native_reduce
from ._parts import ATOMS, read_fields
from ._picklers import PLAIN, dialect_of_caller
from ._reducing import is_customised
from ._registry import library_reducer, table
from ._wire import load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from ._format import Reduction

MAX_CHAIN = 16
_all_atoms = ATOMS.issuperset


def reduce_simple(exc: BaseException, caller: FrameType | None, ours: object) -> Reduction | None:
    """None when `exc` needs a `Shipment`. `ours` is the reducer that its causes must have."""
    native: Any = native_reduce(exc)
    cls, args = native[0], native[1]
    layout = layout_of(cls)
    if not layout.ordinary or (tb := exc.__traceback__) is None or not _all_atoms(map(type, args)):
        return None
    fields = attributes = message = None
    if len(native) > 2:
        attributes = native[2]
        if type(attributes) is not dict:  # One that we built has more to say.
            return None
        attributes = attributes.copy()
        if not _all_atoms(map(type, (*attributes, *attributes.values()))):
            return None
    if layout.fields:
        fields = read_fields(exc, layout) or None
        # These two carry names for "Did you mean".
        if issubclass(cls, (AttributeError, NameError)):
            return None
        if fields and not _all_atoms(map(type, fields.values())):
            return None
    if layout.static:
        if library_reducer(cls) is not None:
            return None
    elif is_customised(cls) or dialect_of_caller(caller) is not PLAIN:
        return None
    elif not has_builtin_str(cls):
        message = message_of(exc)
    cause, context, suppress = exc.__cause__, exc.__context__, exc.__suppress_context__
    own = (
        VERSION,
        SIMPLE,
        layout.name,
        args,
        fields,
        attributes,
        message,
        pack_traceback(tb),
        here(),
    )
    if cause is None and context is None and not suppress:
        return load, own
    return (load, (*own, cause, context, suppress)) if _is_short(cause, context, ours) else None


def _is_short(cause: BaseException | None, context: BaseException | None, ours: object) -> bool:
    """Whether the chain is one short line of raised exceptions that we will be asked about."""
    checked = None
    for _ in range(MAX_CHAIN):
        if cause is None:
            if context is None:
                return True
            cause = context
        elif context is not None and context is not cause:
            return False
        if type(cause) is not checked:
            checked = type(cause)
            if table.get(checked) is not ours or not layout_of(checked).ordinary:
                return False
        if cause.__traceback__ is None:
            return False
        context = cause.__context__
        cause = cause.__cause__
    return False
