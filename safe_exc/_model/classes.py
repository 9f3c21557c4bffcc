"""Find a class again by its name."""

import importlib
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any, TypeGuard
from weakref import WeakValueDictionary

from .._util.attempt import Caught
from .._util.cpython import is_lazy_import
from .layout import GROUP_NAMES, MADE_FOR, ClassName, group_class
from .native import class_dict, module_dict, native_name
from .synthetic import stand_in

# By name: classes of which a pickler has since made copies. Those do not make the name ambiguous.
_originals: WeakValueDictionary[tuple[str, str], type[BaseException]] = WeakValueDictionary()


def find_global(module: str, qualname: str) -> object | Caught:
    try:
        if qualname in GROUP_NAMES and module == "builtins":
            return group_class(qualname)
        if "<locals>" in qualname:
            raise LookupError(f"{qualname} is defined inside a function")
        if module == "__mp_main__" and module not in sys.modules:
            module = "__main__"  # That is what a worker calls its caller's script.
        # ``import_module`` is slow even for a module that is loaded, so look there first.
        found: object = getattr(sys.modules.get(module), "__dict__", {}).get(qualname)
        if found is not None and not is_lazy_import(found):
            return found
        found = importlib.import_module(module)
        for part in qualname.split("."):
            found = getattr(found, part)
    except (Exception, SystemExit) as error:  # Scripts exit when they are imported.
        return Caught(error)
    return found


def is_exception_class(value: object) -> TypeGuard[type[BaseException]]:
    return isinstance(value, type) and issubclass(value, BaseException)


def is_importable(obj: object, module: str, qualname: str) -> bool:
    """Whether the name leads back to `obj` in this process."""
    is_global = module in sys.modules and "<locals>" not in qualname
    return is_global and find_global(module, qualname) is obj


def named_by(obj: Any) -> Any:
    """Return the class or function whose name leads to `obj`: itself, or a class method's class."""
    is_method = type(obj) in (types.MethodType, types.BuiltinMethodType)
    owner = obj.__self__ if is_method and isinstance(obj.__self__, type) else obj
    is_code = issubclass(type(owner), (type, types.FunctionType, types.BuiltinFunctionType))
    return owner if is_code else None


def every_exception_class() -> Iterator[type[BaseException]]:
    seen: set[int] = set()
    pending: list[type[BaseException]] = [BaseException]
    while pending:
        cls = pending.pop()
        if id(cls) not in seen:
            seen.add(id(cls))
            pending += type.__subclasses__(cls)
            yield cls


class LoadedClasses:
    """Finds an exception class whose name does not lead to it. Runs no code of any class.

    Listing the classes is slow, so all of one message shares a list. An import may add to it.
    """

    def __init__(self) -> None:
        self._by_name: dict[tuple[str, str], list[type[BaseException]]] = {}
        self._modules = 0

    def named(self, module: str, qualname: str) -> list[type[BaseException]]:
        if self._modules != len(sys.modules):
            self._by_name, self._modules = {}, len(sys.modules)
            for cls in every_exception_class():
                if MADE_FOR not in class_dict(cls):
                    self._by_name.setdefault(native_name(cls), []).append(cls)
        return self._by_name.get((module, qualname), [])

    def only(self, module: str, qualname: str) -> type[BaseException] | None:
        """Return the one loaded class of this name, or None if there are none or several."""
        found = self.named(module, qualname)
        if "<locals>" in qualname:  # Each call makes another, unless the module keeps one.
            found = [cls for cls in found if _is_bound(cls, [sys.modules.get(module)])]
        return found[0] if len(found) == 1 else _originals.get((module, qualname))


def _is_bound(cls: type, modules: Iterable[object]) -> bool:
    real = (module for module in modules if issubclass(type(module), types.ModuleType))
    return any(id(cls) in map(id, list(module_dict(module).values())) for module in real)


def resolve(
    name: ClassName, by_value: object = None, loaded: LoadedClasses | None = None
) -> type[BaseException]:
    """Return the class called `name`, or a stand-in for it.

    `by_value` is a copy that a pickler sent.
    """
    if by_value is not None and is_exception_class(by_value):
        return _resolve_copy(name, by_value, loaded or LoadedClasses())
    cls = find_global(name.module, name.qualname)
    if is_exception_class(cls):
        return cls
    loaded = loaded or LoadedClasses()
    if (cls := _by_its_other_name(name) or loaded.only(name.module, name.qualname)) is not None:
        return cls
    bases = []
    for ancestor in name.ancestors:
        module, _, qualname = ancestor.partition(":")
        base = find_global(module, qualname)
        if isinstance(base, type) or (base := loaded.only(module, qualname)) is not None:
            bases.append(base)
    return stand_in(name, bases, is_error=Exception in bases)


def _by_its_other_name(name: ClassName) -> type[BaseException] | None:
    """Find a class whose own module does not exist, where its sender says that it found it."""
    if name.module in sys.modules or not name.ancestors:
        return None
    module, _, qualname = name.ancestors[0].partition(":")
    cls = find_global(module, qualname)
    # A true ancestor can have the same name, but then it goes by that name.
    is_other = (module, qualname) != name[:2]
    return cls if is_other and is_exception_class(cls) and native_name(cls) == name[:2] else None


def _resolve_copy(
    name: ClassName, copy: type[BaseException], loaded: LoadedClasses
) -> type[BaseException]:
    """Choose the class when a pickler has sent `copy` whole, having found no name for it."""
    if copy.__qualname__ == name.name != name.qualname:
        copy.__qualname__ = name.qualname  # cloudpickle drops it.
    if name.module == "__main__" or "<locals>" in name.qualname:
        return copy
    if is_importable(copy, name.module, name.qualname):
        return copy
    if (cls := _by_its_other_name(name)) is not None:
        return cls
    # The ``except`` clauses here name a class that some module holds, and never a fresh copy.
    named = loaded.named(name.module, name.qualname)
    modules = list(sys.modules.values()) if any(cls is not copy for cls in named) else []
    held = [cls for cls in named if _is_bound(cls, modules)]
    if len(held) != 1:
        return copy
    return _originals.setdefault((name.module, name.qualname), held[0])
