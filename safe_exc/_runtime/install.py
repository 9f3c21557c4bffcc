"""Put the hooks in place, and take them out again."""

import dataclasses
import functools
import io
import pickle
import time
from collections.abc import Callable
from typing import Any

from .._installed import INSTALLED
from .._model.reducers import release_installed
from .._pickle import embedded
from .._policy.policy import Policy, merged, require_policy
from .._policy.redaction import WITHHELD
from .._util.attempt import Caught, attempt, warn
from .._util.lock import LOCK
from .._util.public import PublicName
from . import registry

_FOR_LIFE, _FROM_DRIVER = object(), object()


class Installation:
    """One call to `install`. The hooks stay until every installation has been undone."""

    def __init__(self) -> None:
        self._token = object()
        self._last_report: dict[str, str] = {}

    @property
    def hooks(self) -> dict[str, str]:
        """Each hook's name, with ``"hooked"`` or ``"failed: "`` and the reason.

        A library appears once it has been imported.
        """
        with LOCK:
            if self._token not in INSTALLED.installations:
                return dict(self._last_report)
            return {"exceptions": "hooked", "tracebacks": "hooked", **registry.report()}

    def uninstall(self) -> None:
        """Undo this installation. What others have patched since is left alone."""
        with LOCK:
            if self._token in INSTALLED.installations:
                del INSTALLED.installations[self._token]
                _merge_policies()
                if not INSTALLED.installations:
                    registry.bring_up_to_date()
                    release_installed()

    def __enter__(self) -> "Installation":
        return self

    def __exit__(self, *_: object) -> None:
        self.uninstall()

    def __repr__(self) -> str:
        return f"<safe_exc.Installation {self.hooks}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Engines send back what ``client.run(safe_exc.install)`` returns: only the report travels.
        return PublicName(Installation), (), {"_last_report": self.hooks}


def install(*, policy: Policy | None = None) -> Installation:
    """Make every exception and traceback in this process travel, and hook each engine in use.

    Call it at import. Engines imported later are hooked then. Calling it again also covers the
    exception classes defined since. `policy` says what may leave this process with a failure,
    and adds to the policies of other installations.
    """
    require_policy(policy)
    installation = Installation()
    _activate(installation._token, policy)
    return installation


def _merge_policies() -> None:
    policy = functools.reduce(merged, INSTALLED.installations.values(), None)
    if policy != INSTALLED.policy:
        INSTALLED.policy_time = max(time.time_ns(), INSTALLED.policy_time + 1)
    INSTALLED.policy = policy


def _activate(token: object, policy: Policy | None = None) -> None:
    with LOCK:
        # In one step, or a failure on another thread could find that we are not installed.
        others = {key: value for key, value in INSTALLED.installations.items() if key is not token}
        INSTALLED.installations = {**others, token: policy}
        _merge_policies()
        embedded.claim_every_class()
        registry.bring_up_to_date()


def install_for_life() -> None:
    """Raises if there is too little stack or memory for it now. The next call then tries again."""
    if _FOR_LIFE not in INSTALLED.installations or not INSTALLED.is_complete:
        INSTALLED.is_complete = False
        _activate(_FOR_LIFE)
        if registry.ran_out():
            raise MemoryError("there was no room to put every hook in place")
        INSTALLED.is_complete = True


def install_from_driver(policy: bytes, withholding: bytes) -> None:
    """Run by a task's pickle in a worker. Only its ``redact`` can keep `policy` from loading."""
    loaded = attempt(pickle.loads, policy)
    if isinstance(loaded, Caught):
        warn(f"safe_exc withholds all text, since redact does not load here ({loaded.reason})")
        loaded = pickle.loads(withholding)
    pickle.load(file := io.BytesIO(withholding))
    sent_at = int(file.read() or INSTALLED.drivers_time)  # An earlier release sends no time.
    with LOCK:
        # An older time is that of a task that was waiting. It must not undo a newer policy.
        if sent_at < INSTALLED.drivers_time:
            loaded = merged(loaded, INSTALLED.installations.get(_FROM_DRIVER))
        before = INSTALLED.policy_time
        _activate(_FROM_DRIVER, loaded)
        INSTALLED.policy_time = max(before, sent_at)
        INSTALLED.drivers_time = max(INSTALLED.drivers_time, sent_at)


def pickle_for_workers(dumps: Callable[[object], bytes]) -> tuple[bytes, bytes]:
    """The arguments for `install_from_driver`, which give a worker the installed policy."""
    with LOCK:
        policy, changed_at = INSTALLED.policy, INSTALLED.policy_time
    # With no field to fill, ``format`` ignores its argument. A worker on any release can load that.
    withholding = dumps(policy and dataclasses.replace(policy, redact=WITHHELD.format))
    # An earlier release stops reading at the end of the pickle, so the time can go after it.
    withholding += b"%d" % changed_at
    pickled = attempt(dumps, policy)
    if isinstance(pickled, Caught):
        warn(f"safe_exc's workers withhold all text, since redact won't pickle ({pickled.reason})")
        return withholding, withholding
    return pickled, withholding
