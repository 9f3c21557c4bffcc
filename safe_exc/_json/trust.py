"""What untrusted data may choose: which class, and which of its attributes."""

import sys
import types
from collections.abc import Iterable
from typing import Any

from .._model.classes import LoadedClasses, is_exception_class
from .._model.layout import (
    BACKPORT_PRIVATE,
    GROUP_NAMES,
    ClassName,
    Layout,
    group_class,
    layout_of,
    module_name,
)
from .._model.native import class_attribute, class_dict, module_dict, mro_of
from .._model.synthetic import stand_in
from .checks import MAX_TRIES_AT_BASES, SURROGATE, is_plain_name

_EXITS = (SystemExit, KeyboardInterrupt, GeneratorExit)


class Trust:
    """`loaded` lets a reader of many documents list this process's classes only once."""

    def __init__(
        self, allow: Iterable[type[BaseException]] | None, loaded: LoadedClasses | None = None
    ) -> None:
        self._allowed: dict[tuple[str, str], type[BaseException]] | None = None
        self._chosen: dict[tuple[ClassName, bool], type[BaseException]] = {}
        self._loaded = loaded or LoadedClasses()
        # Bases that do not combine are tried one by one, and a document gets only so many tries.
        self._tries = iter(range(MAX_TRIES_AT_BASES))
        if allow is None:
            return
        if isinstance(allow, (type, str)):
            raise TypeError(f"allow takes a collection of exception classes, but got {allow!r}")
        self._allowed = {}
        for cls in allow:
            if not is_exception_class(cls):
                raise TypeError(f"allow takes exception classes, but got {cls!r}")
            self._allowed[module_name(cls), cls.__qualname__] = cls

    def choose(self, name: ClassName, *, group: bool) -> type[BaseException]:
        if (name, group) not in self._chosen:
            self._chosen[name, group] = self._choose(name, group=group)
        return self._chosen[name, group]

    def _choose(self, name: ClassName, *, group: bool) -> type[BaseException]:
        cls = self._find(name.module, name.qualname)
        if cls is not None and group == (layout_of(cls).group is not None):
            return cls
        found = [cls, *(self._find(*ancestor.split(":", 1)) for ancestor in name.ancestors)]
        bases = [b for b in found if b is not None and (group or layout_of(b).group is None)]
        if group and not any(layout_of(base).group for base in bases):
            bases.insert(0, group_class("BaseExceptionGroup"))  # Members are part of the chain.
        # Unless an ancestor is allowed, even a ``SystemExit`` stands in as an ``Exception``.
        is_error = all(issubclass(base, Exception) or layout_of(base).group for base in bases)
        return stand_in(name, list(dict.fromkeys(bases)), is_error=is_error, tries=self._tries)

    def _find(self, module: str, qualname: str) -> type[BaseException] | None:
        if self._allowed is not None:
            cls: Any = self._allowed.get((module, qualname))
        else:
            cls = already_imported(module, qualname)
            if not issubclass(type(cls), type):
                cls = self._loaded.only(module, qualname)
            if cls is None or Exception not in mro_of(cls):
                return None
            if issubclass(cls, _EXITS):
                return None
        # A finaliser would run on state that the data chose.
        return None if cls is None or class_attribute(cls, "__del__") is not None else cls


def already_imported(module: str, qualname: str) -> object:
    """Reads dicts only, since a module's ``__getattr__`` can import."""
    if module == "builtins" and qualname in GROUP_NAMES:
        return group_class(qualname)
    found: Any = sys.modules.get(module)
    for part in qualname.split("."):
        if issubclass(type(found), type):
            found = class_dict(found).get(part)
        elif issubclass(type(found), types.ModuleType) and found is sys.modules.get(module):
            found = module_dict(found).get(part)
        else:
            return None
    return found


def may_set(cls: type[BaseException], name: str) -> bool:
    """A plain name, and not one under which the class has code."""
    if not is_plain_name(name):
        return False
    layout = layout_of(cls)
    if name in layout.slots:
        return True
    if layout.group is not None and name in BACKPORT_PRIVATE:
        return False
    found = class_attribute(cls, name)
    return name != "add_note" and not callable(found) and not hasattr(type(found), "__get__")


class _WholeName(str):
    """From 3.15, printing a ``ModuleNotFoundError`` imports the package that its name is in."""

    __slots__ = ()

    def rpartition(self, _sep: str, /) -> tuple[str, str, str]:
        return "", "", str.__str__(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str.__str__(self),)


def safe_fields(cls: type[BaseException], fields: dict[str, Any]) -> dict[str, Any]:
    """Leave out what would make Python crash, import, read a file or fill memory as it prints."""
    layout = layout_of(cls)
    fields = {k: v for k, v in fields.items() if _is_stored(layout, k) or may_set(cls, k)}
    fields = {k: v for k, v in fields.items() if is_plain_name(k)}
    if issubclass(cls, (UnicodeDecodeError, UnicodeEncodeError, UnicodeTranslateError)):
        subject = bytes if issubclass(cls, UnicodeDecodeError) else str
        _keep_typed(fields, object=subject, start=int, end=int, encoding=str, reason=str)
        for name in ("start", "end"):
            if fields.get(name, 0) < 0:
                del fields[name]
    if issubclass(cls, SyntaxError):
        _keep_typed(fields, filename=str, text=str, lineno=int, end_lineno=int, _metadata=tuple)
        _keep_typed(fields, offset=int, end_offset=int, msg=str)
        for name in ("offset", "end_offset"):
            if abs(fields.get(name, 0)) > len(fields.get("text", "")) + 10_000:
                del fields[name]
        for name in ("lineno", "end_lineno"):
            if abs(fields.get(name, 0)) >= 2**31:
                del fields[name]
        if list(map(type, fields.get("_metadata", ()))) != [int, int, str]:
            fields.pop("_metadata", None)  # With no source in it, the file would be opened.
    if issubclass(cls, (ImportError, NameError, AttributeError)):
        _keep_typed(fields, name=str, name_from=str)
        misspelt = "name_from" if issubclass(cls, ImportError) else "name"
        if SURROGATE.search(fields.get(misspelt, "")):
            del fields[misspelt]  # "Did you mean" would fail to encode it.
    if issubclass(cls, ImportError):
        name = fields.get("name", "")
        if name not in sys.modules:
            fields.pop("name_from", None)  # "Did you mean" would import the module.
        if sys.version_info >= (3, 15) and "." in name:
            fields["name"] = _WholeName(name)
    return fields


def _is_stored(layout: Layout, name: str) -> bool:
    """Whether the name is a field that holds its value. An extension type's setter is code."""
    is_setter = type(layout.fields.get(name)) is types.GetSetDescriptorType and name in layout.added
    return name in layout.fields and not is_setter


def _keep_typed(fields: dict[str, Any], **kinds: type) -> None:
    for name, kind in kinds.items():
        if name in fields and type(fields[name]) is not kind:
            del fields[name]
