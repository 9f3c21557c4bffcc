"""The vocabulary of the pickled form. Stored pickles fix every number here for good.

A pickle of ours is made of steps. Each is a call to ``safe_exc._wire.load`` with a row: one of
these numbers, and then the arguments of the matching function in `reader`.
"""

from collections.abc import Callable
from typing import Any

VERSION = 2

EXCEPTION = 0
REFERENCE = 1
SINGLETON = 2
CHAIN = 3
TRACEBACK = 4
SEALED = 5
PLACEHOLDER = 6
GLOBAL = 7
CLASS = 8
CONSTRUCT = 9
FINISH = 10
PARCEL = 11
IGNORE = 12

Row = tuple[Any, ...]
# What ``__reduce__`` returns.
Reduction = tuple[Any, ...]


class Call:
    """Pickles as the result of a reduction."""

    __slots__ = ("reduction",)

    def __init__(self, reduction: Reduction) -> None:
        self.reduction = reduction

    def __reduce_ex__(self, protocol: object) -> Reduction:
        return self.reduction


class CallableCall(Call):
    """A `Call` whose result is a function. Pickle wants a reduction to start with a callable."""

    __slots__ = ()

    def __call__(self, *args: object) -> Any:
        return self.reduction[0](*self.reduction[1])(*args)


class Later:
    """Like `Call`, but the reduction is worked out only when the pickler gets to it."""

    __slots__ = ("args", "func")

    def __init__(self, func: Callable[..., Reduction], *args: object) -> None:
        self.func, self.args = func, args

    def __reduce_ex__(self, protocol: object) -> Reduction:
        return self.func(*self.args)
