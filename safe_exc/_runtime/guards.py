"""The wrappers that ``entrypoint`` puts around each kind of function."""

import functools
import inspect
import sys
import types
from typing import Any

from .._model.native import context_of, set_context, set_traceback, traceback_of
from .raising import Options, to_raise


def guard(func: Any, options: Options) -> Any:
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


class _Replacement:
    """What to raise for the exception being handled, which may be that very exception.

    Raising sets the context and adds a frame. Leaving this ``with`` block undoes both.
    """

    __slots__ = ("context", "exc", "tb")

    def __init__(self, options: Options) -> None:
        handled: Any = sys.exc_info()[1]
        self.exc: BaseException = to_raise(handled, options)
        self.context, self.tb = context_of(self.exc), traceback_of(self.exc)

    def __enter__(self) -> "_Replacement":
        return self

    def __exit__(self, *_: object) -> None:
        set_context(self.exc, self.context)
        set_traceback(self.exc, self.tb)
        del self.exc, self.context, self.tb  # The wrapper's frame holds us, and they hold it.


# A guard that cloudpickle sends by value names this class, perhaps to a worker on another release.
_Replacement.__module__ = "safe_exc._entrypoint"

# With a full stack, a guard cannot even call `_Replacement`. Its RecursionError then has the
# failure for its context, with no policy on it yet. So a guard with a policy cuts that link itself.


def _guard_function(func: Any, options: Options) -> Any:
    def guarded(*args: Any, **kwargs: Any) -> Any:
        try:
            return func(*args, **kwargs)
        except BaseException:
            try:
                replacement = _Replacement(options)
            except BaseException as fault:
                if options[2:]:
                    fault.__context__ = None
                raise
            with replacement:
                raise replacement.exc

    return guarded


def _guard_coroutine(func: Any, options: Options) -> Any:
    async def guarded(*args: Any, **kwargs: Any) -> Any:
        try:
            return await func(*args, **kwargs)
        except BaseException:
            try:
                replacement = _Replacement(options)
            except BaseException as fault:
                if options[2:]:
                    fault.__context__ = None
                raise
            with replacement:
                raise replacement.exc

    return guarded


def _guard_generator(func: Any, options: Options) -> Any:
    def guarded(*args: Any, **kwargs: Any) -> Any:
        try:
            return (yield from func(*args, **kwargs))
        except BaseException:
            try:
                replacement = _Replacement(options)
            except BaseException as fault:
                if options[2:]:
                    fault.__context__ = None
                raise
            with replacement:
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
            try:
                replacement = _Replacement(options)
            except BaseException as fault:
                if options[2:]:
                    fault.__context__ = None
                raise
            with replacement:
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
