"""Where an exception class keeps its state, and how to read that without the class's help."""

import builtins
import functools
import importlib
import itertools
import sys
import types
from collections.abc import Callable, Sequence
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any, NamedTuple

from .._util.attempt import log_ignored, or_else
from .._util.containers import Cache
from .._util.text import message_of, package_of
from .metadata import Metadata
from .native import ATOMS, module_dict, native_reduce
from .record import Record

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
    """Find which compiled module holds a class whose own module does not exist.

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
    """Join a class's names into one string, which costs a pickler less than several."""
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


# READING AN INSTANCE'S STATE

_OS_ERROR_FIELDS = ("errno", "strerror", "filename", "filename2")


def read_state(exc: BaseException) -> Record:
    """Return a record with no links and no frames. It shares its values with `exc`."""
    native = native_reduce(exc)
    record = Record(native[0], native[1])
    record.source = exc
    if len(native) > 2:
        attributes = native[2]
        record.attributes = dict.copy(attributes) or None
        if type(attributes) is Metadata:
            record.lost, record.message = attributes.lost, attributes.message
            record.recipe, record.state = attributes.kept
            record.origin = attributes.origin
    layout = layout_of(native[0])
    if layout.fields:
        record.fields = _read_fields(exc, layout) or None
        if "winerror" in record.lost and "winerror" in (attributes := record.attributes or {}):
            # It came from Windows as a field, and may be going back there.
            record.fields = {**(record.fields or {}), "winerror": attributes.pop("winerror")}
    if layout.group is not None:
        _read_group(exc, record, layout)
    return record


def _read_fields(exc: BaseException, layout: Layout) -> dict[str, Any]:
    fields = {}
    for name, descriptor in layout.fields.items():
        try:
            value = descriptor.__get__(exc)
            # A property that gives a new object each time holds no state of its own.
            computed = type(descriptor) is types.GetSetDescriptorType and type(value) not in ATOMS
            if computed and descriptor.__get__(exc) is not value:
                continue
        except AttributeError:  # Never set.
            continue
        except Exception as error:
            log_ignored(error)
            continue
        if value is not None or name in layout.added:
            fields[name] = value
    if issubclass(type(exc), OSError):
        fields.update(dict.fromkeys(_set_to_none(exc, fields)))
    return fields


def _set_to_none(exc: Any, fields: dict[str, Any]) -> Sequence[str]:
    """Name the fields of an ``OSError`` that were set to None.

    An ``OSError`` field reads None whether it is unset or None, but prints differently.

    ``OSError(None, None)`` prints "[Errno None] None". To learn which fields were set, we set each
    combination on a sample, until it prints the same.
    """
    args = native_reduce(exc)[1]
    shown = [name for name in _OS_ERROR_FIELDS if name in fields]
    if not ATOMS.issuperset(map(type, (*args, *map(fields.get, shown)))):
        return ()
    if not shown and len(args) < 2:
        return ()
    text = or_else("", OSError.__str__, exc)
    if "None" not in text:
        return ()
    unset = [name for name in _OS_ERROR_FIELDS if name not in shown]
    for count in range(len(unset) + 1):
        for names in itertools.combinations(unset, count):
            sample = OSError()
            sample.args = args
            for name in (*shown, *names):
                setattr(sample, name, fields.get(name))
            if message_of(sample) == text:
                return names
    return ()


def _read_group(exc: BaseException, record: Record, layout: Layout) -> None:
    members, slot = members_of(exc), None
    for position, arg in enumerate(record.args):
        if type(arg) in (list, tuple) and list(map(id, arg)) == list(map(id, members)):
            slot = position
            record.args = (*record.args[:slot], type(arg)(), *record.args[slot + 1 :])
            break
    record.group = str.__str__(or_else("", lambda: "" + layout.group.message.__get__(exc))), slot
    if record.attributes and layout.group.__module__ != "builtins":
        for name in BACKPORT_PRIVATE:
            record.attributes.pop(name, None)


def args_with_members(record: Record, members: Sequence[object]) -> tuple[Any, ...]:
    """Put a group's members back where `read_state` took them out."""
    args, slot = record.args, record.group and record.group[1]
    if slot is None:
        return args
    return (*args[:slot], type(args[slot])(members), *args[slot + 1 :])


def constructor_args(record: Record, members: Sequence[object] | None) -> tuple[Any, ...]:
    """Return what plain pickle would call the class with, if that has no reducer of its own."""
    args = record.args if members is None else args_with_members(record, members)
    fields = record.fields
    if fields and "filename" in fields and len(args) == 2 and issubclass(record.cls, OSError):
        second = (None, fields["filename2"]) if "filename2" in fields else ()
        args = (*args, fields["filename"], *second)
    return args
