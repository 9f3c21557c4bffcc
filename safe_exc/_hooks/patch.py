"""Changes to another library that can be undone."""

import functools
import inspect
import sys
from collections.abc import Callable, MutableMapping
from types import (
    ClassMethodDescriptorType,
    FrameType,
    FunctionType,
    MethodType,
    ModuleType,
    TracebackType,
)
from typing import Any, NamedTuple

from .._installed import INSTALLED
from .._model.native import context_of, set_context, set_traceback, traceback_of
from .._model.origin import is_received
from .._pickle.picklers import UNHOOKED
from .._policy.failing_closed import withholding_for
from .._util.attempt import Caught, or_else, warn
from .._util.cpython import current_frame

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
        kind = kind_of_method(member) if isinstance(owner, type) else None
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


def kind_of_method(member: object) -> Any:
    """Return the decorator that makes a function bind as this member of a class does, or None."""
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


# ONE CALL THROUGH A HOOK
#
# One call of a library's function through its hook. A fault in the hook must not change it.

# A hook on one of these is on a class that holds a failure in order to send it.
_METHODS_OF_A_WRAPPER = ("__init__", "__reduce__", "__reduce_ex__")


class unhooked:
    """Within this block, hooks stand aside, and exceptions pickle as they do without safe_exc."""

    # Not a ``contextmanager``, which sets the traceback of what passes through. Some refuse that.

    def __enter__(self) -> None:
        self._token = UNHOOKED.set(True)

    def __exit__(self, *_: object) -> None:
        UNHOOKED.reset(self._token)


class _Raised(NamedTuple):
    """An error as it came out of the library's function. Raising it again changes both parts."""

    error: BaseException
    frames: TracebackType | None
    context: BaseException | None


class Original:
    """The library's function, as its hook sees it. It remembers how its last call ended."""

    def __init__(self, func: Callable[..., Any]) -> None:
        self.func = func
        self.has_run = False
        self.result: object = None
        self.raised: _Raised | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self.has_run, self.raised = True, None
        try:
            self.result = self.func(*args, **kwargs)
        except BaseException as error:
            frames = traceback_of(error)
            self.raised = _Raised(error, frames and frames.tb_next, context_of(error))
            raise
        return self.result

    def has_raised(self, error: BaseException) -> bool:
        return self.raised is not None and self.raised.error is error

    def hide_the_hook(self, error: BaseException, hook: object) -> None:
        """Take our frames out of `error`, since libraries count and trim their own."""
        if self.raised is not None and self.raised.error is error:
            set_traceback(error, self.raised.frames)
            set_context(error, self.raised.context)
        elif is_received(error):
            tb, code = traceback_of(error), getattr(hook, "__code__", None)
            while tb is not None and (
                tb.tb_frame.f_code is code
                or tb.tb_frame.f_globals.get("__package__") == __package__
            ):
                tb = tb.tb_next
            set_traceback(error, tb)


def run_hook(
    hook: Callable[..., Any],
    original: Original,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    name: str,
    side: str,
) -> Any:
    """Call `hook`, and contain its faults.

    Only on the "worker" `side` is a failure on its way out.
    """
    try:
        return hook(original, *args, **kwargs)
    except Exception as error:
        if original.has_raised(error) or is_received(error):
            raise
        fault = Caught(error)
    withholding = withholding_for([*args, *kwargs.values()]) if side == "worker" else None
    if withholding is None:
        warn(f"safe_exc left {name} to run by itself ({fault.reason})")
    else:  # Without the fault's message, which may quote the failure.
        warn(f"safe_exc withheld a failure from {name}, whose hook raised {fault.kind.__name__}")
        if args and name in _METHODS_OF_A_WRAPPER:
            withholding.empty(args[0])
    if original.raised is not None:
        raise original.raised.error
    if original.has_run:
        return original.result if withholding is None else withholding.value(original.result)
    if withholding is not None:
        return withholding.call(original, args, kwargs)
    if side in ("crashes", "log"):  # The call may send a failure, which the policy must cover.
        return original(*args, **kwargs)
    with unhooked():
        return original(*args, **kwargs)


# HOOKING A FUNCTION IN PLACE
#
# Make a module's function call a wrapper, and stay the same object.
#
# If the module got a new function, whoever had written ``from module import function`` would miss
# the hook. Theirs would also stop pickling, since pickle checks that the module has that very one.
# So we change the function's code instead, and keep the old code in a copy.

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_WRAPPER = "_safe_exc_wrapper"


def can_redirect(owner: object, function: object) -> bool:
    """Whether `owner` is a module, and this is a plain function of its own, with no closure."""
    if not isinstance(owner, ModuleType) or type(function) is not FunctionType:
        return False
    is_plain = not function.__closure__ and not function.__code__.co_flags & _RESUMABLE
    return is_plain and function.__globals__ is vars(owner)


class Redirect:
    def __init__(self, function: FunctionType) -> None:
        self._function = function
        # What the function did, for the wrapper to call.
        self.original = FunctionType(function.__code__, function.__globals__)
        for name in (*functools.WRAPPER_ASSIGNMENTS, "__defaults__", "__kwdefaults__"):
            setattr(self.original, name, getattr(function, name))
        vars(self.original).update(vars(function))

    def to(self, wrapper: Callable[..., Any]) -> None:
        function, self._wrapper = self._function, wrapper
        function.__kwdefaults__ = {**(function.__kwdefaults__ or {}), _WRAPPER: wrapper}
        function.__code__ = _call_the_wrapper.__code__
        vars(function)["__wrapped__"] = self.original  # For its signature and its source.

    def undo(self) -> None:
        function, original = self._function, self.original
        if (function.__kwdefaults__ or {}).get(_WRAPPER) is not self._wrapper:
            return  # Someone has redirected it since.
        function.__code__, function.__kwdefaults__ = original.__code__, original.__kwdefaults__
        vars(function).pop("__wrapped__", None)
        if "__wrapped__" in vars(original):
            vars(function)["__wrapped__"] = vars(original)["__wrapped__"]


def _call_the_wrapper(*args: Any, _safe_exc_wrapper: Any, **kwargs: Any) -> Any:
    """Serve as the function's new code. It runs with the library's globals, so it uses none."""
    try:
        return _safe_exc_wrapper(*args, **kwargs)
    except BaseException as error:
        frames = BaseException.__dict__["__traceback__"]
        frames.__set__(error, frames.__get__(error).tb_next)  # Leave this frame out.
        raise
