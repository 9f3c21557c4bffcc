"""Changes to another library that can be undone."""

import functools
import inspect
import sys
from collections.abc import Callable, MutableMapping
from types import ClassMethodDescriptorType, FrameType, MethodType
from typing import Any

from .._installed import INSTALLED
from .._pickle.picklers import UNHOOKED
from .._util.attempt import or_else
from .._util.cpython import current_frame
from .hooked_call import Original, run_hook
from .redirect import Redirect, can_redirect

_ABSENT = object()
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
        redirect = Redirect(function) if can_redirect(owner, function) else None
        if redirect is not None:
            function = redirect.original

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

        if redirect is not None:
            redirect.to(wrapper)
            self._undo.append(redirect.undo)
        else:
            self.attribute(owner, name, wrapper if kind is None else kind(wrapper))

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
