"""The wrapper that ``entrypoint`` puts around a function: its guard.

Libraries read a function's code object. Celery checks a call against its parameters, and joblib
finds its source by its file and first line. ``functools.wraps`` changes none of those, so we
compile each guard with its function's own parameters, and give it that function's name and place.
"""

import ast
import functools
import inspect
import textwrap
import types
from typing import Any

from .handler import Arguments, Handler

# A guard can go by value to a worker that lacks safe_exc, so it uses only builtins and its closure.
# There, `_safe_exc_handler` is false. A parameter is unlikely to have a name with this prefix.
_GUARD = """
def make(_safe_exc_function, _safe_exc_handler):
    {define} guarded({parameters}):
        try:
{body}
        except {passing}:
            raise
        except BaseException as _safe_exc_error:
            try:
                # Leave this frame out of the traceback.
                BaseException.with_traceback(
                    _safe_exc_error, BaseException.__traceback__.__get__(_safe_exc_error).tb_next
                )
                _safe_exc_new = _safe_exc_handler and _safe_exc_handler()
            except BaseException as _safe_exc_fault:
                # With a full stack, that call raises RecursionError. Its context is the failure,
                # with no policy on it yet, so a guard that has a policy cuts the link.
                if {has_policy}:
                    _safe_exc_fault.__context__ = None
                raise
            if not _safe_exc_new:
                raise
            with _safe_exc_new:
                raise _safe_exc_new.exc
    return guarded
"""

# There is no ``yield from`` for these. The guard closes the inner generator, so the event loop must
# not race it to do the same: we hide the loop's hooks while that generator starts.
_ASYNC_GENERATOR = """
_safe_exc_inner = {call}
import sys as _safe_exc_sys
_safe_exc_hooks = _safe_exc_sys.get_asyncgen_hooks()
_safe_exc_sys.set_asyncgen_hooks(None, _safe_exc_hooks.finalizer and (lambda _: None))
try:
    _safe_exc_step = _safe_exc_inner.asend(None)
finally:
    _safe_exc_sys.set_asyncgen_hooks(*_safe_exc_hooks)
while True:
    try:
        _safe_exc_value = await _safe_exc_step
    except StopAsyncIteration:
        return
    finally:
        del _safe_exc_step
    try:
        _safe_exc_step = _safe_exc_inner.asend((yield _safe_exc_value))
    except GeneratorExit:
        await _safe_exc_inner.aclose()
        raise
    except BaseException as _safe_exc_thrown:
        _safe_exc_step = _safe_exc_inner.athrow(_safe_exc_thrown)
"""

# By name: the methods that raise when they have no more items, which is no failure.
_ENDINGS = {
    "__next__": "StopIteration",
    "next": "StopIteration",
    "__anext__": "StopAsyncIteration",
}


def guard(func: Any, arguments: Arguments) -> Any:
    is_function = type(func) is types.FunctionType
    model = func if is_function else _any_callable
    # An object is a coroutine or generator function if its ``__call__`` is.
    kind = func if inspect.isroutine(func) or isinstance(func, functools.partial) else func.__call__
    define, body = _body_for(kind)
    parameters, passed = _parameters_of(model.__code__)
    source = _GUARD.format(
        define=define,
        parameters=parameters,
        body=textwrap.indent(body.format(call=f"_safe_exc_function({passed})"), " " * 12),
        passing=_ENDINGS.get(model.__name__, "()"),
        has_policy=arguments.policy is not None,
    )
    handler = Handler(arguments, func.__code__.co_name if is_function else None)
    made = _compile(source)(func, handler)
    code = _in_place_of(func.__code__, made.__code__) if is_function else made.__code__
    wrapper: Any = types.FunctionType(code, model.__globals__, closure=made.__closure__)
    wrapper.__defaults__, wrapper.__kwdefaults__ = model.__defaults__, model.__kwdefaults__
    if getattr(kind, "__code__", code).co_flags & inspect.CO_ITERABLE_COROUTINE:
        wrapper = types.coroutine(wrapper)
    return functools.update_wrapper(wrapper, func)


def _any_callable(*args: object, **kwargs: object) -> None:
    """Serve as the model for a guard around what has no code of its own, such as a partial."""


def _body_for(func: Any) -> tuple[str, str]:
    if inspect.isasyncgenfunction(func):
        return "async def", _ASYNC_GENERATOR
    if inspect.iscoroutinefunction(func):
        return "async def", "return await {call}"
    if inspect.isgeneratorfunction(func):
        return "def", "return (yield from {call})"
    return "def", "return {call}"


def _parameters_of(code: types.CodeType) -> tuple[str, str]:
    """Return the text that declares these parameters, and the text that passes them all on."""
    names = iter(code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    keywords = [next(names) for _ in range(code.co_kwonlyargcount)]
    more = [f"*{next(names)}"] if code.co_flags & inspect.CO_VARARGS else []
    more_keywords = [f"**{next(names)}"] if code.co_flags & inspect.CO_VARKEYWORDS else []
    arguments = [*positional, *more, *(f"{name}={name}" for name in keywords), *more_keywords]
    if code.co_posonlyargcount:
        positional.insert(code.co_posonlyargcount, "/")
    parameters = [*positional, *(more or (keywords and ["*"])), *keywords, *more_keywords]
    return ", ".join(parameters), ", ".join(arguments)


@functools.lru_cache(maxsize=256)
def _compile(source: str) -> Any:
    tree = ast.parse(source)
    # All on one line, with no columns, since the file that it will name does not hold this text.
    for node in ast.walk(tree):
        if hasattr(node, "lineno"):
            vars(node).update(lineno=1, end_lineno=1, col_offset=-1, end_col_offset=-1)
    namespace: dict[str, Any] = {}
    exec(compile(tree, "<safe_exc.entrypoint>", "exec"), namespace)
    return namespace["make"]


def _in_place_of(theirs: types.CodeType, ours: types.CodeType) -> types.CodeType:
    names = ("co_name", "co_qualname", "co_filename", "co_firstlineno")
    place = {name: getattr(theirs, name) for name in names if hasattr(theirs, name)}
    # With no source to read, a cache hashes the code. This constant makes an edit change that hash.
    return ours.replace(co_consts=(*ours.co_consts, theirs), **place)
