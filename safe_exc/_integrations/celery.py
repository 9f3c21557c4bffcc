"""Celery swaps in an ancestor, keeps only ``args`` in JSON, and gives up on a large result."""

import contextlib
import contextvars
import dataclasses
import pickle
import sys
from typing import Any

from .. import Policy, dumps, loads, sanitize
from ..integrations import (
    Patch,
    hook,
    last_resort,
    own_exceptions,
    redact,
    to_stored_dict,
    unhooked,
    wrap,
)

own_exceptions("celery", "billiard")

KEY = "safe_exc"
# The size of the second try, after a store has refused the first.
SMALLER = 16_000
# From this size we read a result back, since memcached and MySQL can refuse one without a word.
SUSPECT = 60_000


@dataclasses.dataclass
class _Try:
    """One try at storing a failure."""

    labels: dict[str, str]
    policy: Policy | None = None
    size: int = 0


_current: contextvars.ContextVar[_Try] = contextvars.ContextVar("safe_exc.celery")


def _is_failure(exc: object) -> bool:
    own = str(type(exc).__module__).partition(".")[0] in ("celery", "billiard")
    return isinstance(exc, BaseException) and not own


def _pickleable(original: Any, exc: Any) -> Any:
    """The pool sends the exception to its parent by plain pickle, so every value must load."""
    if not _is_failure(exc):
        return original(exc)
    sanitize(exc)  # Registers a class that was defined after ``install()``.
    with contextlib.suppress(Exception):
        pickle.loads(pickle.dumps(exc))
        return exc
    return sanitize(loads(dumps(exc)))


@hook("celery", "celery.app.trace")
@hook("celery", "celery.exceptions")  # For ``retry(exc=...)``.
def keep_exception(module: Any, patch: Patch) -> None:
    if module.__name__ == "celery.app.trace" or hasattr(module, "get_pickleable_exception"):
        patch.around(module, "get_pickleable_exception", _pickleable, "exc")


def _as_bare_celery_has_it(exc: BaseException) -> Any:
    with unhooked():
        return sys.modules["celery.utils.serialization"].get_pickleable_exception(exc)


def _own_fields(original: Any, backend: Any, exc: BaseException, serializer: str | None) -> Any:
    """A client without safe_exc reads these, so they say what they always did."""
    with unhooked():
        fields = original(backend, _as_bare_celery_has_it(exc), serializer)
    args = redact(exc, fields["exc_message"])
    ensure_serializable = sys.modules["celery.utils.serialization"].ensure_serializable
    return {**fields, "exc_message": ensure_serializable(args, backend.encode)}


@hook("celery", "celery.backends.base")
def send(module: Any, patch: Patch) -> None:
    pickling = module.EXCEPTION_ABLE_CODECS

    def prepare_exception(original: Any, self: Any, exc: Any, serializer: str | None = None) -> Any:
        if not isinstance(exc, BaseException):
            return original(self, exc, serializer)
        if serializer in pickling:  # Celery's handler for errors outside a task wants an exception.
            return _pickleable(lambda exc: original(self, exc, serializer), exc)
        this = _current.get(_Try({}))
        ours: object
        if (serializer or self.serializer) in pickling:
            stored = ours = wrap(exc, stored=True, labels=this.labels, policy=this.policy)
        else:
            ours = to_stored_dict(exc, labels=this.labels, policy=this.policy)
            stored = {**_own_fields(original, self, exc, serializer), KEY: ours}  # type: ignore[assignment]
        this.size = len(self.encode(ours))  # Raises if the serializer cannot hold our form.
        return stored

    parameters = "self", "exc", "serializer"
    patch.around(module.Backend, "prepare_exception", prepare_exception, *parameters)


def _labels(task_id: object, request: Any) -> dict[str, str]:
    task = sys.modules["celery._state"].get_current_task()
    name = getattr(request, "task", None) or getattr(task, "name", None)
    labels = {"task": name, "task_id": task_id, "worker": getattr(request, "hostname", None)}
    return {key: str(value) for key, value in labels.items() if value is not None}


def _is_stored(backend: Any, task_id: str, state: str) -> bool:
    # A reply goes to the client, and cannot be read back.
    if type(backend).__module__ == "celery.backends.rpc":
        return True
    return backend.get_task_meta(task_id, cache=False)["status"] in (state, "SUCCESS")


def _store_result(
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
    traceback, this = redact(result, traceback), _Try(_labels(task_id, request))
    for _ in ("whole", "smaller"):
        token = _current.set(this)
        try:
            with contextlib.suppress(Exception):  # If the store is down, the last try says so.
                stored = store(result)
                if this.size < SUSPECT or _is_stored(self, task_id, state):
                    return stored
        finally:
            _current.reset(token)
        this = _Try(this.labels, Policy(max_bytes=max(min(this.size // 2, SMALLER), 1000)))
    bare = _as_bare_celery_has_it(last_resort(result))
    with unhooked():
        return store(bare)


@hook("celery", "celery.backends.base")
@hook("celery", "celery.backends.rpc")
def store_what_fits(module: Any, patch: Patch) -> None:
    backend = module.RPCBackend if module.__name__.endswith("rpc") else module.Backend
    parameters = "self", "task_id", "result", "state", "traceback", "request"
    patch.around(backend, "store_result", _store_result, *parameters)


@hook("celery", "billiard.einfo")
def send_to_the_parent(module: Any, patch: Patch) -> None:
    """A pool's process tells its parent of a failure, and that puts the text into an event."""

    def reduce_wrapper(original: Any, self: Any) -> Any:
        rebuild, (exc, text) = original(self)
        return rebuild, (exc, redact(exc, text))

    def reduce_info(original: Any, self: Any, protocol: int) -> Any:
        func, args, state, *rest = original(self, protocol)
        exc = self.exception
        if isinstance(exc, module.ExceptionWithTraceback):
            exc = exc.exc
        return func, args, {**state, "traceback": redact(exc, self.traceback)}, *rest

    patch.around(module.ExceptionWithTraceback, "__reduce__", reduce_wrapper, "self")
    patch.around(module.ExceptionInfo, "__reduce_ex__", reduce_info)
