"""The decorator for worker code."""

import functools
import types
from collections.abc import Callable
from typing import Any, TypeVar, overload

from .._model.classes import is_exception_class
from .._model.engines import is_engines_own, task_body
from .._policy.policy import Locals, Policy, with_keywords
from . import registry
from .guards import guard
from .inherited import function_of, inherited
from .raising import Arguments, is_guard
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
    options = skip_classes(skip), locals, *([] if policy is None else [policy])
    if target is ...:
        return functools.partial(_decorate, options=options)
    return _decorate(target, options)


def _decorate(target: Any, options: Arguments) -> Any:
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
        return _decorate_class(target, options)
    if isinstance(target, (staticmethod, classmethod)):
        return type(target)(guard(target.__func__, options))
    if not callable(target):
        raise TypeError(
            f"entrypoint() takes a function or a class, but got {type(target).__name__}"
        )
    return guard(target, options)


def _decorate_class(cls: type, options: Arguments) -> type:
    members: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        # An engine's own methods are not the user's work.
        members.update(dict.fromkeys(vars(base)) if is_engines_own(base) else vars(base))
    for name, member in members.items():
        func = function_of(member)
        public = not name.startswith("_") or name in _WORKING_METHODS
        if public and type(func) is types.FunctionType and not is_guard(func.__code__):
            guarded = _decorate(member, options)
            setattr(cls, name, guarded if name in vars(cls) else inherited(name, guarded))
    return cls
