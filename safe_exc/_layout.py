"""Where a class keeps its state outside ``__dict__``, and how to make an empty instance."""

from __future__ import annotations

import builtins
import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    # The class's module, qualified name and name, and "module:qualname" for each ancestor.
    ClassName = tuple[str, str, str, tuple[str, ...]]

MAX_CLASSES = 512
GROUP_NAMES = ("BaseExceptionGroup", "ExceptionGroup")
# Where the ``exceptiongroup`` backport keeps what the builtin keeps in C.
BACKPORT_PRIVATE = ("_message", "_exceptions")
_HEAP_TYPE = 1 << 9
_INTERCEPTORS = frozenset(
    {"args", "__cause__", "__context__", "__suppress_context__", "__traceback__"}
    | {"__getattribute__", "__setattr__"}
)
MADE_FOR = "__safe_exc_made_for__"
EMPTY_ARGUMENTS = "__safe_exc_empty_arguments__"
# These run none of a metaclass's code.
class_dict = vars(type)["__dict__"].__get__
mro_of = vars(type)["__mro__"].__get__


class Layout:
    __slots__ = (
        "empty_arguments",
        "extension",
        "fields",
        "group",
        "made",
        "name",
        "new",
        "ordinary",
        "slots",
        "static",
    )

    def __init__(self, cls: type[BaseException]) -> None:
        self.made = MADE_FOR in vars(cls)
        self.name: ClassName = vars(cls)[MADE_FOR] if self.made else _name(cls)
        self.group: Any = next((b for b in cls.__mro__ if _is_group_root(b)), None)
        # The MRO can put a builtin first that is not the one which laid the instance out.
        native: Any = cls
        while not isinstance(vars(native).get("__new__"), types.BuiltinFunctionType):
            native = native.__base__
        self.new: Callable[..., BaseException] = (self.group or native).__new__
        self.extension = native.__module__ != "builtins"
        hollow = self.made and hasattr(cls, EMPTY_ARGUMENTS)
        self.empty_arguments: tuple[object, ...] = getattr(cls, EMPTY_ARGUMENTS) if hollow else ()
        self.fields: dict[str, Any] = {}
        self.slots: set[str] = set()
        for base in reversed(cls.__mro__):
            if base is not BaseException and base is not self.group:
                self._add_fields(base)
        # Nothing but ``args``, builtin fields and ``__dict__``, all reached in the usual way.
        special = self.made or self.extension or self.slots or self.group
        self.ordinary = not special and not any(
            not _INTERCEPTORS.isdisjoint(vars(base))
            for base in cls.__mro__
            if base.__flags__ & _HEAP_TYPE
        )
        self.static = not cls.__flags__ & _HEAP_TYPE

    def _add_fields(self, base: type) -> None:
        builtin = getattr(builtins, base.__name__, None) is base
        for name, descriptor in vars(base).items():
            if isinstance(descriptor, types.MemberDescriptorType) or (
                builtin and name == "characters_written"
            ):
                self.fields[name] = descriptor
                if not builtin:
                    self.slots.add(name)


_layouts: dict[type, Layout] = {}


def layout_of(cls: type[BaseException]) -> Layout:
    try:
        return _layouts[cls]
    except KeyError:
        pass
    except TypeError:  # A metaclass with ``__eq__`` makes its classes unhashable.
        return Layout(cls)
    if len(_layouts) >= MAX_CLASSES:
        _layouts.clear()
    layout = _layouts[cls] = Layout(cls)
    return layout


def _is_group_root(cls: type) -> bool:
    return _spell(cls) == "builtins:BaseExceptionGroup" and MADE_FOR not in vars(cls)


def module_name(cls: type) -> str:
    module = str(getattr(cls, "__module__", "builtins"))
    # One name for groups on every Python, so that each version reads what the others wrote.
    backported = cls.__name__ in GROUP_NAMES and module.partition(".")[0] == "exceptiongroup"
    return "builtins" if backported else module


def _spell(cls: type) -> str:
    return f"{module_name(cls)}:{cls.__qualname__}"


def _name(cls: type) -> ClassName:
    ancestors = (_spell(base) for base in cls.__mro__[1:] if base not in (BaseException, object))
    return module_name(cls), cls.__qualname__, cls.__name__, tuple(ancestors)


def import_module(name: str) -> Any:
    # Importing ``importlib`` is slow. With a `fromlist`, this returns the module, not its package.
    return __import__(name, fromlist=("__name__",))


def group_class(name: str) -> type[BaseException]:
    # Importing the backport patches ``traceback``, so it waits until a group arrives.
    home = builtins if hasattr(builtins, name) else import_module("exceptiongroup")
    cls: type[BaseException] = getattr(home, name)
    return cls


def members_of(exc: BaseException) -> tuple[BaseException, ...]:
    group = layout_of(type(exc)).group
    return () if group is None else group.exceptions.__get__(exc)


def class_attribute(cls: type, name: str) -> Any:
    return next((class_dict(base)[name] for base in mro_of(cls) if name in class_dict(base)), None)


def has_builtin_str(cls: type) -> bool:
    method = cls.__str__
    return (
        type(method) is types.WrapperDescriptorType and method.__objclass__.__module__ == "builtins"
    )
