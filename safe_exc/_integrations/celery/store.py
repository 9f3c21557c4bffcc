"""Celery stores only ``args`` in JSON, and gives up on a result that its store refuses."""

import contextvars
import re
from collections.abc import Callable
from typing import Any

from ... import Policy
from ...integrations import Parcel, Patch, hook, last_resort, log_ignored, redact, unhooked, wrap
from .._shared import loaded
from .worker import labels_for, pickleable

KEY = "safe_exc"
# The size of the second try, after a store has refused the first.
SMALLER = 16_000
# From this size we read a result back, since memcached and MySQL can refuse one without a word.
SUSPECT = 60_000
# From this size a server may refuse a result by dropping the connection.
HUGE = 1_000_000
# Each client library has its own classes for a store that is down, with names like these.
_DOWN = "Connect|Timeout|Unavailable|OperationalError"


class _Try:
    """One try at storing a failure."""

    # The size of our form, and the task's state just before, if that size is suspect.
    size = 0
    state_before: object = None

    def __init__(
        self, labels: dict[str, str], policy: Policy | None = None, task_id: str | None = None
    ) -> None:
        self.labels, self.policy, self.task_id = labels, policy, task_id


_current: contextvars.ContextVar[_Try] = contextvars.ContextVar("safe_exc.celery")


def _as_bare_celery_has_it(exc: BaseException) -> Any:
    with unhooked():
        return loaded("celery.utils.serialization").get_pickleable_exception(exc)


def _measure(backend: Any, ours: object, this: _Try) -> None:
    this.size = len(backend.encode(ours))  # Raises if the serializer cannot hold our form.
    if this.size >= SUSPECT and this.task_id is not None:
        this.state_before = _read_state(backend, this.task_id)


@hook("celery", "celery.backends.base")
def send(module: Any, patch: Patch) -> None:
    from ...integrations import to_stored_dict  # Only a program that uses Celery loads it.

    pickling = module.EXCEPTION_ABLE_CODECS
    ensure_serializable = loaded("celery.utils.serialization").ensure_serializable

    def prepare_exception(original: Any, self: Any, exc: Any, serializer: str | None = None) -> Any:
        if not isinstance(exc, BaseException):
            return original(self, exc, serializer)
        if (serializer or self.serializer) in pickling:  # Its callers expect an exception.
            return pickleable(lambda exc: original(self, exc, serializer), exc)
        this = _current.get(_Try({}))
        ours = to_stored_dict(exc, labels=this.labels, policy=this.policy)
        _measure(self, ours, this)
        # A client without safe_exc reads Celery's own fields, so they say what they always did.
        with unhooked():
            fields = original(self, _as_bare_celery_has_it(exc), serializer)
        args = ensure_serializable(redact(exc, fields["exc_message"], stored=True), self.encode)
        return {**fields, "exc_message": args, KEY: ours}

    def encode_result(original: Any, self: Any, result: Any, state: str) -> Any:
        exc = original(self, result, state)
        if state not in self.EXCEPTION_STATES or not isinstance(exc, BaseException):
            return exc
        this = _current.get(_Try({}))
        parcel = wrap(exc, stored=True, labels=this.labels, policy=this.policy, log=False)
        _measure(self, parcel, this)
        return parcel

    parameters = "self", "exc", "serializer"
    patch.around(module.Backend, "prepare_exception", prepare_exception, *parameters)
    patch.around(module.Backend, "encode_result", encode_result, "self", "result", "state")


def _looks_down(error: BaseException | None) -> bool:
    """Celery wraps an error that it has retried, so this looks beneath it too."""
    beneath = error.__cause__ if error and type(error).__name__ == "BackendStoreError" else None
    classes = (*type(error).__mro__, *type(beneath).__mro__)
    return any(re.search(_DOWN, cls.__name__) for cls in classes)


def _read_state(backend: Any, task_id: str) -> str | None:
    """None if the store cannot say, and an empty text if what it holds does not load."""
    if type(backend).__module__ == "celery.backends.rpc":
        return None  # A reply goes to the client, and cannot be read back.
    try:
        return str(backend.get_task_meta(task_id, cache=False)["status"])
    except Exception as error:
        log_ignored(error)
        return None if _looks_down(error) else ""


def _was_dropped(backend: Any, this: _Try, state: str) -> bool:
    """Whether the store has lost or cut a result without a word. In doubt, it has not."""
    if not this.state_before or this.task_id is None:
        return False
    now = _read_state(backend, this.task_id)
    # Any other state is newer than ours. A task that is to be retried may have started again.
    is_unchanged = now == this.state_before and now not in (state, "SUCCESS") and state != "RETRY"
    return now in ("", "PENDING") or is_unchanged


def _store_what_fits(
    backend: Any, store: Callable[[Any], Any], exc: Any, this: _Try, state: str
) -> Any:
    """We store more than Celery does, so after a refusal we try less, and then Celery's own."""
    while True:
        token = _current.set(this)
        try:
            stored = store(exc)
            if not _was_dropped(backend, this, state):
                return exc if isinstance(stored, Parcel) else stored
        except Exception as error:
            if not this.size or (this.size < HUGE and _looks_down(error)):
                raise
            log_ignored(error)  # The store has refused it.
        finally:
            _current.reset(token)
        if this.policy is not None or this.size <= SMALLER:
            break
        this = _Try(this.labels, Policy(max_bytes=min(this.size // 2, SMALLER)), this.task_id)
    bare = _as_bare_celery_has_it(last_resort(exc))
    with unhooked():
        return store(bare)


@hook("celery", "celery.backends.base")
@hook("celery", "celery.backends.rpc")
def store_failures(module: Any, patch: Patch) -> None:
    def store_result(
        original: Any,
        self: Any,
        task_id: str,
        result: Any,
        state: str,
        traceback: Any = None,
        request: Any = None,
        **options: Any,
    ) -> Any:
        def store(value: object) -> Any:
            return original(self, task_id, value, state, traceback, request, **options)

        if not isinstance(result, BaseException) or state not in self.EXCEPTION_STATES:
            return store(result)
        traceback = redact(result, traceback, stored=True)
        this = _Try(labels_for(task_id, request), None, task_id)
        return _store_what_fits(self, store, result, this, state)

    backend = module.RPCBackend if module.__name__.endswith("rpc") else module.Backend
    parameters = "self", "task_id", "result", "state", "traceback", "request"
    patch.around(backend, "store_result", store_result, *parameters)
