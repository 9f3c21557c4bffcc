"""The reducers that other people's picklers call, by ``copyreg`` or by ``reducer_override``."""

import operator
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any

from .._model import reducers
from .._model.classes import every_exception_class
from .._model.engines import is_engines_own
from .._model.layout import layout_of
from .._model.metadata import NO_METADATA, Marked, metadata_of
from .._model.own_pickling import own_reduction
from .._model.restore import ON_EXTENSION
from .._model.synthetic import Synthetic
from .._policy.faults import is_restricted, must_withhold
from .._policy.gate import Gate, outgoing
from .._policy.reach import holder_of
from .._policy.rules import PICKLE
from .._util.cpython import current_frame
from .as_data import is_untouched, travels_as_data, with_true_protocol
from .caller import (
    BARE_CALLERS,
    SEALING_CALLERS,
    UNHOOKED,
    calling_module,
    has_looked_up,
    traits_of_caller,
)
from .last_resort import or_withheld, withheld_reduction
from .parcels import Wrapping, parcel_of
from .scope import DumpScope, current_token, new_token
from .sealing_traits import for_sealing
from .steps import Later
from .tracebacks import reduce_lone_traceback
from .traits import ASKING_ABOUT, DISPLACED, PicklerTraits

_installed = False


def set_installed(installed: bool) -> None:
    """While we are installed we take every exception. Otherwise we take only our own copies."""
    global _installed
    _installed = installed
    if not installed:
        reducers.release_installed()
        return
    reducers.claim(TracebackType, _reduce_traceback, lasting=False)
    for cls in every_exception_class():
        # Our own classes need no entry, which would keep them alive, unless tblib made one.
        if Synthetic not in cls.__mro__ or cls in reducers.table:
            reducers.claim(cls, reduce_exception, lasting=False)


def register(exc: BaseException) -> None:
    """Have plain pickle ask us about `exc`, a copy of ours, even when we are not installed."""
    is_singleton = not _installed and metadata_of(exc) is NO_METADATA
    reducers.claim(type(exc), _reduce_singleton if is_singleton else reduce_exception, lasting=True)


ON_EXTENSION.append(register)


def register_beneath(cls: type, reducer: reducers.Reducer) -> None:
    ours = _reduce_traceback if cls is TracebackType else reduce_exception
    reducers.register_beneath(cls, reducer, ours)


def _is_ours(exc: BaseException) -> bool:
    if _installed or issubclass(type(exc), Synthetic):
        return True
    metadata = metadata_of(exc)
    # Our ``__dict__`` can change what an extension type's reducer gives.
    received = metadata is not NO_METADATA and layout_of(type(exc)).extension
    return metadata.original is not None or received


def _asks_about(obj: Any, traits: PicklerTraits) -> bool:
    """Whether a pickler with these traits will have us write this exception or traceback."""
    reducer = traits.table.get(type(obj))
    if type(obj) is TracebackType:
        return reducer is _reduce_traceback
    if reducer is not None:
        return reducer is reduce_exception and _is_ours(obj)
    return issubclass(type(obj), Synthetic) or (traits.asks_us and _is_late(obj))


def reduce_exception(exc: BaseException) -> Any:
    caller = current_frame().f_back
    if has_looked_up(caller, reduce_exception) and not is_restricted(exc):
        return _bare_reduction(exc)
    return _reduce(exc, caller, None) if _is_ours(exc) else _left_alone(exc, caller)


def _left_alone(exc: BaseException, caller: FrameType | None) -> Any:
    """What this caller would get for `exc` if we had no entry in ``copyreg``."""
    if calling_module(caller) in BARE_CALLERS or reducers.displaced_reducer(type(exc)):
        return _bare_reduction(exc)
    return with_true_protocol(exc) or _bare_reduction(exc)


def _reduce_traceback(tb: TracebackType) -> Any:
    if calling_module(current_frame().f_back) in BARE_CALLERS or UNHOOKED.get():
        displaced = reducers.displaced_reducer(TracebackType)
        return tb.__reduce_ex__(4) if displaced is None else displaced(tb)
    return reduce_lone_traceback(holder_of(tb))


def _reduce_singleton(exc: BaseException) -> Any:
    """A singleton is its own copy, so nothing about the instance says that it is ours."""
    return _reduce(exc, current_frame().f_back, None)


