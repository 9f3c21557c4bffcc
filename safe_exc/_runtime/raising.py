"""What an entrypoint raises for the exception that its function raised."""

import sys
import types
from typing import Any

from .._model.engines import is_engines_own
from .._model.held import values_of
from .._model.layout import members_of
from .._model.metadata import NO_METADATA, metadata_of
from .._model.native import set_traceback, traceback_of
from .._pickle.embedded import register
from .._policy.frame_locals import read_early
from .._policy.gate import Gate
from .._policy.last_resort import bare_substitute
from .._policy.policy import Locals, Policy, with_keywords
from .._policy.reach import PolicyTag, attach, chain_of
from .._policy.rules import PICKLE, restricts
from .._traceback.sites import is_rebuilt, walk
from .._util.attempt import or_else, warn
from .._util.log import log_ignored
from .._util.text import package_of
from .install import install_for_life
from .sanitize import sendable_copies

# The classes to skip, how to read locals, and a policy if there is one. It is a plain tuple, so
# that a worker on any release can load it.
Arguments = tuple[Any, ...]


def is_guard(code: types.CodeType) -> bool:
    """The second kind is one that an earlier release has sent by value."""
    return "_safe_exc_handler" in code.co_freevars or (
        code.co_name == "guarded" and "_Replacement" in code.co_names
    )


def to_raise(exc: BaseException, options: Arguments) -> BaseException:
    """A sanitized copy of `exc` if it is a failure and that works, or else `exc` itself."""
    policy = options[2] if options[2:] else None
    _in_force = policy and or_else(
        None, PolicyTag, policy
    )  # For the log, until the failure has it.
    copy = or_else(None, _copy_to_raise, exc, options)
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
    """By name, so that we need not import asyncio. An application's own is an ordinary failure."""
    return cls.__name__ == "CancelledError" and package_of(cls) in ("asyncio", "concurrent")


def _is_in_event_loop() -> bool:
    try:
        sys.modules["asyncio"].get_running_loop()
    except (KeyError, RuntimeError):  # It is not imported, or has no loop running.
        return False
    return True


def _copy_to_raise(exc: BaseException, options: Arguments) -> BaseException | None:
    """None for what must pass untouched."""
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
