"""What a guard calls when its function has failed, here or in a worker that got it by value."""

import operator
import sys
import types
from typing import Any, NamedTuple

from .._crashes.worker import add_entrypoint
from .._model.engines import is_engines_own
from .._model.graph import ExceptionClasses, values_of
from .._model.layout import members_of
from .._model.metadata import NO_METADATA, metadata_of
from .._model.native import context_of, set_context, set_traceback, traceback_of
from .._pickle.embedded import register
from .._pickle.steps import Call, Reduction, first_loadable
from .._policy.gate import Gate
from .._policy.last_resort import bare_substitute
from .._policy.locals import read_early
from .._policy.policy import PICKLE, Locals, Policy, hides, restricts, with_keywords
from .._policy.reach import PolicyTag, attach, chain_of
from .._switch.children import or_warn
from .._switch.install import install_for_life
from .._traceback.sites import is_rebuilt, walk
from .._util.attempt import log_ignored, or_else, warn
from .._util.text import package_of
from .sanitize import sendable_copies


class Arguments(NamedTuple):
    """What ``entrypoint`` was given."""

    skip: ExceptionClasses
    locals: Locals | None
    policy: Policy | None = None


class _Replacement:
    """What to raise for the exception being handled, which may be that very exception.

    Raising sets the context and adds a frame. Leaving this ``with`` block undoes both.
    """

    __slots__ = ("context", "exc", "tb")

    def __init__(self, arguments: Arguments) -> None:
        handled: Any = sys.exc_info()[1]
        self.exc: BaseException = to_raise(handled, arguments)
        self.context, self.tb = context_of(self.exc), traceback_of(self.exc)

    def __enter__(self) -> "_Replacement":
        return self

    def __exit__(self, *_: object) -> None:
        set_context(self.exc, self.context)
        set_traceback(self.exc, self.tb)
        del self.exc, self.context, self.tb  # The guard's frame holds us, and they hold it.


class Handler:
    """Gives a guard what to raise.

    Where safe_exc is missing it loads as False, unless its policy hides something.
    """

    def __init__(self, arguments: tuple[Any, ...], function: str | None = None) -> None:
        """Note the policy for crashes. `function` names the guard, unless that came by value."""
        self.arguments = Arguments(*arguments)
        if self.arguments.policy is not None:
            add_entrypoint(self, self.arguments.policy, function)

    def __call__(self) -> _Replacement:
        return _Replacement(self.arguments)

    def __reduce__(self) -> Reduction:
        skip, wants_locals, policy = self.arguments
        if policy is not None and hides(policy):
            return Handler, ((skip, wants_locals, policy),)
        given = () if policy is None else or_warn((policy,), ())
        arguments = Call((operator.add, ((skip, wants_locals), given)))
        return first_loadable(Handler, operator.not_), (arguments,)


Handler.__module__ = "safe_exc._entrypoint"


# WHAT TO RAISE


def is_guard(code: types.CodeType) -> bool:
    return "_safe_exc_handler" in code.co_freevars


def to_raise(exc: BaseException, arguments: Arguments) -> BaseException:
    """Return a sanitized copy of `exc` if it is a failure and that works, or else `exc` itself."""
    policy = arguments.policy
    # The log obeys the policy by this tag, until the failure has its own.
    _in_force = policy and or_else(None, PolicyTag, policy)
    copy = or_else(None, _copy_to_raise, exc, arguments)
    if policy is None or not restricts(policy) or isinstance(exc, GeneratorExit):
        return exc if copy is None else copy
    # A policy that restricts holds in any case, and needs the hooks.
    try:
        install_for_life()
        if copy is None:
            # An engine's signal to retry holds the failure in an attribute.
            held = [value for value in values_of(exc) if isinstance(value, BaseException)]
            attach(policy, chain_of(exc, *held))
    except Exception as fault:
        or_else(None, log_ignored, fault, 2)
        warn(
            f"safe_exc withheld all but the class of a {type(exc).__name__}, since putting its "
            f"policy in force raised {type(fault).__name__}"
        )
        return bare_substitute(exc)
    return exc if copy is None else copy


def _is_cancellation(cls: type) -> bool:
    """Whether it is asyncio's or a future's. We go by name, so that we need not import either."""
    return cls.__name__ == "CancelledError" and package_of(cls) in ("asyncio", "concurrent")


def _is_in_event_loop() -> bool:
    try:
        sys.modules["asyncio"].get_running_loop()
    except (KeyError, RuntimeError):  # It is not imported, or has no loop running.
        return False
    return True


def _copy_to_raise(exc: BaseException, arguments: Arguments) -> BaseException | None:
    """Return the sanitized copy, or None for what must pass untouched."""
    if isinstance(exc, (KeyboardInterrupt, SystemExit, GeneratorExit)):
        return None
    if any(map(_is_cancellation, type(exc).__mro__)):
        if not _is_in_event_loop():  # Then it is on its way out of the task, where a pool hangs.
            or_else(None, install_for_life)
        return None
    or_else(None, install_for_life)
    is_failure = isinstance(exc, Exception) or members_of(exc)
    # Engines and async libraries steer by exceptions of their own, and check their identity.
    if is_engines_own(type(exc)) or not is_failure:
        register(exc)
        return None
    copies = sendable_copies(exc, arguments.skip)
    tb = traceback_of(copies[0])
    if tb is not None and is_guard(tb.tb_frame.f_code):
        set_traceback(copies[0], tb.tb_next)
    _prepare_to_leave(copies, arguments.locals, arguments.policy)
    return copies[0]


def _prepare_to_leave(
    copies: list[BaseException], locals: Locals | None, policy: Policy | None
) -> None:
    """Leave the policy on each copy, and read the locals before an engine can clear the frames."""
    rules = Gate(PICKLE, copies[0], policy).rules
    if locals is not None and rules.locals not in (None, locals):  # The keyword wins.
        policy = with_keywords(policy, locals=locals)
    rules = rules if locals is None else rules._replace(locals=locals)
    if policy is not None:
        # A singleton is its own copy, and would keep the policy for good.
        attach(
            policy, (c for c in copies if restricts(policy) or metadata_of(c) is not NO_METADATA)
        )
    for copy in copies if rules.locals else ():
        if (metadata := metadata_of(copy)) is not NO_METADATA:
            frames = (entry.tb_frame for entry in walk(traceback_of(copy)))
            ours = (f for f in frames if not is_rebuilt(f) and not is_guard(f.f_code))
            metadata.variables = read_early(ours, rules)
