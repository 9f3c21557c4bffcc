"""Changes to another library that can be undone."""

from __future__ import annotations

import functools

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, MutableMapping
    from typing import Any

_ABSENT = object()


class Patch:
    def __init__(self) -> None:
        self._undo: list[Callable[[], None]] = []
        self._active = True

    def attribute(self, owner: Any, name: str, value: object) -> None:
        before = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)

        def undo() -> None:
            if vars(owner).get(name) is not value:
                return  # Someone has patched it since.
            if before is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, before)

        self._undo.append(undo)

    def item(self, table: MutableMapping[Any, Any], key: object, value: object) -> None:
        before = table.get(key, _ABSENT)
        table[key] = value

        def undo() -> None:
            if table.get(key) is not value:
                return
            if before is _ABSENT:
                del table[key]
            else:
                table[key] = before

        self._undo.append(undo)

    def around(self, owner: Any, name: str, hook: Callable[..., Any], *parameters: str) -> None:
        """Make the function call ``hook(original, ...)``. Raises if it lacks `parameters`."""
        original = getattr(owner, name)
        if parameters:
            import inspect

            found = tuple(inspect.signature(original).parameters)[: len(parameters)]
            if found != parameters:
                raise TypeError(f"{name} takes {found}, and we expect {parameters}")

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            # After `undo`, a patch that was laid over this one still calls it.
            return hook(original, *args, **kwargs) if self._active else original(*args, **kwargs)

        static = isinstance(vars(owner).get(name), staticmethod)
        self.attribute(owner, name, staticmethod(wrapper) if static else wrapper)

    def undo(self) -> None:
        self._active = False
        while self._undo:
            self._undo.pop()()
