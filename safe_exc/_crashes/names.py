"""What a task is called. This never looks at its arguments, and runs no ``__getattr__``."""

import functools
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any


def name_of_task(func: Any) -> str:
    if type(func) is FunctionType or type(func) is BuiltinFunctionType:
        return func.__qualname__
    if type(func) is MethodType:
        return name_of_task(func.__func__)
    if issubclass(type(func), functools.partial):
        return name_of_task(func.func)
    for attribute in "__qualname__", "__name__":  # A class, or a wrapper such as ``lru_cache``.
        try:
            name = object.__getattribute__(func, attribute)
        except AttributeError:
            continue
        if type(name) is str:
            return name
    return type(func).__qualname__


def last_part(name: str) -> str:
    """The name as a frame has it."""
    return name.rpartition(".")[2]
