"""Two ways to write a step: for a receiver that has safe_exc, or for any receiver."""

import binascii
import operator
import pickle
from collections.abc import Callable
from typing import Any

from .._model.layout import layout_of
from .._model.placeholder import Placeholder
from . import fallback, steps
from .fallback import Programs
from .reader import load, load_portable
from .steps import Call, CallableCall, Reduction, Row

# The programs are for a receiver without us, so only a portable style writes them.
Style = Callable[[Row, Programs], Reduction]
NO_PROGRAMS = b"", b""
# No bytes of ours lie deeper in a step than this.
MAX_DEPTH = 6


class Loader:
    """Pickles as the function that runs portable steps in the receiver."""

    def __reduce_ex__(self, protocol: object) -> Reduction:
        return fallback.FIND_LOADER if protocol else as_ascii(fallback.FIND_LOADER)

    def __call__(self, options: dict[str, Any]) -> object:
        return load_portable(options)


_LOADER = Loader()


class LoaderOptions(Call):
    """The loader's one argument, ``{"buffers": (first program, second program, row)}``."""

    __slots__ = ()

    def __reduce_ex__(self, protocol: object) -> Reduction:
        return dict, ((("buffers", self.reduction if protocol else as_ascii(self.reduction)),),)


def as_ascii(data: Any, depth: int = MAX_DEPTH) -> Any:
    """People keep protocol 0 as text, so there our bytes go as base64. They lie only in tuples."""
    if type(data) is bytes and not data.isascii():
        return Call((binascii.a2b_base64, (binascii.b2a_base64(data).decode(),)))
    if type(data) is not tuple or not depth:
        return data
    items = tuple(as_ascii(item, depth - 1) for item in data)
    return data if all(map(operator.is_, items, data)) else items


def direct(row: Row, _programs: Programs) -> Reduction:
    return load, (steps.VERSION, *row)


def portable(row: Row, programs: Programs, loader: object = _LOADER) -> Reduction:
    return loader, (LoaderOptions((*programs, row)),)


def same_as(obj: object) -> Reduction:
    return operator.getitem, ((obj,), 0)


def first_loadable(first: object, second: object) -> CallableCall:
    """Pickles as `first`, or as `second` for a receiver in which `first` fails to load."""
    choices = pickle.dumps(first, 4), pickle.dumps(second, 4)
    return CallableCall((pickle.loads, (fallback.first_that_loads(*choices),)))


def reduce_global(module: str, qualname: str, style: Style) -> Reduction:
    """By name, so that a receiver which lacks it still loads the rest."""
    return style((steps.GLOBAL, module, qualname), fallback.for_global(module, qualname))


def reduce_class(cls: type[BaseException], style: Style) -> Reduction:
    layout = layout_of(cls)
    return style((steps.CLASS, layout.packed_name), fallback.for_global(*layout.bare_name))


def reduce_placeholder(placeholder: Placeholder, style: Style = portable) -> Reduction:
    """Without us it arrives as text."""
    if placeholder._global is not None:
        return reduce_global(*placeholder._global, style)
    names = placeholder._names and "\0".join(placeholder._names)  # One string is quicker to send.
    parts = placeholder.type_name, placeholder.value_repr, placeholder._reason, names
    row = steps.PLACEHOLDER, *parts, placeholder._attributes or None, repr(placeholder)
    return style(row, fallback.GIVE_LAST_ITEM)


Placeholder.__reduce__ = reduce_placeholder  # type: ignore[method-assign,assignment]
