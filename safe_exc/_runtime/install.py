"""Put the hooks in place, and take them out again."""

import dataclasses
import io
import pickle
import time
from collections.abc import Callable
from typing import Any

from .._crashes import recorder
from .._installed import INSTALLED
from .._model.reducers import release_installed
from .._pickle import embedded
from .._policy.policy import Policy, merged, merged_in_order, require_policy, without_redact
from .._policy.redaction import WITHHELD
from .._util.attempt import Caught, attempt, warn
from .._util.lock import LOCK
from .._util.public import PublicName
from . import registry

# The keys of the installations that no call of `install` made, as `status` names them.
FROM_ENVIRONMENT = "SAFE_EXC"
FROM_PARENT = "the parent process"
FROM_DRIVER = "the driver"
FOR_LIFE = "entrypoint"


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
            return registry.report()

    def uninstall(self) -> None:
        """Undo this installation. What others have patched since is left alone."""
        deactivate(self._token)

    def __enter__(self) -> "Installation":
        return self

    def __exit__(self, *_: object) -> None:
        self.uninstall()

    def __repr__(self) -> str:
        return f"<safe_exc.Installation {self.hooks}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Engines send back what ``client.run(safe_exc.install)`` returns: only the report travels.
        return PublicName(Installation), (), {"_last_report": self.hooks}


def install(*, policy: Policy | None = None, crashes: bool = False) -> Installation:
    """Make every exception and traceback in this process travel, and hook each engine in use.

    It reaches the worker processes that start afterwards, and engines imported later are hooked
    then. Calling it again also covers the exception classes defined since. `policy` says what may
    leave a process with a failure, and adds to the policies of other installations. With
    `crashes`, the error for a worker that dies has a `WorkerDied` as its cause.
    """
    require_policy(policy)
    if type(crashes) is not bool:
        raise TypeError(f"crashes takes True or False, but got {crashes!r}")
    installation = Installation()
    activate(installation._token, policy, crashes=crashes)
    return installation


def activate(
    token: object,
    policy: Policy | None = None,
    problem: str | None = None,
    *,
    crashes: bool = False,
) -> None:
    """Add an installation, or change it. `problem` says why its policy withholds all text."""
    with LOCK:
        others = {key: value for key, value in INSTALLED.installations.items() if key is not token}
        # The environment's comes before all that the program says, however late it is completed.
        is_first = token is FROM_ENVIRONMENT
        # In one step, or a failure on another thread could find that we are not installed.
        INSTALLED.installations = (
            {token: policy, **others} if is_first else {**others, token: policy}
        )
        INSTALLED.problems.pop(token, None)
        if problem is not None:
            INSTALLED.problems[token] = problem
        # A worker's environment is not news, so it must not look newer than the driver's policy.
        _settle(0 if is_first else time.time_ns(), token, crashes=crashes)
        embedded.claim_every_class()
        registry.bring_up_to_date()


def deactivate(token: object) -> None:
    with LOCK:
        if token in INSTALLED.installations:
            del INSTALLED.installations[token]
            INSTALLED.problems.pop(token, None)
            had_crashes = token in INSTALLED.crashes
            _settle(time.time_ns(), token, crashes=False)
            if had_crashes or not INSTALLED.installations:
                registry.bring_up_to_date()
            if not INSTALLED.installations:
                release_installed()


def _settle(now: int, token: object, *, crashes: bool) -> None:
    """Work out what the installations add up to, now that `token`'s has changed."""
    before = INSTALLED.policy, bool(INSTALLED.crashes)
    (INSTALLED.crashes.add if crashes else INSTALLED.crashes.discard)(token)
    # A child may import a module late, whose ``install()`` ran early in the parent. That must not
    # undo what the parent said since, so a policy that the parent had too goes first.
    policies = filter(None, INSTALLED.installations.values())
    policy = merged_in_order(sorted(policies, key=_is_new_to_parent))
    if (policy, bool(INSTALLED.crashes)) != before:
        INSTALLED.policy_time = max(now, INSTALLED.policy_time + 1)
    INSTALLED.policy = policy
    recorder.facts_changed()


def _is_new_to_parent(policy: Policy) -> bool:
    is_parents = policy is INSTALLED.installations.get(FROM_PARENT)
    return is_parents or without_redact(policy) not in INSTALLED.parents_policies


def install_for_life() -> None:
    """Raises if there is too little stack or memory for it now. The next call then tries again."""
    if FOR_LIFE not in INSTALLED.installations or not INSTALLED.is_complete:
        INSTALLED.is_complete = False
        activate(FOR_LIFE)
        if registry.ran_out():
            raise MemoryError("there was no room to put every hook in place")
        INSTALLED.is_complete = True


def install_from_driver(policy: bytes, withholding: bytes) -> None:
    """Run by a task's pickle in a worker. Only its ``redact`` can keep `policy` from loading."""
    loaded, problem = attempt(pickle.loads, policy), None
    if isinstance(loaded, Caught):
        problem = f"redact does not load here ({loaded.reason})"
        warn(f"safe_exc withholds all text, since {problem}")
        loaded = pickle.loads(withholding)
    pickle.load(file := io.BytesIO(withholding))
    sent_at = int(file.read() or INSTALLED.drivers_time)  # An earlier release sends no time.
    with LOCK:
        # An older time is that of a task that was waiting. It must not undo a newer policy.
        if sent_at < INSTALLED.drivers_time:
            loaded = merged(loaded, INSTALLED.installations.get(FROM_DRIVER))
        before = INSTALLED.policy_time
        activate(FROM_DRIVER, loaded, problem)
        INSTALLED.policy_time = max(before, sent_at)
        INSTALLED.drivers_time = max(INSTALLED.drivers_time, sent_at)


def crashes_from_driver() -> None:
    """Run by a task's pickle after `install_from_driver`, whose arguments cannot grow."""
    with LOCK:
        policy, changed_at = INSTALLED.installations.get(FROM_DRIVER), INSTALLED.policy_time
        activate(FROM_DRIVER, policy, INSTALLED.problems.get(FROM_DRIVER), crashes=True)
        INSTALLED.policy_time = changed_at


def pickle_for_workers(dumps: Callable[[object], bytes]) -> tuple[bytes, bytes]:
    """The arguments for `install_from_driver`, which give a worker the installed policy."""
    with LOCK:
        policy, changed_at = INSTALLED.policy, INSTALLED.policy_time
    withholding = dumps(policy and dataclasses.replace(policy, redact=WITHHELD.format))
    # An earlier release stops reading at the end of the pickle, so the time can go after it.
    withholding += b"%d" % changed_at
    pickled = attempt(dumps, policy)
    if isinstance(pickled, Caught):
        warn(f"safe_exc's workers withhold all text, since redact won't pickle ({pickled.reason})")
        return withholding, withholding
    return pickled, withholding
