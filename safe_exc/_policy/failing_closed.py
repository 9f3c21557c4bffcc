"""Send less, and never more, when our own code fails under a policy."""

import sys
from collections.abc import Callable
from types import TracebackType
from typing import Any

from .._installed import INSTALLED
from .._model.engines import is_engines_own
from .._model.graph import exceptions_in
from .._model.native import native_reduce, set_args, set_context
from .._model.record import Record
from .._model.reducers import MIN_QUOTE
from .._model.restore import restore
from .._traceback.stack import stack_of
from .._util.attempt import log_ignored, or_else, warn
from .._util.containers import with_leaves_replaced
from .._util.text import message_of
from . import reach
from .certain import MessageMasker
from .gate import Gate
from .last_resort import bare_substitute, withheld_text
from .omitting import omit
from .policy import JSON, OFF_SWITCHES, PICKLE, Policy, Rules
from .reach import chain_of
from .redaction import Redactor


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
    """Log `fault` under the call's policy, whose gate may never have been made."""
    _in_force = given and reach.PolicyTag(given)
    log_ignored(fault, 3)


# WHAT THE LOG MAY SHOW


def every_policy() -> list[Policy]:
    tags = [reference() for reference in INSTALLED.policy_tags.copy()]
    return [*filter(None, [INSTALLED.policy]), *(tag.policy for tag in tags if tag)]


def rules_under_all(policies: list[Policy]) -> Rules:
    """Return the rules for a text that belongs to no one failure. They mask, as JSON's do."""
    rules = JSON
    for policy in policies:
        rules = rules.within(policy, JSON)
    return rules


def fit_for_log(error: BaseException) -> BaseException:
    """Return a copy with the class, message and frames of `error`, and nothing else.

    The error itself will not do. Its context is mostly the user's failure, and its frames hold the
    user's values, which a handler may read or keep. A log is stored, so it is masked as JSON is.

    We cannot tell which failure the error is about, so every policy in force applies. Its message
    may quote any part of that failure, so it is withheld if one of them turns a part off.
    """
    policies = every_policy()
    rules = rules_under_all(policies)
    if any(getattr(policy, name) is False for policy in policies for name in OFF_SWITCHES):
        text = withheld_text(error, "a policy may cover")
    else:
        text = message_of(error) or ""
    record = Record(type(error), message=text, lost=("policy",))
    record.frames = error.__traceback__ and stack_of(error.__traceback__)
    omit(record, rules)
    masker = MessageMasker(rules.secret_names, rules.public_names)
    Redactor(rules.redact, masker).apply(record)
    text = record.message = masker.in_repr(masker.in_message(record.message or ""))
    record.args = (text,)
    record.fields = {"msg": text} if isinstance(error, SyntaxError) else None
    return restore(record)


# WHEN A HOOK HAS FAILED
#
# Keep a failure back from a library's own code, when our hook has failed under a policy.
#
# The library's function must still run, or its caller would wait for ever. So it runs on arguments
# in which a substitute stands for the failure, for its traceback, and for text that quotes either.

# How many objects of a function's arguments are searched for a failure.
MAX_SEARCHED = 1000
_SIGNS_OF_A_TRACEBACK = ("Traceback (most recent call last)", '  File "')


def withholding_for(arguments: list[Any]) -> "Withholding | None":
    """Return None unless a policy restricts a failure among `arguments`, or the handled one."""
    found = list(exceptions_in([*arguments, sys.exc_info()[1]], MAX_SEARCHED, {}))
    failures = [exc for exc in found or [Exception()] if is_restricted(exc)]
    return Withholding(failures) if failures else None


class Withholding:
    def __init__(self, failures: list[BaseException]) -> None:
        self._failure = next((f for f in failures if not is_engines_own(type(f))), failures[0])
        self._quotes = list(_SIGNS_OF_A_TRACEBACK)
        for exc in chain_of(*failures):
            texts = message_of(exc), or_else(None, repr, exc), *native_reduce(exc)[1]
            self._quotes += (text for text in texts if type(text) is str and len(text) >= MIN_QUOTE)
        self._emptied: set[int] = set()

    def value(self, value: Any) -> Any:
        return with_leaves_replaced(value, self._leaf)

    def _leaf(self, value: Any) -> Any:
        kind = type(value)
        if kind is TracebackType:
            return None
        if issubclass(kind, BaseException):
            if not is_engines_own(kind):
                return bare_substitute(value)
            self.empty(value)  # The engine needs its own class.
        elif kind in (str, bytes):
            text = value if kind is str else value.decode("utf-8", "replace")
            if any(quote in text for quote in self._quotes):
                text = withheld_text(self._failure)
                return text if kind is str else text.encode()
        return value

    def empty(self, wrapper: Any) -> None:
        """Take the failure out of an object that the library has made in order to send it."""
        if id(wrapper) not in self._emptied:
            self._emptied.add(id(wrapper))
            attributes: Any = or_else({}, vars, wrapper)
            attributes.update(self.value(dict(attributes)))
            if isinstance(wrapper, BaseException):
                set_args(wrapper, self.value(native_reduce(wrapper)[1]))

    def call(self, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call `func` with substitutes, for its arguments and for the exception being handled."""
        args, kwargs = self.value(args), self.value(kwargs)
        try:
            raise bare_substitute(self._failure)
        except BaseException as substitute:
            set_context(substitute, None)
            return func(*args, **kwargs)
