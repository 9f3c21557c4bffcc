"""Write an exception inside someone else's pickle.

Their pickler calls one of the reducers here, by ``copyreg`` or by ``reducer_override``. It has
written what came before, so there is no second try. It gets one of three answers:

1. The bare reduction (`bare`), for a caller that copies or hashes, and for an exception that was
   never raised and pickles faithfully.
2. What the bare pickle holds, each value after a trial, and an attachment with the rest of the
   chain (`attachment`).
3. A parcel (`message`), where a policy must see every value, or the exception is the whole message.
"""

import functools
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any, NamedTuple

from .._installed import INSTALLED
from .._model.classes import every_exception_class
from .._model.copyreg_entries import (
    Reducer,
    claim,
    displaced_reducer,
    has_generic_reducer,
    register_beneath,
)
from .._model.engines import is_engines_own
from .._model.layout import layout_of
from .._model.metadata import NO_METADATA, metadata_of, tag_of
from .._model.native import traceback_of
from .._model.reducers import own_reduction
from .._model.synthetic import Synthetic
from .._policy.failing_closed import is_restricted, must_withhold
from .._policy.gate import Gate, outgoing
from .._policy.policy import OWN_PICKLE, PICKLE, UNASKED_PICKLE, UNASKED_WITH_CHAIN, Rules
from .._policy.reach import holder_of
from .._util.attempt import or_else
from .._util.cpython import current_frame
from . import bare, short_way, steps
from .attachment import Failure
from .caller import has_looked_up, traits_of_caller, treatment_for
from .memory import Key, Memory, key_for, memory_of, remembering
from .message import Wrapping, parcel_of
from .picklers import ASKING_ABOUT, DISPLACED, UNHOOKED, PicklerTraits
from .steps import Call, Later, Reduction
from .values import MAX_NESTING, Values

# HOW A PICKLER COMES TO ASK US


def claim_classes(*, every: bool) -> None:
    """Have plain pickle ask us about `every` class, or only about those that tblib has taken.

    Being asked changes no pickle by itself: `is_ours` decides that.
    """
    classes: list[type] = [TracebackType, *every_exception_class()]
    for cls in classes:
        # Our own classes need no entry, which would keep them alive, unless tblib made one.
        if (every and Synthetic not in cls.__mro__) or has_generic_reducer(cls):
            ours = _reduce_traceback if cls is TracebackType else reduce_exception
            claim(cls, ours, lasting=False)


def register(exc: BaseException) -> None:
    """Have plain pickle ask us about `exc`, a copy of ours, even when we are not installed."""
    is_singleton = not INSTALLED.options.plain_pickle and metadata_of(exc) is NO_METADATA
    claim(type(exc), _reduce_singleton if is_singleton else reduce_exception, lasting=True)


def register_for_later(cls: type, reducer: Reducer) -> None:
    ours = _reduce_traceback if cls is TracebackType else reduce_exception
    register_beneath(cls, reducer, ours)


def reducer_override(displaced: Any, cares_for: tuple[type, ...]) -> Callable[[Any, Any], Any]:
    """Make a ``reducer_override``, which unlike ``copyreg`` sees classes that are defined later.

    It runs for each object, so `displaced` is called only for instances of `cares_for`.
    """
    wanted = (BaseException, TracebackType, *cares_for)

    def override(self: Any, obj: Any) -> Any:
        if not issubclass(type(obj), wanted):
            return NotImplemented
        if _is_any_failure(obj) and ASKING_ABOUT.get() is not obj:
            traits = PicklerTraits(self)
            # A reducer of the pickler's own goes first, unless a policy must see what it gives.
            if not traits.has_own_entry(type(obj)) or is_restricted(obj):
                return _reduce(obj, current_frame().f_back, traits)
        reduction = NotImplemented if displaced is None else displaced(self, obj)
        if reduction is NotImplemented and type(obj) is TracebackType and _takes_tracebacks(self):
            return _reduce_lone_traceback(obj, current_frame().f_back)
        return reduction

    setattr(override, DISPLACED, displaced)
    return override


