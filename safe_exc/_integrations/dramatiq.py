"""Dramatiq stores the name of a failure's class and its message, and raises ``ResultFailure``."""

import contextvars
import sys
from typing import Any

from ..integrations import Patch, add_cause, hook, log_failure, pack_stored, redact
from ._shared import loaded, log_hook, own_copy
from ._stores import described, job_labels

# Those of the message whose failure is being stored.
_labels: contextvars.ContextVar[dict[str, str] | None] = contextvars.ContextVar(
    "safe_exc.dramatiq", default=None
)


@hook("dramatiq", "dramatiq.results.result")
def send(module: Any, patch: Patch) -> None:
    def wrap_exception(original: Any, e: BaseException) -> Any:
        theirs = described(original, e)
        return pack_stored(e, theirs, labels=_labels.get(), keep=("__t", "type"), log=False)

    patch.around(module, "wrap_exception", wrap_exception, "e")


@hook("dramatiq", "dramatiq.results.middleware")
def name_the_job(module: Any, patch: Patch) -> None:
    def after_nack(original: Any, self: Any, broker: Any, message: Any) -> Any:
        token = _labels.set(job_labels(message.actor_name, message.message_id))
        try:
            return original(self, broker, message)
        finally:
            _labels.reset(token)

    patch.around(module.Results, "after_nack", after_nack, "self", "broker", "message")


@hook("dramatiq", "dramatiq.results.result", side="caller")
def receive(module: Any, patch: Patch) -> None:
    def unwrap_result(original: Any, res: Any) -> Any:
        try:
            return original(res)
        except module.ResultFailure as error:
            add_cause(error, res)
            raise

    patch.around(module, "unwrap_result", unwrap_result, "res")


@hook("dramatiq", "dramatiq.middleware.retries")
def cover_retries(module: Any, patch: Patch) -> None:
    """A message that is retried, or becomes a dead letter, holds its printed traceback."""

    def format_exc(original: Any, *args: Any, **kwargs: Any) -> Any:
        return redact(sys.exc_info()[1] or Exception(), original(*args, **kwargs), stored=True)

    patch.around(own_copy(module, "traceback", patch), "format_exc", format_exc)


@hook("dramatiq", "dramatiq.middleware.callbacks")
def cover_callbacks(module: Any, patch: Patch) -> None:
    """The ``on_failure`` actor is sent the failure's message, which is all that ``str`` is for."""

    def message_of(exc: BaseException) -> Any:
        return redact(exc, described(str, exc), stored=True)

    patch.attribute(module, "str", message_of)


@log_hook("dramatiq", "dramatiq.broker")
def log_each_try(module: Any, patch: Patch) -> None:
    errors = loaded("dramatiq.errors")

    def stuff_exception(original: Any, self: Any, exception: BaseException) -> None:
        if not isinstance(exception, (errors.Retry, errors.RateLimitExceeded)):
            log_failure(exception, labels=job_labels(self.actor_name, self.message_id))
        original(self, exception)

    patch.around(module.MessageProxy, "stuff_exception", stuff_exception, "self", "exception")
