"""Guard a method that a decorated class inherits, and leave method resolution as it was.

A copy of the method in the class would hide a sibling's override from their common subclass.
"""

from typing import Any

from .._pickle.steps import first_loadable
from .handler import from_entrypoint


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
        # Without safe_exc, or with its first release, ``{}.get`` gives back the guard itself.
        make = first_loadable(from_entrypoint("inherited", {}.get), {}.get)
        return make, (self.name, self.guarded)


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
