"""Decide what a fault in our own code means for the failure that we were sending."""

from .._util.attempt import warn
from . import reach
from .gate import Gate
from .policy import Policy
from .rules import PICKLE, installed_policy


def is_restricted(
    exc: BaseException, given: Policy | None = None, handled: BaseException | None = None
) -> bool:
    """Whether a policy keeps back something of `exc`. If we cannot tell, it may."""
    if given is None and installed_policy() is None and not reach.LIVING:
        return False
    try:
        return Gate(PICKLE, exc, given, handled).rules.restricts
    except Exception:
        return True


def must_withhold(
    fault: Exception,
    exc: BaseException,
    given: Policy | None = None,
    handled: BaseException | None = None,
) -> bool:
    """Whether only the last resort may leave for `exc`, after `fault`. If so, this warns."""
    if not is_restricted(exc, given, handled):
        return False
    # Without either message, since a worker's warnings may be forwarded.
    warn(
        f"safe_exc withheld all but the class of a {type(exc).__name__}, since a policy is in "
        f"force and sending it raised {type(fault).__name__}"
    )
    return True
