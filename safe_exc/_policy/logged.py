"""What the log may show of an error that we swallowed."""

from .._installed import INSTALLED
from .._model.record import Record
from .._model.restore import restore
from .._traceback.stack import stack_of
from .._util.text import message_of
from .last_resort import withheld_text
from .omitting import omit
from .policy import OFF_SWITCHES
from .redaction import Redactor
from .rules import JSON


def fit_for_log(error: BaseException) -> BaseException:
    """A copy with the class, message and frames of `error`, and nothing else.

    The error itself will not do. Its context is mostly the user's failure, and its frames hold the
    user's values, which a handler may read or keep. A log is stored, so it is masked as JSON is.

    We cannot tell which failure the error is about, so every policy in force applies. Its message
    may quote any part of that failure, so it is withheld if one of them turns a part off.
    """
    tags = [reference() for reference in INSTALLED.policy_tags.copy()]
    policies = [*filter(None, [INSTALLED.policy]), *(tag.policy for tag in tags if tag)]
    rules = JSON
    for policy in policies:
        rules = rules.within(policy, JSON)
    if any(getattr(policy, name) is False for policy in policies for name in OFF_SWITCHES):
        text = withheld_text(error, "a policy may cover")
    else:
        text = message_of(error) or ""
    record = Record(type(error), message=text, lost=("policy",))
    record.frames = error.__traceback__ and stack_of(error.__traceback__)
    omit(record, rules)
    Redactor(rules.redact, rules.masker()).apply(record)
    text = record.message = rules.masker().in_repr(record.message or "")
    record.args = (text,)
    record.fields = {"msg": text} if isinstance(error, SyntaxError) else None
    return restore(record)
