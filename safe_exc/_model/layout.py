"""What we need to know about an exception class: its name, and where it keeps its state."""

import builtins
import functools
import importlib
import sys
import types
from collections.abc import Callable
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any, NamedTuple

from .._util.cache import Cache
from .._util.text import package_of
from .native import module_dict

MAX_CLASSES = 512
GROUP_NAMES = ("BaseExceptionGroup", "ExceptionGroup")
# Where the ``exceptiongroup`` backport keeps what the builtin keeps in C.
BACKPORT_PRIVATE = ("_message", "_exceptions")
# Class attributes of a class that we made: the name that it goes by, and what ``__new__`` needs.
MADE_FOR = "__safe_exc_made_for__"
EMPTY_ARGUMENTS = "__safe_exc_empty_arguments__"
_HEAP_TYPE = 1 << 9


class ClassName(NamedTuple):
    module: str
    qualname: str
    name: str
    # Each as "module:qualname", nearest first. The first can be another name of the class itself.
    ancestors: tuple[str, ...]


class Layout:
    def __init__(self, cls: type[BaseException]) -> None:
        self.synthetic = MADE_FOR in vars(cls)
        self.name: ClassName = vars(cls)[MADE_FOR] if self.synthetic else _name(cls)
        self.packed_name = pack_name(self.name)
        self.package = package_of(cls)
        # What plain pickle calls it. That differs for the backport of groups.
        self.bare_name = str(cls.__module__), self.name.qualname
        # What a traceback calls it.
        module, qualname = self.name[:2]
        self.title = qualname if module == "builtins" else f"{module}.{qualname}"
        # Defined in C, so its methods cannot change.
        self.static = not cls.__flags__ & _HEAP_TYPE
        self.group: Any = next((base for base in cls.__mro__ if _is_group_root(base)), None)
        # The MRO can put a builtin first that is not the one which laid the instance out.
        native: Any = cls
        while not isinstance(vars(native).get("__new__"), types.BuiltinFunctionType):
            native = native.__base__
        self.new: Callable[..., BaseException] = (self.group or native).__new__
        self.extension = native.__module__ != "builtins"
        self.empty_arguments = getattr(cls, EMPTY_ARGUMENTS, ()) if self.synthetic else ()
        # With a builtin ``__str__``, the message follows from ``args`` and the fields.
        self.builtin_str = (
            type(cls.__str__) is types.WrapperDescriptorType
            and cls.__str__.__objclass__.__module__ == "builtins"
        ) or (self.group is not None and id(cls.__str__) == id(self.group.__str__))
        # Descriptors by name. `added` are those of no builtin, and `slots` those from Python code.
        self.fields: dict[str, Any] = {}
        self.added: set[str] = set()
        self.slots: set[str] = set()
        for base in reversed(cls.__mro__):
            if base is not BaseException and base is not self.group:
                self._add_fields(base)

    def _add_fields(self, base: type) -> None:
        builtin = getattr(builtins, base.__name__, None) is base
        for name, descriptor in vars(base).items():
            # Cython's ``cdef public`` and BlockingIOError's count are properties written in C.
            is_property = type(descriptor) is types.GetSetDescriptorType and name[:2] != "__"
            if type(descriptor) is types.MemberDescriptorType or (
                is_property and not self.empty_arguments
            ):
                self.fields[name] = descriptor
                if not builtin:
                    self.added.add(name)
                if "__slots__" in vars(base):
                    self.slots.add(name)


_layouts: Cache[type, Layout] = Cache(MAX_CLASSES)


def layout_of(cls: type[BaseException]) -> Layout:
    try:
        return _layouts[cls]
    except KeyError:
        return _layouts.put(cls, Layout(cls))
    except TypeError:  # A metaclass with ``__eq__`` makes its classes unhashable.
        return Layout(cls)


def _is_group_root(cls: type) -> bool:
    return _spell(cls) == "builtins:BaseExceptionGroup" and MADE_FOR not in vars(cls)


def module_name(cls: type) -> str:
    module = str(getattr(cls, "__module__", "builtins"))
    # One name for groups on every Python, so that each version reads what the others wrote.
    backported = cls.__name__ in GROUP_NAMES and package_of(cls) == "exceptiongroup"
    return "builtins" if backported else module


def _spell(cls: type) -> str:
    return f"{module_name(cls)}:{cls.__qualname__}"


def _name(cls: type) -> ClassName:
    ancestors = (_spell(base) for base in cls.__mro__[1:] if base not in (BaseException, object))
    names = *_in_an_extension(cls), *ancestors
    return ClassName(module_name(cls), cls.__qualname__, cls.__name__, names)


def _in_an_extension(cls: type) -> list[str]:
    """Where a compiled module holds a class that claims to be from a module which does not exist.

    Each Rust extension has its own ``pyo3_runtime.PanicException``, and only this tells them apart.
    """
    if module_name(cls) in sys.modules:
        return []
    for name, module in list(sys.modules.items()):
        members = module_dict(module) if issubclass(type(module), types.ModuleType) else {}
        if str(members.get("__file__")).endswith(tuple(EXTENSION_SUFFIXES)):
            for key, value in list(members.items()):
                if value is cls:
                    return [f"{name}:{key}"]
    return []


def pack_name(name: ClassName) -> str:
    """One string, which costs a pickler less than several."""
    return "\0".join(part.replace("\0", "?") for part in (*name[:3], *name.ancestors))


@functools.lru_cache(maxsize=MAX_CLASSES)
def unpack_name(packed: str) -> ClassName:
    module, qualname, name, *ancestors = packed.split("\0")
    return ClassName(module, qualname, name, tuple(ancestors))


def group_class(name: str) -> type[BaseException]:
    # Importing the backport patches ``traceback``, so it waits until a group arrives.
    home = builtins if hasattr(builtins, name) else importlib.import_module("exceptiongroup")
    cls: type[BaseException] = getattr(home, name)
    return cls


def members_of(exc: BaseException) -> tuple[BaseException, ...]:
    group = layout_of(type(exc)).group
    return () if group is None else group.exceptions.__get__(exc)
