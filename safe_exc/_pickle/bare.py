"""What a pickler would get for an exception without us, and when that is all it needs."""

import functools
import pkgutil
import weakref
from types import FrameType, FunctionType, TracebackType
from typing import Any

from .._model.classes import is_importable
from .._model.copyreg_entries import displaced_reducer, library_reducer
from .._model.layout import layout_of, members_of
from .._model.metadata import NO_METADATA, Tagged, metadata_of
from .._model.native import cause_of, context_of, suppresses, traceback_of
from .._model.record import is_plain
from .._model.reducers import own_reduction, pickles_faithfully
from .._model.synthetic import Synthetic
from .._policy.gate import Gate
from .._util.attempt import ignore_errors
from .caller import treatment_for
from .picklers import PicklerTraits
from .steps import Reduction, same_as

# Plain pickle recurses, and the verdict is not kept, so only a small exception is left to it.
MAX_EXCEPTIONS, MAX_OBJECTS, MAX_BYTES = 20, 32, 1 << 16


def left_alone(exc: BaseException, caller: FrameType | None) -> Any:
    if treatment_for(caller) == "bare" or displaced_reducer(type(exc)):
        return bare_reduction(exc)
    return with_true_protocol(exc) or bare_reduction(exc)


def bare_reduction(exc: BaseException) -> Any:
    reduction = (displaced_reducer(type(exc)) or own_reduction)(exc)
    if type(reduction) is tuple and len(reduction) == 3 and isinstance(reduction[2], Tagged):
        return (*reduction[:2], dict(reduction[2])) if reduction[2] else reduction[:2]
    return reduction


class _OwnReduction:
    """Pickles as its exception's ``__reduce_ex__`` says, for the protocol that is in use."""

    def __init__(self, exc: BaseException) -> None:
        self.exc = exc

    def __reduce_ex__(self, protocol: Any) -> Any:
        reduction = self.exc.__reduce_ex__(protocol)
        # Pickle follows a name, or a call of ``__newobj__``, only for the object that gave it.
        if isinstance(reduction, str):
            return pkgutil.resolve_name, (f"{self.exc.__module__}:{reduction}",)
        func, *rest = reduction
        is_new = getattr(func, "__name__", "") in ("__newobj__", "__newobj_ex__")
        return functools.partial(func) if is_new else func, *rest


# By id() of the exception. A pickler that meets it again, through a cycle, must get the same one.
_own_reductions: weakref.WeakValueDictionary[int, _OwnReduction] = weakref.WeakValueDictionary()


def with_true_protocol(exc: BaseException) -> Reduction | None:
    """Let a class's own ``__reduce_ex__`` see the protocol, which ``copyreg`` does not tell us.

    Returns None for a class that has none.
    """
    cls = type(exc)
    asks = type(cls.__reduce_ex__) is FunctionType and not issubclass(cls, Synthetic)
    if not asks or library_reducer(cls) is not None:
        return None
    return same_as(_own_reductions.setdefault(id(exc), _OwnReduction(exc)))


def is_untouched(exc: BaseException) -> bool:
    """Whether it was never raised, never chained, and not built by us."""
    is_new = traceback_of(exc) is None and cause_of(exc) is None and context_of(exc) is None
    return is_new and not suppresses(exc) and metadata_of(exc) is NO_METADATA


class _SmallTrial:
    """Raises for a value that is large or will not pickle. Collects the exceptions inside it."""

    def __init__(self, traits: PicklerTraits, found: list[BaseException]) -> None:
        self.traits, self.found = traits, found
        self.objects = self.size = 0

    def write(self, data: bytes) -> None:
        self.size += len(data)
        if self.size > MAX_BYTES:
            raise OverflowError("this is too large to leave to plain pickle")

    def reduce(self, obj: Any) -> Any:
        self.objects += 1
        if self.objects > MAX_OBJECTS or type(obj) is TracebackType:
            raise OverflowError("this is too much to leave to plain pickle")
        if issubclass(type(obj), BaseException):
            self.found.append(obj)
            return tuple, ()
        return self.traits.reduce_in_trial(obj)


def travels_as_data(gate: Gate, traits: PicklerTraits) -> bool:
    """Whether plain pickle gives just what the gate lets out for its root.

    An exception that was never raised is mere data. People hash and compare such pickles, so their
    bytes must not change where nothing would be gained.
    """
    with ignore_errors():  # Whatever goes wrong in the trial, a step of ours copes with.
        return _passes_as_data(gate, traits)
    return False


def _passes_as_data(gate: Gate, traits: PicklerTraits) -> bool:
    found = [gate.root]
    for exc in found:
        if len(found) > MAX_EXCEPTIONS or not is_untouched(exc):
            return False
        cls, record = type(exc), gate.read(exc)
        values = [*record.values(), *(record.state or ())]
        if not layout_of(cls).static and not is_importable(cls, cls.__module__, cls.__qualname__):
            values.append(cls)  # It passes only if the pickler sends it by value.
        if not is_plain(values.copy()) and traits.known:
            trial = _SmallTrial(traits, found)
            traits.trial_pickler(trial.reduce, trial).dump(values)
        if not pickles_faithfully(record) or record.subject is not None:
            return False
        found += members_of(exc)
    return True


def bare_traceback(tb: TracebackType) -> Any:
    displaced = displaced_reducer(TracebackType)
    return tb.__reduce_ex__(4) if displaced is None else displaced(tb)
