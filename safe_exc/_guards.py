"""Keep a made class printable when its bases' methods need state that did not arrive."""

from __future__ import annotations

from ._attempt import or_else
from ._layout import class_attribute

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def guards_for(bases: tuple[type, ...]) -> dict[str, object]:
    """Python tests an exception's truth and looks up its ``__notes__`` as it prints."""
    lookup = _inherited(bases, "__getattr__")
    truth = _inherited(bases, "__bool__") or _inherited(bases, "__len__")

    def guarded_lookup(self: object, name: str) -> object:
        try:
            return lookup.__get__(self, type(self))(name)
        except Exception as error:
            if isinstance(error, RecursionError) or name.startswith("__"):
                raise AttributeError(name) from None
            raise

    def guarded_truth(self: object) -> bool:
        return or_else(True, lambda: bool(truth.__get__(self, type(self))()))

    guards: dict[str, object] = {}
    if lookup is not None:
        guards["__getattr__"] = guarded_lookup
    if truth is not None:
        guards["__bool__"] = guarded_truth
    return guards


def _inherited(bases: tuple[type, ...], name: str) -> Any:
    return next(
        (found for base in bases if (found := class_attribute(base, name)) is not None), None
    )
