"""The decorator for worker code."""

import functools
import types
from collections.abc import Callable
from typing import Any, TypeVar, overload

from .._hooks import registry
from .._model.classes import is_exception_class
from .._model.engines import is_engines_own, task_body
from .._pickle.steps import first_loadable
from .._policy.policy import Locals, Policy, with_keywords
from .guards import guard
from .handler import Arguments, is_guard
from .sanitize import Skip, skip_classes

F = TypeVar("F", bound=Callable[..., Any])

# The special methods that do a class's work. Python and its tools probe the others, such as
# ``__getattr__``, ``__eq__`` and ``__reduce__``, and expect them to raise.
_WORKING_METHODS = {
    *("__init__", "__call__", "__enter__", "__exit__", "__aenter__", "__aexit__"),
    *("__iter__", "__next__", "__reversed__", "__aiter__", "__anext__", "__len__", "__contains__"),
    *("__getitem__", "__getitems__", "__setitem__", "__delitem__"),
}


@overload
def entrypoint(
    target: F, /, *, skip: Skip = (), locals: Locals | None = None, policy: Policy | None = None
) -> F: ...
@overload
def entrypoint(
    *, skip: Skip = (), locals: Locals | None = None, policy: Policy | None = None
) -> Callable[[F], F]: ...
def entrypoint(
    target: Any = ...,
    /,
    *,
    skip: Skip = (),
    locals: Locals | None = None,
    policy: Policy | None = None,
) -> Any:
    """Decorate worker code, so that its failures reach the caller whole.

    Takes a function, method, coroutine, generator, async generator, or a class, whose public
    and working special methods it decorates. It goes beneath the engine's decorator. On failure it
    hooks the engines for the life of the process, and raises the copy that `sanitize` makes with
    `skip`. With ``locals=True``, the frames carry short reprs of their locals, with secrets masked.
    `policy` says what may leave the process with its failures.
    """
    if policy is not None:
        policy = with_keywords(policy, locals=locals)
    arguments = Arguments(skip_classes(skip), locals, policy)
    if target is ...:
        return functools.partial(_decorate, arguments=arguments)
    return _decorate(target, arguments)


def _decorate(target: Any, arguments: Arguments) -> Any:
    if task_body(target) is not None:
        raise TypeError(
            f"@safe_exc.entrypoint got the engine's {type(target).__name__} object. "
            "It goes innermost, beneath the engine's decorator:\n\n"
            "    @ray.remote  # or @app.task, or @dask.delayed\n"
            "    @safe_exc.entrypoint\n"
            "    def task(): ..."
        )
    if is_exception_class(target):
        name = target.__name__
        raise TypeError(f"entrypoint() got an exception class: did you mean skip={name}?")
    registry.listen()
    if isinstance(target, type):
        return _decorate_class(target, arguments)
    if isinstance(target, (staticmethod, classmethod)):
        return type(target)(guard(target.__func__, arguments))
    if not callable(target):
        raise TypeError(
            f"entrypoint() takes a function or a class, but got {type(target).__name__}"
        )
    return guard(target, arguments)


def _decorate_class(cls: type, arguments: Arguments) -> type:
    members: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        # An engine's own methods are not the user's work.
        members.update(dict.fromkeys(vars(base)) if is_engines_own(base) else vars(base))
    for name, member in members.items():
        func = function_of(member)
        public = not name.startswith("_") or name in _WORKING_METHODS
        if public and type(func) is types.FunctionType and not is_guard(func.__code__):
            guarded = _decorate(member, arguments)
            setattr(cls, name, guarded if name in vars(cls) else inherited(name, guarded))
    return cls


# INHERITED METHODS
#
# Guard a method that a decorated class inherits, and leave method resolution as it was.
#
# A copy of the method in the class would hide a sibling's override from their common subclass.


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
        # Without safe_exc, ``{}.get`` gives back the guard itself.
        make = first_loadable(inherited, {}.get)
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


inherited.__module__ = "safe_exc._entrypoint"