def _reduce_synthetic(exc: BaseException, protocol: object) -> Any:
    """Pickle cannot find a synthetic class by name, so this works with or without ``install()``."""
    return _reduce(exc, None, None)


Synthetic.__reduce_ex__ = _reduce_synthetic  # type: ignore[method-assign,assignment]


def _reduce(exc: BaseException, caller: FrameType | None, traits: PicklerTraits | None) -> Any:
    try:
        module = calling_module(caller)
        is_unhooked = UNHOOKED.get() and not issubclass(type(exc), Synthetic)
        if module not in BARE_CALLERS and not is_unhooked:
            return _reduce_whole(exc, traits, is_sealed=module in SEALING_CALLERS)
    except Exception as fault:  # Even MemoryError: the pickler may yet manage by itself.
        if must_withhold(fault, exc):
            return withheld_reduction(exc)
    return _left_alone(exc, caller)


def _reduce_whole(exc: BaseException, traits: PicklerTraits | None, *, is_sealed: bool) -> Any:
    token = current_token()
    gate = Gate(PICKLE, exc, None, None, None if token is None else token.scope.searched)
    rules = gate.rules
    # No value may then reach the calling pickler by itself, out of the policy's sight.
    if is_sealed or gate.policies or rules.redact is not None or rules.max_bytes is not None:
        traits = for_sealing(traits or traits_of_caller(), exc)
        return parcel_of(outgoing(gate, traits), Wrapping(traits))[0]
    if is_untouched(exc):
        is_planned = token is not None and token.scope.is_concerned_with(exc)
        if not is_planned and travels_as_data(gate, traits):
            return with_true_protocol(exc) or own_reduction(exc)
    if token is None or token.scope.graph.gate.rules != rules:
        return _reduce_in_new_scope(gate, traits)
    # That scope may be another pickler's. If so, this one has not seen the token, and pickles it.
    decide = Later(_reduce_in_scope, gate, traits, token, token.times_pickled)
    return operator.getitem, ((token, decide), 1)


def _reduce_in_scope(gate: Gate, traits: Any, token: Any, times_pickled: int) -> Any:
    exc = gate.root
    if token.times_pickled == times_pickled:
        return or_withheld(exc, token.scope.reduce, exc)
    try:
        return _reduce_in_new_scope(gate, traits)
    except Exception as fault:
        return withheld_reduction(exc) if must_withhold(fault, exc) else _bare_reduction(exc)


def _reduce_in_new_scope(gate: Gate, traits: PicklerTraits | None) -> Any:
    token = new_token(DumpScope(gate, _asks_about, traits))
    return token.scope.reduce(gate.root)


def _bare_reduction(exc: BaseException) -> Any:
    reduction = (reducers.displaced_reducer(type(exc)) or own_reduction)(exc)
    if type(reduction) is tuple and len(reduction) == 3 and isinstance(reduction[2], Marked):
        return (*reduction[:2], dict(reduction[2])) if reduction[2] else reduction[:2]
    return reduction


def _is_late(obj: object) -> bool:
    return _installed and issubclass(type(obj), BaseException) and not is_engines_own(type(obj))


def reducer_override(displaced: Any, cares_for: tuple[type, ...]) -> Callable[[Any, Any], Any]:
    """A ``reducer_override``. Unlike ``copyreg``, it sees classes that are defined later.

    It runs for each object, so `displaced` is called only for instances of `cares_for`.
    """
    wanted = (BaseException, *cares_for)

    def override(self: Any, obj: Any) -> Any:
        if not issubclass(type(obj), wanted):
            return NotImplemented
        if _is_late(obj) and ASKING_ABOUT.get() is not obj:
            traits = PicklerTraits(self)
            # A reducer of the pickler's own goes first, unless a policy must see what it gives.
            if not _has_own_reducer(traits, type(obj)) or is_restricted(obj):
                return _reduce(obj, current_frame().f_back, traits)
        return NotImplemented if displaced is None else displaced(self, obj)

    setattr(override, DISPLACED, displaced)
    return override


def _has_own_reducer(traits: PicklerTraits, cls: type) -> bool:
    if type(cls).__hash__ is None:
        return False
    in_python = traits.python_class is not None and cls in traits.python_class.dispatch
    return in_python or traits.table.get(cls) is not reducers.table.get(cls)
