"""Put a failure on record. The rest of the log loads only once something has failed."""

import os
import threading

from .._installed import INSTALLED
from .._model.record import Labels
from .._policy.policy import Policy, checked_labels, require_policy
from .._util.attempt import log_ignored, warn
from .._util.cpython import reset_lock
from .._util.errors import require_exception
from .._util.lazy import eager_imports

VARIABLE = "SAFE_EXC_LOG"
STDERR = "stderr"

# Held while we import or write. A fork waits for it, or its child would wait for that import.
_BUSY = threading.RLock()
_warned_about: set[str] = set()

if hasattr(os, "register_at_fork"):
    # We look the lock up each time, since eventlet replaces it.
    os.register_at_fork(
        before=lambda: _BUSY.acquire(),
        after_in_parent=lambda: _BUSY.release(),
        after_in_child=lambda: reset_lock(_BUSY),
    )


def log_failure(
    exc: BaseException, *, labels: Labels | None = None, policy: Policy | None = None
) -> None:
    """Put a task's failure in the log of failures, if that is on. Call it once, in the worker.

    It passes over a failure that another worker has sent, since that one has logged it.
    """
    require_exception(exc, "log_failure")
    require_policy(policy)
    if INSTALLED.options.logs and not isinstance(exc, KeyboardInterrupt):
        _log(exc, checked_labels(labels), policy, is_death=False)


def log_death(died: BaseException) -> None:
    _log(died, {}, None, is_death=True)


def _log(exc: BaseException, labels: Labels, policy: Policy | None, *, is_death: bool) -> None:
    for place in sorted(INSTALLED.options.logs):
        try:
            with _BUSY, eager_imports():
                from .entry import Entry
                from .places import add_entry

            if not (entry := Entry(exc, labels, policy, is_death=is_death)).is_passed_on():
                add_entry(None if place == STDERR else place, entry, _BUSY)
        except Exception as error:
            log_ignored(error)
            _warn_once(place, error)


def _warn_once(place: str, error: Exception) -> None:
    if place not in _warned_about:
        _warned_about.add(place)
        # Another error's message might quote the failure.
        reason = (isinstance(error, OSError) and error.strerror) or type(error).__name__
        warn(f"safe_exc cannot write its log of failures, {VARIABLE}, to {place} ({reason})")


def names_a_place(given: str) -> bool:
    """False for what nobody means as a folder's name: a switch, a URL, or text left in quotes."""
    is_a_word = given.lower() in ("", "1", "true", "yes", "on", "stdout", "/dev/stdout", "-")
    return not (is_a_word or "://" in given or given.startswith(("'", '"')))


def place_for(given: str, start: str = "") -> str:
    """Return "stderr", or the folder's full path. A relative one is in the folder `start`."""
    path = os.path.join(start, os.path.expanduser(given))
    return STDERR if given.lower() in (STDERR, "/dev/stderr") else os.path.abspath(path)


def problem_with(place: str) -> str | None:
    """Say why the log cannot be written there. This writes nothing."""
    if place == STDERR:
        return None
    nearest = place
    while not os.path.lexists(nearest) and nearest != os.path.dirname(nearest):
        nearest = os.path.dirname(nearest)
    if os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK):
        return None
    return f"the log of failures cannot be written, since {nearest} is not a writable folder"
