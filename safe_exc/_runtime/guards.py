"""The wrappers that ``entrypoint`` puts around each kind of function."""

import functools
import inspect
import sys
import types
from typing import Any

from .._model.capture import rules_of
from .._model.engines import is_engines_own
from .._model.frame_locals import read_locals
from .._model.layout import members_of
from .._model.metadata import NO_METADATA, metadata_of
from .._model.native import context_of, set_context, set_traceback, traceback_of
from .._model.policy import ENTRYPOINT_POLICIES, PICKLE, Locals, Policy, with_keywords
from .._pickle.reducer import register
from .._traceback.sites import is_rebuilt, walk
from .._util.attempt import or_else
from .._util.text import package_of
from .install import install_for_life
from .sanitize import sendable_copies

# The classes to skip, how to read locals, and a policy if there is one. It is a plain tuple, so
# that a worker on any release can load it.
Options = tuple[Any, ...]


def is_guard(code: types.CodeType) -> bool:
    return code.co_name == "guarded" and "_Replacement" in code.co_names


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


def _is_cancellation(cls: type) -> bool:
    """By name, so that we need not import asyncio. An application's own is an ordinary failure."""
    return cls.__name__ == "CancelledError" and package_of(cls) in ("asyncio", "concurrent")


def _to_raise(exc: BaseException, options: Options) -> BaseException:
    if isinstance(exc, (KeyboardInterrupt, SystemExit, GeneratorExit)):
        return exc
    if any(map(_is_cancellation, type(exc).__mro__)):
        return exc
    or_else(None, install_for_life)
    is_failure = isinstance(exc, Exception) or members_of(exc)
    # Engines and async libraries steer by exceptions of their own, and check their identity.
    if is_engines_own(type(exc)) or not is_failure:
        register(exc)
        return exc
    copies = sendable_copies(exc, options[0])
    tb = traceback_of(copies[0])
    if tb is not None and is_guard(tb.tb_frame.f_code):
        set_traceback(copies[0], tb.tb_next)
    _prepare_to_leave(copies, *options[1:])
    return copies[0]


def _prepare_to_leave(
    copies: list[BaseException], locals: Locals | None, policy: Policy | None = None
) -> None:
    """Leave the policy on each copy, and read the locals before an engine can clear the frames."""
    rules = rules_of(copies[0], PICKLE, policy)
    if locals is not None and rules.locals not in (None, locals):  # The keyword wins.
        policy = with_keywords(policy, locals=locals)
    rules = rules if locals is None else rules._replace(locals=locals)
    for copy in copies:
        if (metadata := metadata_of(copy)) is NO_METADATA:
            continue
        if policy is not None:
            ENTRYPOINT_POLICIES.add(True)
            metadata.policy = policy
        if rules.locals:
            frames = (entry.tb_frame for entry in walk(traceback_of(copy)))
            ours = (f for f in frames if not is_rebuilt(f) and not is_guard(f.f_code))
            metadata.variables = {frame: read_locals(frame, rules) for frame in ours}


class _Replacement:
    """What to raise for the exception being handled, which may be that very exception.

    Raising sets the context and adds a frame. Leaving this ``with`` block undoes both.
    """

    __slots__ = ("context", "exc", "tb")

    def __init__(self, options: Options) -> None:
        handled: Any = sys.exc_info()[1]
        self.exc: BaseException = or_else(handled, _to_raise, handled, options)
        self.context, self.tb = context_of(self.exc), traceback_of(self.exc)

    def __enter__(self) -> "_Replacement":
        return self

    def __exit__(self, *_: object) -> None:
        set_context(self.exc, self.context)
        set_traceback(self.exc, self.tb)
        del self.exc, self.context, self.tb  # The wrapper's frame holds us, and they hold it.


# A guard that cloudpickle sends by value names this class, perhaps to a worker on another release.
_Replacement.__module__ = "safe_exc._entrypoint"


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