def _is_any_failure(obj: object) -> bool:
    """Whether our ``reducer_override`` takes `obj`."""
    kind, is_installed = type(obj), bool(INSTALLED.installations)
    return is_installed and issubclass(kind, BaseException) and not is_engines_own(kind)


def _takes_tracebacks(pickler: object) -> bool:
    """Whether our ``reducer_override`` takes them. ``copyreg`` may have no entry of ours."""
    return bool(INSTALLED.installations) and not PicklerTraits(pickler).has_own_entry(TracebackType)


def _asks_about(traits: PicklerTraits, obj: Any) -> bool:
    """Whether a pickler with these traits will have us write this exception or traceback."""
    reducer = traits.table.get(type(obj))
    if type(obj) is TracebackType:
        return reducer is _reduce_traceback and INSTALLED.options.plain_pickle
    if reducer is not None:
        return reducer is reduce_exception and is_ours(obj)
    return issubclass(type(obj), Synthetic) or (traits.asks_us and _is_any_failure(obj))


# WHAT WE ANSWER


def reduce_exception(exc: BaseException) -> Any:
    caller = current_frame().f_back
    if has_looked_up(caller, reduce_exception) and not is_restricted(exc):
        return bare.bare_reduction(exc)
    return _reduce(exc, caller, None) if is_ours(exc, caller) else bare.left_alone(exc, caller)


def _reduce_singleton(exc: BaseException) -> Any:
    """Reduce a singleton. It is its own copy, so nothing about it says that it is ours."""
    return _reduce(exc, current_frame().f_back, None)


def reduce_synthetic(exc: BaseException) -> Any:
    """Reduce a class of our own making, for whoever called its ``__reduce_ex__``."""
    return _reduce(exc, current_frame(1).f_back, None, has_bare_form=False)


def _reduce_traceback(tb: TracebackType) -> Any:
    caller = current_frame().f_back
    # Where tblib has no reducer, plain pickle would raise, so nobody's bytes can change.
    if displaced_reducer(TracebackType) is None or is_ours(holder_of(tb), caller):
        return _reduce_lone_traceback(tb, caller)
    return bare.bare_traceback(tb)


def _reduce_lone_traceback(tb: TracebackType, caller: FrameType | None) -> Any:
    if (treatment := treatment_for(caller)) == "bare" or UNHOOKED.get():
        return bare.bare_traceback(tb)
    holder = holder_of(tb)
    return steps.reduce_lone_traceback(route_for(holder, treatment), holder)


def _reduce(
    exc: BaseException,
    caller: FrameType | None,
    traits: PicklerTraits | None,
    *,
    has_bare_form: bool = True,
) -> Any:
    try:
        treatment = treatment_for(caller) if has_bare_form else None
        if treatment != "bare" and (not UNHOOKED.get() or issubclass(type(exc), Synthetic)):
            traits = traits or traits_of_caller(caller)
            route = route_for(exc, treatment)
            if treatment == "message":
                return _parcel(Gate(route, exc), traits)
            return _answer(exc, _Asker(traits, key_for(traits, caller), route))
    except Exception as fault:  # Even MemoryError: the pickler may yet manage by itself.
        if must_withhold(fault, exc):
            return steps.reduce_withheld(exc)
    return bare.left_alone(exc, caller if has_bare_form else None)


class _Asker(NamedTuple):
    """The pickler that has asked, the key of its memory, and the defaults for its pickle."""

    traits: PicklerTraits
    key: Key
    route: Rules


