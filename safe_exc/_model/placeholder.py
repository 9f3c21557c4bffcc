"""What arrives in place of a value that stayed behind."""

import gc
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

from .._util import upcalls
from .._util.cpython import IS_WINDOWS
from .._util.text import BOUNDARIES


class Placeholder:
    """A value that could not be sent or loaded. Using it raises an error that says so.

    ``type_name`` names the value's type, ``value_repr`` is its ``repr`` (None where that was
    withheld), and ``reason`` says why it stayed behind. One from JSON can also have some of the
    value's own attributes.
    """

    __slots__ = ("_attributes", "_global", "_names", "_reason", "type_name", "value_repr")

    def __init__(self, type_name: str, value_repr: str | None, reason: str) -> None:
        self.type_name = type_name
        self.value_repr = value_repr
        self._reason = reason
        self._attributes: dict[str, Any] = {}
        # What ``dir()`` gives, for "Did you mean".
        self._names: tuple[str, ...] | None = None
        # The name of a class or function that this process lacks. The next one may have it.
        self._global: tuple[str, str] | None = None

    @property
    def reason(self) -> Any:
        """Why it stayed behind, unless the value had a ``reason`` of its own, which travelled."""
        return self._attributes.get("reason", self._reason)

    @reason.setter
    def reason(self, reason: str) -> None:
        self._reason = reason

    def __repr__(self) -> str:
        shown = "" if self.value_repr is None else f" {self.value_repr}"
        return f"<Placeholder for {self.type_name}{shown}: {self._reason}>"

    def __dir__(self) -> Iterable[str]:
        return [*object.__dir__(self), *self._attributes] if self._names is None else self._names

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        if name in Placeholder.__slots__:
            raise AttributeError(name)
        if name in self._attributes:
            return self._attributes[name]
        raise AttributeError(self._complaint(f"read .{name} of"))

    def __reduce__(self) -> Any:
        return upcalls.reduce_placeholder(self)

    def __deepcopy__(self, memo: object = None) -> "Placeholder":
        return self

    __copy__ = __deepcopy__

    def _complaint(self, verb: str) -> str:
        what = f"this {self.type_name} did not travel ({self._reason})"
        return f"cannot {verb} a Placeholder: {what}"

    def _refuse(self, *_args: object, **_kwargs: object) -> NoReturn:
        raise TypeError(self._complaint("use"))

    __call__ = __iter__ = __next__ = __len__ = __contains__ = __await__ = _refuse
    __getitem__ = __setitem__ = __delitem__ = _refuse
    __enter__ = __exit__ = __aenter__ = __aexit__ = __aiter__ = _refuse
    __int__ = __float__ = __index__ = __fspath__ = __neg__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse
    __truediv__ = __rtruediv__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse


def placeholder_with_names(
    type_name: str,
    value_repr: str | None,
    reason: str,
    names: tuple[str, ...] | None,
    attributes: dict[str, Any] | None = None,
) -> Placeholder:
    """Make a placeholder whose ``dir()`` is `names`, with these attributes of its value."""
    placeholder = Placeholder(type_name, value_repr, reason)
    placeholder._names, placeholder._attributes = names, attributes or {}
    return placeholder


def for_subject(type_name: str, names: str) -> Placeholder:
    placeholder = Placeholder(type_name, None, "AttributeError.obj never travels")
    placeholder._names = tuple(names.split("\0")) if names else ()
    return placeholder


def missing_global(module: str, qualname: str, reason: str) -> Placeholder:
    placeholder = Placeholder(f"{module}.{qualname}", None, reason)
    placeholder._global = module, qualname
    return placeholder


def placeholders_in(value: object) -> Iterator[Placeholder]:
    return (part for part in _parts_of(value) if type(part) is Placeholder)


def _parts_of(value: object) -> Iterator[Any]:
    seen, pending = set(), [value]
    while pending:
        part = pending.pop()
        if id(part) in seen:
            continue
        seen.add(id(part))
        yield part
        if not issubclass(type(part), (*BOUNDARIES, BaseException, Placeholder)):
            pending += gc.get_referents(part)


def holds_placeholder(value: object) -> bool:
    return any(placeholders_in(value))


# PATHS FROM ANOTHER SYSTEM
#
# Python refuses to make one, so it arrives as the pure path, which has all but the file's methods.

FOREIGN_PATH = "PosixPath" if IS_WINDOWS else "WindowsPath"
PURE_PATH = f"Pure{FOREIGN_PATH}"
# Among the names of what a record has lost.
REAL_PATHS = "real paths"


def holds_foreign_path(value: object) -> bool:
    pure = getattr(sys.modules.get("pathlib"), PURE_PATH, None)
    return pure is not None and any(type(part) is pure for part in _parts_of(value))


def as_with_real_paths(message: str | None) -> str | None:
    return message and message.replace(f"{PURE_PATH}(", f"{FOREIGN_PATH}(")
