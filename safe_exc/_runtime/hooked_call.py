"""One call of a library's function through its hook. A fault in the hook must not change it."""

from collections.abc import Callable
from types import TracebackType
from typing import Any, NamedTuple

from .._model.native import context_of, set_context, set_traceback, traceback_of
from .._model.origin import is_received
from .._pickle.picklers import UNHOOKED
from .._util.attempt import Caught, warn
from .withholding import withholding_for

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
    """Only on the "worker" `side` is a failure on its way out."""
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
    if side == "crashes":  # The call may be a worker's whole life, which the policy must cover.
        return original(*args, **kwargs)
    with unhooked():
        return original(*args, **kwargs)
