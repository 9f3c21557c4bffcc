"""Stand in for an extension type whose native ``__new__`` insists on arguments.

JSON cannot supply them, since reading runs no constructor that the data chooses. Empty ones of our
own make an instance that the type's ``except`` clause catches, but that has none of its state.
"""

import functools
import itertools
import types
from typing import Any

from .._util.attempt import or_else
from .._util.text import name_of
from .layout import EMPTY_ARGUMENTS, layout_of
from .placeholder import Placeholder

_EMPTY = ("", (), 0)
MAX_ARGUMENTS = 3


@functools.lru_cache(maxsize=128)
def stand_in_namespace(cls: type[BaseException]) -> dict[str, object]:
    """What a stand-in that inherits `cls` must define. Empty if nothing is needed, or helps."""
    native: Any = getattr(layout_of(cls).new, "__self__", cls)
    if hasattr(native, "__del__"):
        return {}
    guesses = (itertools.product(_EMPTY, repeat=count) for count in range(MAX_ARGUMENTS + 1))
    for arguments in itertools.chain.from_iterable(guesses):
        if or_else(None, native.__new__, native, *arguments) is not None:
            return {EMPTY_ARGUMENTS: arguments, **_refusals(native)} if arguments else {}
    return {}


def _refusals(native: type) -> dict[str, object]:
    """The type's own methods would answer from the empty arguments, as if they were true."""
    reason = "only the constructor can restore it"
    refusals: dict[str, object] = {
        name: Placeholder(f"{name_of(native)}.{name}", None, reason)
        for name, member in vars(native).items()
        if not name.startswith("__") and not isinstance(member, types.MemberDescriptorType)
    }
    return {**refusals, "__repr__": BaseException.__repr__}
