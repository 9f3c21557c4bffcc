"""What a guard calls when its function has failed, here or in a worker that got it by value."""

import functools
import importlib
import operator
import sys
from typing import Any

from .._crashes.recorder import add_entrypoint
from .._model.native import context_of, set_context, set_traceback, traceback_of
from .._pickle.steps import Call, CallableCall, Reduction, first_loadable
from .._policy.rules import hides
from .raising import Arguments, to_raise


class _Replacement:
    """What to raise for the exception being handled, which may be that very exception.

    Raising sets the context and adds a frame. Leaving this ``with`` block undoes both.
    """

    __slots__ = ("context", "exc", "tb")

    def __init__(self, options: Arguments) -> None:
        handled: Any = sys.exc_info()[1]
        self.exc: BaseException = to_raise(handled, options)
        self.context, self.tb = context_of(self.exc), traceback_of(self.exc)

    def __enter__(self) -> "_Replacement":
        return self

    def __exit__(self, *_: object) -> None:
        set_context(self.exc, self.context)
        set_traceback(self.exc, self.tb)
        del self.exc, self.context, self.tb  # The guard's frame holds us, and they hold it.


class Handler:
    """Where safe_exc is missing it loads as False, unless its policy hides something."""

    def __init__(self, options: Arguments, function: str | None = None) -> None:
        """`function` is the name of the guard. One that came by value does not say."""
        self.options = options
        for policy in options[2:]:
            add_entrypoint(self, policy, function)

    def __call__(self) -> _Replacement:
        return _Replacement(self.options)

    def __reduce__(self) -> Reduction:
        skip, wants_locals, *policy = self.options
        # An earlier release has only `_Replacement`, to which this gives the options.
        make = from_entrypoint("Handler", functools.partial(functools.partial, _Replacement))
        if any(map(hides, policy)):
            return make, (self.options,)
        or_no_policy = first_loadable(tuple(policy), ())
        options = Call((operator.add, ((skip, wants_locals), or_no_policy)))
        return first_loadable(make, operator.not_), (options,)


def from_entrypoint(name: str, default: object) -> Any:
    """Pickles as a name in ``safe_exc._entrypoint``, or as `default` in a release that lacks it."""
    module = Call((importlib.import_module, ("safe_exc._entrypoint",)))
    return CallableCall((getattr, (module, name, default)))


# A task's pickle names this class, perhaps to a worker on another release.
_Replacement.__module__ = "safe_exc._entrypoint"
