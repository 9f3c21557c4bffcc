"""The classes that we make: stand-ins for missing classes, and subclasses that freeze a message."""

import abc
import functools
import itertools
import types
from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakValueDictionary

from .._util import upcalls
from .._util.attempt import or_else
from .._util.cpython import give_own_abc_caches
from .._util.errors import RemoteError
from .._util.lock import LOCK
from .._util.text import is_printable, message_of, name_of, same_message
from .layout import EMPTY_ARGUMENTS, GROUP_NAMES, MADE_FOR, ClassName, group_class, layout_of
from .metadata import metadata_of
from .native import class_attribute
from .placeholder import Placeholder
from .record import Record

STANDS_IN = "__safe_exc_stands_in__"


class Synthetic:
    """First base of each class that we make.

    Pickle cannot find such a class by its name, and ``copy`` would call its constructor, so both
    are sent to our own code, with or without ``install()``.
    """

    __slots__ = ()

    def __init_subclass__(cls, **_: object) -> None:
        """Stop the call here: the other bases' hooks register, validate or need arguments."""

    def __str__(self) -> str:
        message = metadata_of(self).message  # type: ignore[arg-type]
        return super().__str__() if message is None else message

    def __reduce_ex__(self, protocol: object) -> Any:
        return upcalls.reduce_synthetic(self)

    def __copy__(self) -> Any:
        return upcalls.copy(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return upcalls.deep_copy(self, memo)


def subclass(bases: tuple[type, ...], name: ClassName, **namespace: object) -> type[Any]:
    """Make a class without running its metaclass or any ``__init_subclass__``.

    Those often put the new class in a registry of error codes, where ours would replace the real
    one. ``type.__new__(metaclass, ...)`` gives a class of that metaclass and calls none of its
    code. It does call the first base's ``__init_subclass__``, so `Synthetic` goes first.
    """
    metaclass: type[type] = type
    for base in bases:
        if issubclass(type(base), metaclass):
            metaclass = type(base)
    if metaclass.mro is not type.mro or not all(issubclass(metaclass, type(b)) for b in bases):
        raise TypeError("these bases need their own metaclass code")
    module = name.module
    if module == "builtins" and name.qualname in GROUP_NAMES:
        module = group_class(name.qualname).__module__  # The backport prints under its own name.
    namespace.update({"__module__": module, "__qualname__": name.qualname, MADE_FOR: name})
    if any(hasattr(base, "__del__") for base in bases):
        namespace["__del__"] = _do_nothing  # The finaliser expects state that may not be there.
    namespace.update(printing_guards(bases))
    first = () if issubclass(bases[0], Synthetic) else (Synthetic,)
    cls = type.__new__(metaclass, name.name, (*first, *bases), namespace)
    if isinstance(cls, abc.ABCMeta):
        give_own_abc_caches(cls)
    return cls


def _do_nothing(_self: object) -> None:
    pass


def printing_guards(bases: tuple[type, ...]) -> dict[str, object]:
    """Return methods that keep an exception printable when its bases' own need a lost part.

    Python tests an exception's truth and looks up its ``__notes__`` as it prints.
    """
    lookup = _inherited(bases, "__getattr__")
    truth = _inherited(bases, "__bool__") or _inherited(bases, "__len__")

    def guarded_lookup(self: object, name: str) -> object:
        try:
            return lookup.__get__(self, type(self))(name)
        except Exception as error:
            if isinstance(error, RecursionError) or name.startswith("__"):
                raise AttributeError(name) from None
            raise

    def guarded_truth(self: object) -> bool:
        return or_else(True, lambda: bool(truth.__get__(self, type(self))()))

    guards = ("__getattr__", lookup, guarded_lookup), ("__bool__", truth, guarded_truth)
    return {name: guard for name, inherited, guard in guards if inherited is not None}


def _inherited(bases: tuple[type, ...], name: str) -> Any:
    found = (class_attribute(base, name) for base in bases)
    return next((each for each in found if each is not None), None)


# Weak, so that a class lives as long as its instances, and is the same class for all of them.
_made: WeakValueDictionary[object, type[Any]] = WeakValueDictionary()


def _remember(key: object, cls: type[Any]) -> type[Any]:
    with LOCK:
        return _made.setdefault(key, cls)


def stand_in(
    name: ClassName,
    ancestors: Iterable[type],
    *,
    is_error: bool,
    tries: Iterator[object] = itertools.repeat(None),  # noqa: B008
) -> type[BaseException]:
    """Return a class called `name` that inherits as many of `ancestors` as can be combined.

    If not all can, each after the first uses up one of `tries`.
    """
    bases = [base for base in ancestors if base not in (Exception, BaseException, object)]
    root = RemoteError if is_error else BaseException
    key = (name, root, *bases)
    cls = _made.get(key)
    if cls is None:
        cls = or_else(None, _stand_in, name, bases, root)
    if cls is None:
        usable: list[type] = []
        for base, _ in zip(bases, itertools.chain([None], tries), strict=False):
            if or_else(None, _stand_in, name, [*usable, base], root) is not None:
                usable.append(base)
        cls = _stand_in(name, usable, root)
    return _remember(key, cls)


def _stand_in(name: ClassName, bases: list[type], root: type) -> type[BaseException]:
    # An ancestor that another base brings along keeps the place which that base gives it.
    implied = {id(ancestor) for base in bases for ancestor in base.__mro__[1:]}
    leaves = [base for base in bases if id(base) not in implied]
    if not any(root in base.__mro__ for base in leaves):
        leaves.append(root)
    namespace: dict[str, object] = {STANDS_IN: True}
    for base in leaves:
        if issubclass(base, BaseException) and layout_of(base).extension:
            namespace.update(stand_in_namespace(base))  # type: ignore[arg-type]
    return subclass(tuple(leaves), name, **namespace)


def is_stand_in(cls: type) -> bool:
    return STANDS_IN in vars(cls)


def frozen_class(cls: type[BaseException]) -> type[BaseException]:
    """Return a subclass of the same name that shows the sender's message, and has no finaliser."""
    if layout_of(cls).synthetic:
        return cls
    known = _made.get(cls)
    if known is not None:
        return known
    return _remember(cls, subclass((cls,), layout_of(cls).name, __slots__=()))


def widened_class(cls: type[BaseException], other: type[BaseException]) -> type[BaseException]:
    """Like `frozen_class`, but it inherits `other` too."""
    key = widened_class, cls, other
    if (known := _made.get(key)) is not None:
        return known
    marks = {STANDS_IN: True} if is_stand_in(cls) else {}
    return _remember(key, subclass((cls, other), layout_of(cls).name, **marks))


def real_class(cls: type[BaseException]) -> type[BaseException]:
    """Undo `frozen_class` and `widened_class`."""
    while issubclass(cls, Synthetic) and layout_of(cls).synthetic and not is_stand_in(cls):
        cls = next(base for base in cls.__bases__ if base is not Synthetic)
    return cls


_set_class = vars(object)["__class__"].__set__


def change_class(obj: object, cls: type | None) -> bool:
    """Whether it worked. An instance of a builtin class refuses."""
    return or_else(False, _set_class, obj, cls) is None


def suppress_finalizer(obj: object) -> None:
    """Keep the ``__del__`` of an incomplete or throwaway copy from running.

    Python has no switch for that, but it looks ``__del__`` up on the object's class at the last
    moment. So we move the object to a subclass in which it does nothing.
    """
    cls = type(obj)
    if hasattr(cls, "__del__") and MADE_FOR not in vars(cls):
        change_class(obj, or_else(None, _without_finalizer, cls))


def _without_finalizer(cls: type) -> type:
    if issubclass(cls, BaseException):
        return frozen_class(cls)
    key = (suppress_finalizer, cls)
    # `Synthetic` as first base would change the layout of any other class.
    namespace = {"__slots__": (), "__del__": _do_nothing, "__module__": cls.__module__}
    return _made.get(key) or _remember(key, type(cls.__name__, (cls,), namespace))


# EXTENSION TYPES
#
# Stand in for an extension type whose native ``__new__`` insists on arguments.
#
# JSON cannot supply them, since reading runs no constructor that the data chooses. Empty ones of
# our own make an instance that the type's ``except`` clause catches, but that has none of its
# state.

_EMPTY = ("", (), 0)
MAX_ARGUMENTS = 3


@functools.lru_cache(maxsize=128)
def stand_in_namespace(cls: type[BaseException]) -> dict[str, object]:
    """Return what a stand-in that inherits `cls` must define.

    Empty if nothing is needed, or helps.
    """
    native: Any = getattr(layout_of(cls).new, "__self__", cls)
    if hasattr(native, "__del__"):
        return {}
    guesses = (itertools.product(_EMPTY, repeat=count) for count in range(MAX_ARGUMENTS + 1))
    for arguments in itertools.chain.from_iterable(guesses):
        if or_else(None, native.__new__, native, *arguments) is not None:
            return {EMPTY_ARGUMENTS: arguments, **_refusals(native)} if arguments else {}
    return {}


def _refusals(native: type) -> dict[str, object]:
    """Return methods that refuse, where the type's own would answer from its empty arguments."""
    reason = "only the constructor can restore it"
    refusals: dict[str, object] = {
        name: Placeholder(f"{name_of(native)}.{name}", None, reason)
        for name, member in vars(native).items()
        if not name.startswith("__") and not isinstance(member, types.MemberDescriptorType)
    }
    return {**refusals, "__repr__": BaseException.__repr__}


# WHEN TO FREEZE A MESSAGE
#
# An exception normally arrives as its own class, which works its message out. That fails once a
# part is lost: ``f"job {self.lock.owner} failed"`` raises if ``lock`` is now a placeholder. So we
# build a subclass of the same name, which shows the sender's message and has no finaliser. It costs
# ``type(exc) is cls``, so we do it only when we must.
#
# The best test is to build the exception and look, which `misbehaves` does. Each of the other
# functions serves a route that cannot look.


def shows(exc: BaseException, message: str | None) -> bool:
    """Whether ``str(exc)`` is this message. With None, there is nothing to compare it with."""
    return message is None or same_message(message_of(exc), message)


def misbehaves(exc: BaseException, record: Record) -> bool:
    """Whether `exc`, without the parts that `record` lost, prints wrongly or could do harm."""
    if layout_of(type(exc)).synthetic:
        return False
    return hasattr(type(exc), "__del__") or not (is_printable(exc) and shows(exc, record.message))


def must_freeze_copy(record: Record) -> bool:
    """Whether a copy in this process must be frozen, so that only the original is finalised."""
    return hasattr(record.cls, "__del__")


def must_freeze_unseen(record: Record) -> bool:
    """Whether to freeze an instance that a value holds before it is filled.

    It cannot be built again, and an instance of a builtin class cannot change its class later.
    """
    return "args" in record.lost and layout_of(real_class(record.cls)).builtin_str


def prints_by_own_code(cls: type[BaseException]) -> bool:
    """Whether printing it runs Python code, which the readers of JSON and of text must not try."""
    return not layout_of(cls).builtin_str or bool(printing_guards((cls,)))


def must_pin(record: Record, as_read: BaseException, message: str | None) -> bool:
    """Whether JSON must carry the message.

    The writer tries the class's code on the reader's behalf.
    """
    if message is not None and is_stand_in(record.cls) and record.lost:
        return True  # A stand-in cannot tell how its real class would print.
    return not shows(as_read, message) or (
        not is_printable(as_read) and is_printable(record.source)
    )
