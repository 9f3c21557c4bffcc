"""Changes to another library that can be undone."""

import functools
import inspect
import sys
from collections.abc import Callable, MutableMapping
from types import ClassMethodDescriptorType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from .._installed import INSTALLED
from .._pickle.picklers import UNHOOKED
from .._util.attempt import or_else
from .._util.cpython import current_frame
from .hooked_call import Original, run_hook

_ABSENT = object()
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_PRINTERS = ("traceback", "exceptiongroup._formatting")


class Patch:
    """The changes that one hook makes. They are undone together."""

    def __init__(self) -> None:
        self._undo: list[Callable[[], None]] = []
        self._active = True
        # That of its hook, which decides what follows a fault.
        self._side = "worker"
        self._is_needless = False

    def needless(self) -> None:
        """Say that this version of the module needs no change. Otherwise, making none fails."""
        self._is_needless = True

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

        Raises unless its first parameters have the names in `parameters`. A class method and a
        static method stay what they were, and `original` is bound to the class that was called.

        If `hook` raises, there is a warning, and the caller gets the original's result or error:
        from the hook's call if it made one, and otherwise from one call that we make. Under a
        policy that restricts, that call gets a substitute for the failure. A hook may raise an
        exception that safe_exc brought.
        """
        function = getattr(owner, name)
        if parameters:
            found = tuple(inspect.signature(function).parameters)[: len(parameters)]
            if found != parameters:
                raise TypeError(f"{name} takes {found}, and we expect {parameters}")
        member: Any = inspect.getattr_static(owner, name, function)
        kind = _kind_of_method(member) if isinstance(owner, type) else None
        in_place = function if _is_defined_in(owner, function) else None
        if in_place is not None:
            function = _copy_of(in_place)

        @functools.wraps(getattr(member, "__func__", function) if kind is classmethod else function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            original = Original(function)
            if kind is classmethod:
                original.func, args = member.__get__(None, args[0]), args[1:]
            try:
                # After `undo`, a patch that was laid over this one still calls it.
                if not self._active or UNHOOKED.get():
                    return original(*args, **kwargs)
                return run_hook(hook, original, args, kwargs, name=name, side=self._side)
            except BaseException as error:
                original.hide_the_hook(error, hook)
                if sys.version_info < (3, 11):  # There a bare `raise` brings our frames back.
                    raise error
                raise
            finally:
                # The error's traceback can hold this frame, which would make a cycle.
                original.raised = None

        if in_place is not None:
            self._redirect(in_place, function, wrapper)
        else:
            self.attribute(owner, name, wrapper if kind is None else kind(wrapper))

    def _redirect(self, function: Any, copy: Any, wrapper: Callable[..., Any]) -> None:
        """Make a module's own function call `wrapper`, and stay the same object.

        Whoever has imported it by name then gets the hook too. And pickle still takes their name
        for it: it refuses a function unless the module has that very one.
        """
        ours = {"_safe_exc_wrapper": wrapper}
        function.__kwdefaults__ = {**(copy.__kwdefaults__ or {}), **ours}
        function.__code__ = _call_the_wrapper.__code__
        self.item(vars(function), "__wrapped__", copy)  # For its signature and its source.

        def undo() -> None:
            if (function.__kwdefaults__ or {}).get("_safe_exc_wrapper") is wrapper:
                function.__code__, function.__kwdefaults__ = copy.__code__, copy.__kwdefaults__

        self._undo.append(undo)

    def printed_text(self, cls: type, text_of: Callable[[Any], str | None]) -> None:
        """Have a traceback show ``text_of(exc)`` as the message, unless that is None.

        It is for a message that repeats the chain, which Python prints too. ``str()`` is unchanged.
        """
        original: Any = cls.__str__

        def __str__(exc: Any) -> str:
            text = or_else(None, text_of, exc) if _prints_a_chain(current_frame().f_back) else None
            return original(exc) if text is None else text

        self.attribute(cls, "__str__", __str__)

    def _undo_all(self) -> None:
        self._active = False
        while self._undo:
            self._undo.pop()()


def _is_defined_in(owner: object, function: object) -> bool:
    """Whether `owner` is a module, and this is a plain function of its own, with no closure."""
    if not isinstance(owner, ModuleType) or type(function) is not FunctionType:
        return False
    is_plain = not function.__closure__ and not function.__code__.co_flags & _RESUMABLE
    return is_plain and function.__globals__ is vars(owner)


def _copy_of(function: FunctionType) -> FunctionType:
    copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    copy.__kwdefaults__ = function.__kwdefaults__
    for name in functools.WRAPPER_ASSIGNMENTS:
        setattr(copy, name, getattr(function, name))
    vars(copy).update(vars(function))
    return copy


def _call_the_wrapper(*args: Any, _safe_exc_wrapper: Any, **kwargs: Any) -> Any:
    """The code for `Patch._redirect`. It runs with the library's globals, so it uses none."""
    try:
        return _safe_exc_wrapper(*args, **kwargs)
    except BaseException as error:
        frames = BaseException.__dict__["__traceback__"]
        frames.__set__(error, frames.__get__(error).tb_next)  # Leave this frame out.
        raise


def _kind_of_method(member: object) -> Any:
    """The decorator that makes a function bind as this member of a class does, or None."""
    if isinstance(member, (classmethod, ClassMethodDescriptorType)):
        return classmethod
    # A builtin function, a bound method or a callable object is given no ``self`` either.
    binds = hasattr(type(member), "__get__") and not isinstance(member, (staticmethod, MethodType))
    return None if binds else staticmethod


def _prints_a_chain(frame: FrameType | None) -> bool:
    """Whether this frame is in a printer of tracebacks. Python's own printer in C has no frame."""
    if frame is None or "excepthook" in frame.f_code.co_name:
        return True
    names = []
    while frame is not None and frame.f_globals.get("__name__") in _PRINTERS:
        names.append(frame.f_code.co_name)
        frame = frame.f_back
    if names and names[-1] != "format_exception_only":
        return True
    # The same packages also read a message in order to match it, so the function counts.
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in INSTALLED.printers:
            return False
        if frame.f_code.co_name == INSTALLED.printers[package]:
            return True
        frame = frame.f_back
    return False
