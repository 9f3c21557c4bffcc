"""Guard a method that a decorated class inherits, and leave method resolution as it was.

A copy of the method in the class would hide a sibling's override from their common subclass.
"""

import importlib
from typing import Any

from .._pickle.steps import Call


class Inherited:
    """Gives what the class would have inherited, with `guarded` in place of its function."""

    def __init__(self, name: str, guarded: Any) -> None:
        self.name, self.guarded = name, guarded
        self.function = function_of(guarded).__wrapped__

    def __get__(self, instance: object, owner: Any = None) -> Any:
        owner = type(instance) if owner is None else owner
        members = (vars(base)[self.name] for base in owner.__mro__ if self.name in vars(base))
        next((member for member in members if member is self), None)
        found = next(members, self.guarded)
        if function_of(found) is self.function:
            found = self.guarded
        bind = getattr(type(found), "__get__", None)
        return found if bind is None else bind(found, instance, owner)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Maker(), (self.name, self.guarded)


class _InheritedStatic(Inherited, staticmethod):  # type: ignore[type-arg]
    """An engine may tell a static method by its type."""

    def __new__(cls, _name: str, guarded: Any) -> "_InheritedStatic":
        return staticmethod.__new__(cls, guarded.__func__)  # type: ignore[call-arg]

    def __init__(self, name: str, guarded: Any) -> None:
        staticmethod.__init__(self, guarded.__func__)
        super().__init__(name, guarded)


def function_of(member: Any) -> Any:
    return member.__func__ if isinstance(member, (staticmethod, classmethod)) else member


def inherited(name: str, guarded: Any) -> Inherited:
    return (_InheritedStatic if isinstance(guarded, staticmethod) else Inherited)(name, guarded)


class _Maker:
    """Pickles as `inherited`. The first release lacks that, so there it gives back the guard."""

    __call__ = staticmethod(inherited)

    def __reduce__(self) -> tuple[Any, ...]:
        module = Call((importlib.import_module, ("safe_exc._entrypoint",)))
        return getattr, (module, "inherited", {}.get)
