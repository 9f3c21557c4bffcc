"""Leave an exception that is mere data to plain pickle.

People hash and compare such pickles, so their bytes must not change.
"""

import contextlib
import functools
import pkgutil
from types import FunctionType, TracebackType
from typing import Any
from weakref import WeakValueDictionary

from .._model.classes import is_importable
from .._model.layout import layout_of, members_of
from .._model.metadata import NO_METADATA, metadata_of
from .._model.native import cause_of, context_of, suppresses, traceback_of
from .._model.own_pickling import pickles_faithfully
from .._model.reducers import library_reducer
from .._model.synthetic import Synthetic
from .._policy.gate import Gate
from .caller import traits_of_caller
from .rows import is_plain
from .steps import Reduction
from .styles import same_as
from .traits import PicklerTraits

# Plain pickle recurses, and the verdict is not kept, so only a small exception is left to it.
MAX_EXCEPTIONS = 20
MAX_OBJECTS = 32
MAX_BYTES = 1 << 16


def is_untouched(exc: BaseException) -> bool:
    """Never raised, never chained, and not built by us."""
    return (
        traceback_of(exc) is None
        and cause_of(exc) is None
        and context_of(exc) is None
        and not suppresses(exc)
        and metadata_of(exc) is NO_METADATA
    )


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
_own_reductions: WeakValueDictionary[int, _OwnReduction] = WeakValueDictionary()


def with_true_protocol(exc: BaseException) -> Reduction | None:
    """None unless the class asks which protocol is in use, which ``copyreg`` does not tell us."""
    cls = type(exc)
    if type(cls.__reduce_ex__) is not FunctionType or issubclass(cls, Synthetic):
        return None
    if library_reducer(cls) is not None:
        return None
    return same_as(_own_reductions.setdefault(id(exc), _OwnReduction(exc)))


class _SmallTrial:
    """Raises for a value that is large or will not pickle. Collects the exceptions inside it."""

    def __init__(self, traits: PicklerTraits, found: list[BaseException]) -> None:
        self.traits, self.found = traits, found
        self.objects = self.size = 0

    def write(self, data: bytes) -> None:
        self.size += len(data)
        if self.size > MAX_BYTES:
            raise OverflowError

    def reduce(self, obj: Any) -> Any:
        self.objects += 1
        if self.objects > MAX_OBJECTS or type(obj) is TracebackType:
            raise OverflowError
        if issubclass(type(obj), BaseException):
            self.found.append(obj)
            return tuple, ()
        return self.traits.reduce_in_trial(obj)


def travels_as_data(gate: Gate, traits: PicklerTraits | None) -> bool:
    """Whether plain pickle gives just what the gate lets out for its root, which is untouched."""
    found = [gate.root]
    with contextlib.suppress(Exception):  # Whatever goes wrong here, our own format copes with.
        for exc in found:
            cls = type(exc)
            if len(found) > MAX_EXCEPTIONS or not is_untouched(exc):
                return False
            record = gate.read(exc)
            values = [*record.values(), *(record.state or ())]
            if not layout_of(cls).static and not is_importable(
                cls, cls.__module__, cls.__qualname__
            ):
                values.append(cls)  # It passes only if the pickler sends it by value.
            if not is_plain(values.copy()):
                traits = traits or traits_of_caller()
                if traits.known:
                    trial = _SmallTrial(traits, found)
                    traits.trial_pickler(trial.reduce, trial).dump(values)
            if not pickles_faithfully(record) or record.subject is not None:
                return False
            found += members_of(exc)
        return True
    return False
