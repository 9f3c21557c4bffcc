"""A frame's locals as short reprs, with secrets masked."""

import itertools
from collections import deque
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from .._util.attempt import or_else, shorten
from .._util.cpython import peek_locals
from .._util.secrets import MASK, Masker
from .._util.text import repr_of

# Each variable's name, and its repr.
Variables = tuple[tuple[str, str], ...]

MAX_NAMES = 100
MAX_REPR = 200
# How much of a text is searched for a secret that starts in the part which is shown.
MAX_READ = 5000
MAX_ITEMS = 10
MAX_LEVELS = 4
_BRACKETS: dict[type, str] = {list: "[]", tuple: "()", set: "{}", frozenset: "{}", deque: "[]"}


class Shown(str):
    """A value's repr, which tools print as they would have printed the value."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str.__str__(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str.__str__(self),)


def locals_of(frame: FrameType) -> dict[str, Any]:
    values = or_else({}, peek_locals, frame)
    names = (name for name in values if type(name) is str and not name.startswith("__"))
    return {name: values[name] for name in itertools.islice(names, MAX_NAMES)}


class Shower:
    """Makes short reprs. `redact` sees each text whole, since half a secret may not match."""

    def __init__(
        self,
        masker: Masker,
        redact: Callable[[str], str],
        repr_: Callable[[object, int], str] = repr_of,
    ) -> None:
        self._masker, self._redact, self._repr = masker, redact, repr_

    def variables(self, frame: FrameType) -> Variables:
        return tuple((name, self.show(name, value)) for name, value in locals_of(frame).items())

    def show(self, name: object, value: object) -> str:
        return shorten(or_else("<repr failed>", self._named, name, value, 0), MAX_REPR)

    def _named(self, name: object, value: object, level: int) -> str:
        return MASK if self._masker.is_secret(name, value) else self._show(value, level)

    def _show(self, value: Any, level: int) -> str:
        """Describe a value.

        A container is read only as far as it is shown, so a huge one is cheap.
        """
        kind = type(value)
        if kind in (str, bytes, bytearray):
            start = value[:MAX_READ]
            text = self._redact(start if kind is str else start.decode("utf-8", "surrogateescape"))
            start = text if kind is str else kind(text.encode("utf-8", "surrogateescape"))
            return self._masker.in_repr(repr(start))
        if issubclass(kind, Mapping):
            brackets = "{}"
            shown = (
                f"{self._show(key, MAX_LEVELS)}: {self._named(key, item, level + 1)}"
                for key, item in value.items()
            )
        elif self._masker.is_secret_pair(value):
            brackets, shown = _BRACKETS[kind], (text for text in (repr(value[0]), MASK))
        elif kind in _BRACKETS and value:
            brackets, shown = _BRACKETS[kind], (self._show(item, level + 1) for item in value)
        else:
            return self._masker.in_repr(self._redact(self._repr(value, MAX_READ)))
        items = list(itertools.islice(shown, MAX_ITEMS)) if level < MAX_LEVELS else []
        if len(value) > len(items):
            items.append("...")
        body = ", ".join(items) + ("," if kind is tuple and len(value) == 1 else "")
        text = brackets[0] + body + brackets[1]
        return text if kind in (dict, list, tuple, set) else f"{kind.__name__}({text})"
