"""The reducers that other people's picklers call, by ``copyreg`` or by ``reducer_override``."""

import operator
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any

from .._model import reducers
from .._model.capture import rules_of
from .._model.classes import every_exception_class
from .._model.engines import is_engines_own
from .._model.layout import layout_of
from .._model.metadata import NO_METADATA, Metadata, metadata_of
from .._model.own_pickling import own_reduction
from .._model.policy import PICKLE, Rules, rules_for
from .._model.restore import ON_EXTENSION
from .._model.synthetic import Synthetic
from .._util.cpython import current_frame
from .as_data import is_untouched, travels_as_data
from .caller import BARE_CALLERS, SEALING_CALLERS, UNHOOKED, calling_module, traits_of_caller
from .parcels import Wrapping, parcel_of
from .scope import DumpScope, current_token, new_token
from .sealed import reduce_traceback
from .steps import Later
from .traits import DISPLACED, PLAIN, PicklerTraits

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
    return _reduce(exc, current_frame().f_back, None) if _is_ours(exc) else _bare_reduction(exc)


def _reduce_traceback(tb: TracebackType) -> Any:
    if calling_module(current_frame().f_back) in BARE_CALLERS or UNHOOKED.get():
        displaced = reducers.displaced_reducer(TracebackType)
        return tb.__reduce_ex__(4) if displaced is None else displaced(tb)
    return reduce_traceback(tb)


def _reduce_singleton(exc: BaseException) -> Any:
    """A singleton is its own copy, so nothing about the instance says that it is ours."""
    return _reduce(exc, current_frame().f_back, None)


def _reduce_synthetic(exc: BaseException, protocol: object) -> Any:
    """Pickle cannot find a synthetic class by name, so this works with or without ``install()``."""
    return _reduce(exc, None, None)


Synthetic.__reduce_ex__ = _reduce_synthetic  # type: ignore[method-assign,assignment]


def _reduce(exc: BaseException, caller: FrameType | None, traits: PicklerTraits | None) -> Any:
    module = calling_module(caller)
    if module in BARE_CALLERS or (UNHOOKED.get() and not issubclass(type(exc), Synthetic)):
        return _bare_reduction(exc)
    rules, token = rules_of(exc, PICKLE), current_token()
    if module in SEALING_CALLERS or (rules is not PICKLE and _needs_sealing(rules)):
        return _reduce_sealed(exc, rules, traits)
    if is_untouched(exc) and rules.attributes:
        is_planned = token is not None and token.scope.is_concerned_with(exc)
        if not is_planned and travels_as_data(exc, traits):
            return own_reduction(exc)
    if token is None or (rules is not PICKLE and token.scope.rules != rules):
        return _reduce_in_new_scope(exc, rules, traits)
    # That scope may be another pickler's. If so, this one has not seen the token, and pickles it.
    decide = Later(_reduce_in_scope, exc, rules, traits, token, token.times_pickled)
    return operator.getitem, ((token, decide), 1)


def _needs_sealing(rules: Rules) -> bool:
    """Whether no value may reach the calling pickler by itself, out of the policy's sight."""
    is_strict = rules.redact is not None or rules.max_bytes is not None
    return is_strict or rules != rules_for(PICKLE, None)  # An entrypoint has its own.


def _reduce_sealed(exc: BaseException, rules: Rules, traits: PicklerTraits | None) -> Any:
    try:
        traits = traits or traits_of_caller()
        is_usable = traits.known and traits.persistent_id is None
        return parcel_of(exc, rules, Wrapping(traits if is_usable else PLAIN))[0]
    except Exception:
        return _bare_reduction(exc)


def _reduce_in_scope(exc: Any, rules: Rules, traits: Any, token: Any, times_pickled: int) -> Any:
    if token.times_pickled != times_pickled:
        return _reduce_in_new_scope(exc, rules, traits)
    return token.scope.reduce(exc)


def _reduce_in_new_scope(exc: BaseException, rules: Rules, traits: PicklerTraits | None) -> Any:
    try:
        token = new_token(DumpScope(rules, _asks_about, traits))
        return token.scope.reduce(exc)
    except Exception:  # Even MemoryError: the pickler may yet manage by itself.
        return _bare_reduction(exc)


def _bare_reduction(exc: BaseException) -> Any:
    reduction = (reducers.displaced_reducer(type(exc)) or own_reduction)(exc)
    if type(reduction) is tuple and len(reduction) == 3 and type(reduction[2]) is Metadata:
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
        if _is_late(obj):
            traits, cls = PicklerTraits(self), type(obj)
            # The pickler may have a reducer of its own for this class.
            if type(cls).__hash__ is None or traits.table.get(cls) is reducers.table.get(cls):
                return _reduce(obj, current_frame().f_back, traits)
        return NotImplemented if displaced is None else displaced(self, obj)

    setattr(override, DISPLACED, displaced)
    return override
