"""An exception's built-in state, read and written beneath whatever its class overrides.

``exc.__cause__ = x`` runs the class's ``__setattr__``, which a frozen dataclass refuses, and
``exc.args`` may be a property that raises. The descriptors on ``BaseException`` itself reach the
fields in C, so ``set_cause(exc, x)`` works on every exception and runs none of its code.
"""

from collections.abc import Callable
from types import ModuleType, TracebackType
from typing import Any

from .._util.attempt import or_else

# Any pickler can send these, and any receiver can load them.
ATOMS = frozenset({str, int, float, bool, bytes, complex, type(None)})
CONTAINERS = frozenset({list, tuple, dict, set, frozenset})

_BASE = vars(BaseException)
args_of: Callable[[BaseException], tuple[object, ...]] = _BASE["args"].__get__
cause_of: Callable[[BaseException], BaseException | None] = _BASE["__cause__"].__get__
context_of: Callable[[BaseException], BaseException | None] = _BASE["__context__"].__get__
traceback_of: Callable[[BaseException], TracebackType | None] = _BASE["__traceback__"].__get__
suppresses: Callable[[BaseException], bool] = _BASE["__suppress_context__"].__get__
set_cause = _BASE["__cause__"].__set__
set_context = _BASE["__context__"].__set__
set_traceback = _BASE["__traceback__"].__set__
set_suppresses = _BASE["__suppress_context__"].__set__
set_args = _BASE["args"].__set__
set_dict = _BASE["__dict__"].__set__
# Returns (class, args[, __dict__]). Reading ``exc.__dict__`` would create an empty one, which
# changes the bytes that plain pickle writes for the exception.
native_reduce: Callable[[BaseException], Any] = BaseException.__reduce__

# These run none of a metaclass's code.
class_dict = vars(type)["__dict__"].__get__
mro_of = vars(type)["__mro__"].__get__
module_dict = vars(ModuleType)["__dict__"].__get__
_module_of, _qualname_of = (vars(type)[name].__get__ for name in ("__module__", "__qualname__"))


def native_name(cls: type) -> tuple[str, str]:
    module = or_else(None, _module_of, cls)
    return module if type(module) is str else "builtins", _qualname_of(cls)


# These read an instance of a subclass without running its code.
_AS_BUILTIN: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    dict: lambda value: dict(dict.items(value)),
    list: list.copy,
    tuple: lambda value: tuple(tuple.__iter__(value)),
}


def builtin_base(kind: type) -> type:
    """Return the builtin that ``json`` would take this class for, or else the class itself."""
    return next((base for base in _AS_BUILTIN if issubclass(kind, base)), kind)


def as_builtin(value: object) -> Any:
    read = _AS_BUILTIN.get(builtin_base(type(value)))
    return value if read is None else read(value)


# An exception's cause, its context, and whether that context is hidden.
Chain = tuple[BaseException | None, BaseException | None, bool]


def chain_links(exc: BaseException) -> Chain:
    return cause_of(exc), context_of(exc), suppresses(exc)


def link(
    exc: BaseException, cause: BaseException | None, context: BaseException | None, suppress: bool
) -> None:
    set_cause(exc, cause)
    set_context(exc, context)
    set_suppresses(exc, suppress)  # Last, because setting the cause changes it.


def class_attribute(cls: type, name: str) -> Any:
    return next((class_dict(base)[name] for base in mro_of(cls) if name in class_dict(base)), None)
