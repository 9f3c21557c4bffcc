"""Decide what a fault in our own code means for the failure that we were sending."""

from .._installed import INSTALLED
from .._util.attempt import warn
from .._util.log import log_ignored
from . import reach
from .gate import Gate
from .policy import Policy
from .rules import PICKLE


def is_restricted(
    exc: BaseException, given: Policy | None = None, handled: BaseException | None = None
) -> bool:
    """Whether a policy keeps back something of `exc`. If we cannot tell, it may."""
    if given is None and INSTALLED.policy is None and not INSTALLED.policy_tags:
        return False
    try:
        return Gate(PICKLE, exc, given, handled).rules.restricts
    except Exception as error:
        _log(error, given)
        return True


def must_withhold(
    fault: Exception,
    exc: BaseException,
    given: Policy | None = None,
    handled: BaseException | None = None,
) -> bool:
    """Whether only the last resort may leave for `exc`, after `fault`. If so, this warns."""
    _log(fault, given)
    if not is_restricted(exc, given, handled):
        return False
    # Without either message, since a worker's warnings may be forwarded.
    warn(
        f"safe_exc withheld all but the class of a {type(exc).__name__}, since a policy is in "
        f"force and sending it raised {type(fault).__name__}"
    )
    return True


def _log(fault: Exception, given: Policy | None) -> None:
    """The call's gate may never have been made, so put its policy in force for the log."""
    _in_force = given and reach.PolicyTag(given)
    log_ignored(fault, 3)
