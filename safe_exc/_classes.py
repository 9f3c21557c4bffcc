"""Find a class again by its name, or make one that stands in for it."""

from __future__ import annotations

import abc
import sys

from ._attempt import Failure, or_else
from ._errors import RemoteError
from ._guards import guards_for
from ._hollow import hollow_namespace
from ._layout import GROUP_NAMES, MADE_FOR, group_class, import_module, layout_of
from ._meta import meta_of
from ._shared import WeakTable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any, TypeGuard

    from ._layout import ClassName

STANDS_IN = "__safe_exc_stands_in__"


def find_global(module: str, qualname: str) -> object | Failure:
    try:
        if module == "builtins" and qualname in GROUP_NAMES:
            return group_class(qualname)
        if "<locals>" in qualname:
            raise LookupError(f"{qualname} is defined inside a function")
        found: object = import_module(module)
        for part in qualname.split("."):
            found = getattr(found, part)
    except (Exception, SystemExit) as error:  # Scripts exit when they are imported.
        return Failure(error)
    return found


def is_exception_class(value: object) -> TypeGuard[type[BaseException]]:
    return isinstance(value, type) and issubclass(value, BaseException)


def is_importable(obj: object, module: str, qualname: str) -> bool:
    """Whether the name leads back to `obj` in this process."""
    return module in sys.modules and find_global(module, qualname) is obj


def resolve(name: ClassName) -> type[BaseException]:
    """The class called `name`, or a stand-in for it."""
    module, qualname, _, ancestors = name
    try:
        cls = getattr(sys.modules[module], qualname)
    except Exception:  # Not imported yet, nested, or missing.
        cls = find_global(module, qualname)
    if isinstance(cls, type) and issubclass(cls, BaseException):
        return cls
    found = (find_global(*ancestor.split(":", 1)) for ancestor in ancestors)
    bases = [base for base in found if isinstance(base, type)]
    return stand_in(name, bases, is_error=Exception in bases)


class Made:
    """First base of each class that we make."""

    __slots__ = ()

    def __init_subclass__(cls, **_: object) -> None:
        """Stop the call here: the other bases' hooks register, validate or need arguments."""

    def __str__(self) -> str:
        message = meta_of(self).message  # type: ignore[arg-type]
        return super().__str__() if message is None else message

    # Pickle cannot find a made class by name, so these work with or without ``install()``.

    def __reduce_ex__(self, protocol: object) -> Any:
        return sys.modules["safe_exc._pickling"].reduce_for(self, sys._getframe(0).f_back)

    def __copy__(self) -> Any:
        return sys.modules["safe_exc._sanitize"].copy_one(self)

    def __deepcopy__(self, memo: object) -> Any:
        sealed = sys.modules["safe_exc._sealed"]
        return sealed.loads(sealed.dumps(self))


def subclass(bases: tuple[type, ...], name: ClassName, **namespace: object) -> type[Any]:
    """Make a class without running its metaclass or any ``__init_subclass__``."""
    metaclass: type[type] = type
    for base in bases:
        if issubclass(type(base), metaclass):
            metaclass = type(base)
    if metaclass.mro is not type.mro or not all(issubclass(metaclass, type(b)) for b in bases):
        raise TypeError("these bases need their own metaclass code")
    module = name[0]
    if module == "builtins" and name[1] in GROUP_NAMES:
        module = group_class(name[1]).__module__  # The backport prints under its own name.
    namespace.update({"__module__": module, "__qualname__": name[1], MADE_FOR: name})
    if any(hasattr(base, "__del__") for base in bases):
        namespace["__del__"] = _do_nothing  # The finaliser expects state that did not arrive.
    namespace.update(guards_for(bases))
    cls = type.__new__(metaclass, name[2], (Made, *bases), namespace)
    if isinstance(cls, abc.ABCMeta):
        abc._abc_init(cls)  # type: ignore[attr-defined]  # Or it would share its parent's caches.
    return cls


def _do_nothing(_self: object) -> None:
    pass


# Weak, so that a class lives as long as its instances, and is the same class for all of them.
_made = WeakTable()


def _remember(key: object, cls: type[Any]) -> type[Any]:
    return _made.setdefault(key, cls)  # type: ignore[no-any-return]


def stand_in(name: ClassName, ancestors: Iterable[type], *, is_error: bool) -> type[BaseException]:
    """A class called `name` that inherits as many of `ancestors` as can be combined."""
    bases = [base for base in ancestors if base not in (Exception, BaseException, object)]
    root = RemoteError if is_error else BaseException
    key = (name, root, *bases)
    cls = _made.get(key)
    if cls is None:
        cls = or_else(None, _stand_in, name, bases, root)
    if cls is None:
        usable: list[type] = []
        for base in bases:
            if or_else(None, _stand_in, name, [*usable, base], root) is not None:
                usable.append(base)
        cls = _stand_in(name, usable, root)
    return _remember(key, cls)


def _stand_in(name: ClassName, bases: list[type], root: type) -> type[BaseException]:
    # An ancestor that another base brings along keeps the place which that base gives it.
    leaves = [b for b in bases if not any(b in other.__mro__[1:] for other in bases)]
    if not any(root in base.__mro__ for base in leaves):
        leaves.append(root)
    namespace: dict[str, object] = {STANDS_IN: True}
    for base in leaves:
        if issubclass(base, BaseException) and layout_of(base).extension:
            namespace.update(hollow_namespace(base))  # type: ignore[arg-type]
    return subclass(tuple(leaves), name, **namespace)


def is_stand_in(cls: type) -> bool:
    return STANDS_IN in vars(cls)


def pinned(cls: type[BaseException]) -> type[BaseException]:
    """A subclass of the same name that shows the sender's message."""
    if layout_of(cls).made:
        return cls
    return _made.get(cls) or _remember(cls, subclass((cls,), layout_of(cls).name, __slots__=()))


def real_class(cls: type[BaseException]) -> type[BaseException]:
    """Undo `pinned`."""
    return cls.__bases__[1] if layout_of(cls).made and not is_stand_in(cls) else cls


_set_class = vars(object)["__class__"].__set__


def change_class(obj: object, cls: type) -> bool:
    """Builtin classes refuse."""
    return or_else(False, _set_class, obj, cls) is None


def disarm(obj: object) -> None:
    """Keep the finaliser of an incomplete or throwaway copy from running."""
    cls = type(obj)
    if hasattr(cls, "__del__") and MADE_FOR not in vars(cls):
        key = (disarm, cls)
        inert = _made.get(key) or or_else(None, _inert, cls)
        if inert is not None:
            change_class(obj, _remember(key, inert))


def _inert(cls: type) -> type:
    if issubclass(cls, BaseException):
        return pinned(cls)
    # `Made` as first base would change the layout of any other class.
    namespace = {"__slots__": (), "__del__": _do_nothing, "__module__": cls.__module__}
    return type(cls.__name__, (cls,), namespace)
