"""The decorator for worker code."""

from __future__ import annotations

import functools
import sys
import types

from ._attempt import or_else
from ._classes import is_exception_class
from ._engines import engine_of, task_body
from ._frames import REBUILT, walk
from ._graph import context_of, set_context, set_traceback, traceback_of
from ._install import engine_hooks, install_for_life
from ._layout import members_of
from ._locals import capture_locals
from ._meta import NO_META, meta_of
from ._pickling import register
from ._sanitize import copy_graph, skip_classes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar, overload

    from ._sanitize import Skip

    F = TypeVar("F", bound=Callable[..., Any])
    Options = tuple[tuple[type[BaseException], ...], bool]

if TYPE_CHECKING:

    @overload
    def entrypoint(target: F, /, *, skip: Skip = (), locals: bool = False) -> F: ...
    @overload
    def entrypoint(*, skip: Skip = (), locals: bool = False) -> Callable[[F], F]: ...


def entrypoint(target: Any = ..., /, *, skip: Skip = (), locals: bool = False) -> Any:
    """Decorate worker code, so that its failures reach the caller whole.

    Takes a function, method, coroutine, generator, async generator, or a class, whose public
    methods it decorates. It goes beneath the engine's decorator. On failure it installs the hooks
    for the life of the process, and raises the copy that `sanitize` makes with `skip`. With
    ``locals=True``, the frames carry short reprs of their locals, with secrets masked.
    """
    options = skip_classes(skip), locals
    if target is ...:
        return functools.partial(_decorate, options=options)
    return _decorate(target, options)


def _decorate(target: Any, options: Options) -> Any:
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
    engine_hooks().listen()
    if isinstance(target, type):
        return _decorate_class(target, options)
    if isinstance(target, (staticmethod, classmethod)):
        return type(target)(_wrap(target.__func__, options))
    if not callable(target):
        raise TypeError(
            f"entrypoint() takes a function or a class, but got {type(target).__name__}"
        )
    return _wrap(target, options)


def _decorate_class(cls: type, options: Options) -> type:
    members: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        # An engine's own methods are not the user's work.
        members.update(dict.fromkeys(vars(base)) if engine_of(base) else vars(base))
    for name, member in members.items():
        func = member.__func__ if isinstance(member, (staticmethod, classmethod)) else member
        public = not name.startswith("_") or name in ("__init__", "__call__")
        if public and type(func) is types.FunctionType and not _is_wrapper(func.__code__):
            setattr(cls, name, _decorate(member, options))
    return cls


def _is_wrapper(code: types.CodeType) -> bool:
    return code.co_name == "guarded" and "_Replacement" in code.co_names


def _wrap(func: Any, options: Options) -> Any:
    import inspect  # Slow to import, and only decorating needs it.

    # An object is a coroutine or generator function if its ``__call__`` is.
    kind = func if inspect.isroutine(func) or isinstance(func, functools.partial) else func.__call__
    if inspect.isasyncgenfunction(kind):
        wrapper = _guard_async_generator(func, options)
    elif inspect.iscoroutinefunction(kind):
        wrapper = _guard_coroutine(func, options)
    elif inspect.isgeneratorfunction(kind):
        wrapper = _guard_generator(func, options)
        if getattr(kind, "__code__", wrapper.__code__).co_flags & inspect.CO_ITERABLE_COROUTINE:
            wrapper = types.coroutine(wrapper)
    else:
        wrapper = _guard_function(func, options)
    return functools.update_wrapper(wrapper, func)


def _to_raise(exc: BaseException, options: Options) -> BaseException:
    if isinstance(exc, (KeyboardInterrupt, SystemExit, GeneratorExit)):
        return exc
    if any(cls.__name__ == "CancelledError" for cls in type(exc).__mro__):
        return exc
    or_else(None, install_for_life)
    is_failure = isinstance(exc, Exception) or members_of(exc)
    # Engines and async libraries steer by exceptions of their own, and check their identity.
    if engine_of(type(exc)) or not is_failure:
        register(type(exc), lasting=True)
        return exc
    copies = copy_graph(exc, options[0])
    tb = traceback_of(copies[0])
    if tb is not None and _is_wrapper(tb.tb_frame.f_code):
        set_traceback(copies[0], tb.tb_next)
    for copy in copies if options[1] else ():
        frames = (entry.tb_frame for entry in walk(traceback_of(copy)))
        ours = (f for f in frames if REBUILT not in f.f_globals and not _is_wrapper(f.f_code))
        if (meta := meta_of(copy)) is not NO_META:
            meta.locals = {frame: capture_locals(frame) for frame in ours}
    return copies[0]


class _Replacement:
    """What to raise for the exception being handled, which may be that very exception.

    Raising sets the context and adds a frame. Leaving this ``with`` block undoes both.
    """

    __slots__ = ("context", "exc", "tb")

    def __init__(self, options: Options) -> None:
        handled: Any = sys.exc_info()[1]
        self.exc: BaseException = or_else(handled, _to_raise, handled, options)
        self.context, self.tb = context_of(self.exc), traceback_of(self.exc)

    def __enter__(self) -> _Replacement:
        return self

    def __exit__(self, *_: object) -> None:
        set_context(self.exc, self.context)
        set_traceback(self.exc, self.tb)
        del self.exc, self.context, self.tb  # The wrapper's frame holds us, and they hold it.


def _guard_function(func: Any, options: Options) -> Any:
    def guarded(*args: Any, **kwargs: Any) -> Any:
        try:
            return func(*args, **kwargs)
        except BaseException:
            with _Replacement(options) as replacement:
                raise replacement.exc

    return guarded


def _guard_coroutine(func: Any, options: Options) -> Any:
    async def guarded(*args: Any, **kwargs: Any) -> Any:
        try:
            return await func(*args, **kwargs)
        except BaseException:
            with _Replacement(options) as replacement:
                raise replacement.exc

    return guarded


def _guard_generator(func: Any, options: Options) -> Any:
    def guarded(*args: Any, **kwargs: Any) -> Any:
        try:
            return (yield from func(*args, **kwargs))
        except BaseException:
            with _Replacement(options) as replacement:
                raise replacement.exc

    return guarded


def _guard_async_generator(func: Any, options: Options) -> Any:
    async def guarded(*args: Any, **kwargs: Any) -> Any:
        try:
            inner = func(*args, **kwargs)
            resumed = _start_unwatched(inner)
            while True:
                try:
                    value = await resumed
                except StopAsyncIteration:
                    return
                finally:
                    del resumed
                try:
                    resumed = inner.asend((yield value))
                except GeneratorExit:
                    await inner.aclose()
                    raise
                except BaseException as thrown:
                    resumed = inner.athrow(thrown)
        except BaseException:
            with _Replacement(options) as replacement:
                raise replacement.exc

    return guarded


def _start_unwatched(generator: Any) -> Any:
    """The wrapper closes its generator, so the event loop must not race it to do the same."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, hooks.finalizer and (lambda _: None))
    try:
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