def _answer(exc: BaseException, asker: _Asker, *, may_be_bare: bool = True) -> Any:
    """Choose among the three answers."""
    traits, key, route = asker
    memory = memory_of(key)
    if memory is not None and id(exc) in memory.expected:  # The pickler is writing its failure.
        return memory.expected[id(exc)]()
    # The short way remembers nothing, so a link to `exc` would still lead to its earlier copy.
    is_new = traceback_of(exc) is not None and (memory is None or id(exc) not in memory.written)
    if is_new and (records := short_way.records_for(route, exc, traits)):
        return short_way.embedded(records)
    memory = memory or Memory(traits)
    gate = Gate(route, exc, searched=memory.searched)
    if gate.must_see_every_value() or memory.nesting > MAX_NESTING:
        return _parcel(gate, traits)
    if may_be_bare and bare.is_untouched(exc):
        is_unasked = route is UNASKED_PICKLE and not gate.rules.restricts
        if is_unasked or bare.travels_as_data(gate, traits):
            return bare.with_true_protocol(exc) or own_reduction(exc)
    if memory.values is None or memory.values.gate.rules != gate.rules:
        gate.reducers.pickler = traits
        stand_for = functools.partial(_stand_for, gate, asker, memory.handles)
        memory.values = Values(gate, traits, steps.portable, gate.read, stand_for)
    failure = Failure(exc, memory, memory.values)
    attachment = Later(failure.attach, functools.partial(_asks_about, traits))
    return remembering(key, memory, failure.start(), attachment)


def _parcel(gate: Gate, traits: PicklerTraits) -> Reduction:
    traits = traits.for_sealing(gate.root)
    return parcel_of(outgoing(gate, traits), Wrapping(traits))[0]


def _stand_for(gate: Gate, asker: _Asker, handles: dict[int, object], obj: Any) -> object:
    """Return what to give the pickler for an exception or a traceback inside a value.

    ``copyreg`` has no entry for a class that was defined late, so for that we have it ask us.
    """
    if id(obj) not in handles:
        if _asks_about(asker.traits, obj):
            return obj
        if type(obj) is TracebackType:
            return Call(steps.reduce_traceback(gate, obj))
        handles[id(obj)] = _Held(obj, asker)
    return handles[id(obj)]


class _Held(steps.Helper):
    """Stands for an exception inside a value, which the pickler would not ask us about."""

    def __init__(self, exc: BaseException, asker: _Asker) -> None:
        self.exc, self.asker = exc, asker

    def __reduce_ex__(self, protocol: object) -> Any:
        try:
            return _answer(self.exc, self.asker, may_be_bare=False)
        except Exception as fault:
            is_withheld = must_withhold(fault, self.exc)
        return steps.reduce_withheld(self.exc) if is_withheld else steps.same_as(self.exc)


# WHOSE PICKLE IT IS
#
# Decide whether an exception in someone else's pickle is ours to write, and with what defaults.
#
# An engine's channel takes a failure straight to a caller. Any other pickle is the program's own,
# and may be a cache or a checkpoint, where the extra parts of a failure would be a leak.

_CHANNELS = "channel", "message"


def is_ours(exc: BaseException, caller: FrameType | None = None) -> bool:
    """Whether our entry in ``copyreg`` takes `exc`. It is asked about all of that class."""
    if INSTALLED.options.plain_pickle or issubclass(type(exc), Synthetic):
        return True
    metadata = metadata_of(exc)
    # Our ``__dict__`` can change what an extension type's reducer gives.
    is_extension = metadata is not NO_METADATA and layout_of(type(exc)).extension
    if metadata.original is not None or is_extension:
        return True
    if not INSTALLED.installations:
        return False
    return treatment_for(caller) in _CHANNELS or or_else(True, _has_entrypoints_policy, exc)


def _has_entrypoints_policy(exc: BaseException) -> bool:
    """Whether `exc` came out of an entrypoint with a policy, or holds a failure that did."""
    return bool(INSTALLED.policy_tags and Gate(PICKLE, exc).policies)


def route_for(exc: BaseException, treatment: str | None) -> Rules:
    """Return the defaults for `exc`, whose pickler was called by a module with this `treatment`."""
    if treatment in _CHANNELS:
        return PICKLE
    is_asked = INSTALLED.options.plain_pickle or not INSTALLED.installations
    if is_asked or metadata_of(exc).original is not None or tag_of(exc) is not None:
        return OWN_PICKLE
    return UNASKED_WITH_CHAIN if has_generic_reducer(type(exc)) else UNASKED_PICKLE
