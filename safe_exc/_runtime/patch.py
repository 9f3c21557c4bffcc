"""Changes to another library that can be undone."""

import functools
import inspect
from collections.abc import Callable, MutableMapping
from types import FrameType
from typing import Any

from .._model.origin import is_received
from .._pickle.caller import UNHOOKED
from .._util.attempt import Caught, or_else, warn
from .._util.cpython import current_frame
from .withholding import withholding_for

_ABSENT = object()
# A hook on one of these is on a class that holds a failure in order to send it.
_METHODS_OF_A_WRAPPER = ("__init__", "__reduce__", "__reduce_ex__")
_PRINTERS = ("traceback", "exceptiongroup._formatting")


class unhooked:
    """Within this block, hooks stand aside, and exceptions pickle as they do without safe_exc."""

    # Not a ``contextmanager``, which sets the traceback of what passes through. Some refuse that.

    def __enter__(self) -> None:
        self._token = UNHOOKED.set(True)

    def __exit__(self, *_: object) -> None:
        UNHOOKED.reset(self._token)


class Patch:
    """The changes that one hook makes. They are undone together."""

    def __init__(self) -> None:
        self._undo: list[Callable[[], None]] = []
        self._active = True
        # False for a hook on the caller's side, where no failure is on its way out.
        self._sends = True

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

        Raises unless its first parameters have the names in `parameters`. If `hook` itself raises,
        there is a warning, and the caller gets what the original gives. What the original raised
        passes through, and so does an exception that safe_exc brought. Under a policy that
        restricts, the original then gets a substitute for the failure.
        """
        original = getattr(owner, name)
        if parameters:
            found = tuple(inspect.signature(original).parameters)[: len(parameters)]
            if found != parameters:
                raise TypeError(f"{name} takes {found}, and we expect {parameters}")

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            # After `undo`, a patch that was laid over this one still calls it.
            if not self._active or UNHOOKED.get():
                return original(*args, **kwargs)
            tracked = _Tracked(original, args)
            try:
                return hook(tracked, *args, **kwargs)
            except Exception as error:
                if error is tracked.error or is_received(error):
                    raise
                fault = Caught(error)
            finally:
                tracked.error = None  # Or it would hold itself, through this frame.
            return self._fall_back(name, fault, tracked, args, kwargs)

        static = isinstance(vars(owner).get(name), staticmethod)
        self.attribute(owner, name, staticmethod(wrapper) if static else wrapper)

    def _fall_back(
        self, name: str, fault: Caught, original: "_Tracked", args: Any, kwargs: dict[str, Any]
    ) -> Any:
        """What the caller gets after a hook has raised."""
        withholding = withholding_for([*args, *kwargs.values()]) if self._sends else None
        if withholding is None:
            warn(f"safe_exc left {name} to run by itself ({fault.reason})")
            if original.result is not _ABSENT:
                return original.result
            with unhooked():
                return original.func(*args, **kwargs)
        # Without the fault's message, which may quote the failure.
        warn(f"safe_exc withheld a failure from {name}, whose hook raised {fault.kind.__name__}")
        if args and name in _METHODS_OF_A_WRAPPER:
            withholding.empty(args[0])
        if original.result is not _ABSENT:
            return withholding.value(original.result)
        return withholding.call(original.func, args, kwargs)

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


def _prints_a_chain(frame: FrameType | None) -> bool:
    """Whether this is the frame of Python's own printer. The one in C has none."""
    if frame is None or "excepthook" in frame.f_code.co_name:
        return True
    names = []
    while frame is not None and frame.f_globals.get("__name__") in _PRINTERS:
        names.append(frame.f_code.co_name)
        frame = frame.f_back
    return bool(names) and names[-1] != "format_exception_only"


class _Tracked:
    """The original function, which remembers how its calls ended so that none is repeated."""

    def __init__(self, func: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.func, self.given = func, tuple(map(id, args))
        self.error: BaseException | None = None
        self.result: object = _ABSENT

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            result = self.func(*args, **kwargs)
        except BaseException as error:
            self.error = error
            raise
        # What it gave for other arguments is no answer for the caller.
        self.result = result if tuple(map(id, args)) == self.given else _ABSENT
        return result
