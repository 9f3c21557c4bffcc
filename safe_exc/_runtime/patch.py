"""Changes to another library that can be undone."""

import functools
import inspect
import warnings
from collections.abc import Callable, MutableMapping
from typing import Any

from .._util.attempt import Caught, or_else

_ABSENT = object()


def warn(text: str) -> None:
    # Where warnings are errors, raising would break an import or lose a failure.
    or_else(None, warnings.warn, text, RuntimeWarning)


class Patch:
    """The changes that one hook makes. They are undone together."""

    def __init__(self) -> None:
        self._undo: list[Callable[[], None]] = []
        self._active = True

    def attribute(self, owner: Any, name: str, value: object) -> None:
        """Set an attribute of a module or class."""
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
        """Set an entry of a mapping."""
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
        """Make a function or method call ``hook(original, *args, **kwargs)``.

        Raises unless its first parameters have the names in `parameters`. If `hook` itself raises,
        there is a warning, and the caller gets what the original gives.
        """
        original = getattr(owner, name)
        if parameters:
            found = tuple(inspect.signature(original).parameters)[: len(parameters)]
            if found != parameters:
                raise TypeError(f"{name} takes {found}, and we expect {parameters}")

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if self._active:  # After `undo`, a patch that was laid over this one still calls it.
                tracked = _Tracked(original)
                try:
                    return hook(tracked, *args, **kwargs)
                except Exception as error:
                    if tracked.raised:
                        raise
                    warn(f"safe_exc left {name} to run by itself ({Caught(error).reason})")
                if tracked.result is not _ABSENT:
                    return tracked.result
            return original(*args, **kwargs)

        static = isinstance(vars(owner).get(name), staticmethod)
        self.attribute(owner, name, staticmethod(wrapper) if static else wrapper)

    def _undo_all(self) -> None:
        self._active = False
        while self._undo:
            self._undo.pop()()


class _Tracked:
    """The original function, which remembers how its last call ended so that none is repeated."""

    def __init__(self, func: Callable[..., Any]) -> None:
        self.func, self.raised = func, False
        self.result: object = _ABSENT

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.raised = True
        self.result = self.func(*args, **kwargs)
        self.raised = False
        return self.result
