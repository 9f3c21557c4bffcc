"""Find a class again by its name."""

import importlib
import sys
from collections.abc import Iterator
from typing import TypeGuard

from .._util.attempt import Caught
from .layout import GROUP_NAMES, ClassName, group_class
from .synthetic import stand_in


def find_global(module: str, qualname: str) -> object | Caught:
    try:
        if module == "builtins" and qualname in GROUP_NAMES:
            return group_class(qualname)
        if "<locals>" in qualname:
            raise LookupError(f"{qualname} is defined inside a function")
        found: object = importlib.import_module(module)
        for part in qualname.split("."):
            found = getattr(found, part)
    except (Exception, SystemExit) as error:  # Scripts exit when they are imported.
        return Caught(error)
    return found


def is_exception_class(value: object) -> TypeGuard[type[BaseException]]:
    return isinstance(value, type) and issubclass(value, BaseException)


def is_importable(obj: object, module: str, qualname: str) -> bool:
    """Whether the name leads back to `obj` in this process."""
    return module in sys.modules and find_global(module, qualname) is obj


def every_exception_class() -> Iterator[type[BaseException]]:
    seen: set[int] = set()
    pending: list[type[BaseException]] = [BaseException]
    while pending:
        cls = pending.pop()
        if id(cls) not in seen:
            seen.add(id(cls))
            pending += type.__subclasses__(cls)
            yield cls


def resolve(name: ClassName) -> type[BaseException]:
    """The class called `name`, or a stand-in for it."""
    try:
        cls = getattr(sys.modules[name.module], name.qualname)
    except Exception:  # Not imported yet, nested, or missing.
        cls = find_global(name.module, name.qualname)
    if is_exception_class(cls):
        return cls
    found = (find_global(*ancestor.split(":", 1)) for ancestor in name.ancestors)
    bases = [base for base in found if isinstance(base, type)]
    return stand_in(name, bases, is_error=Exception in bases)
