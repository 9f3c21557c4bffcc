"""Put the hooks in place, and take them out again."""

import os
import time
from collections.abc import Collection, Iterable
from typing import Any

from .._crashes.worker import facts_changed
from .._hooks import registry
from .._installed import INSTALLED, Options, all_of
from .._log.failures import names_a_place, place_for
from .._model.copyreg_entries import release_installed
from .._pickle import embedded
from .._policy.policy import Policy, merged_in_order, require_policy, without_redact
from .._util.attempt import warn
from .._util.lock import LOCK
from .._util.public import PublicName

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
        """Each hook's name, with ``"hooked"``, ``"excluded"``, or ``"failed: "`` and the reason.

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


def install(
    *,
    policy: Policy | None = None,
    crashes: bool = False,
    exclude: Collection[str] = (),
    log: "str | os.PathLike[str] | None" = None,
) -> Installation:
    """Make every exception and traceback in this process travel, and hook each engine in use.

    It reaches the worker processes that start afterwards, and engines imported later are hooked
    then. Calling it again also covers the exception classes defined since. `policy` says what may
    leave a process with a failure, and adds to the policies of other installations. With
    `crashes`, the error for a worker that dies has a `WorkerDied` as its cause. `exclude` names
    libraries to leave unhooked, as `status` does. `log` is a folder, or ``"stderr"``, in which each
    failure is put on record where it happens.
    """
    require_policy(policy)
    if type(crashes) is not bool:
        raise TypeError(f"crashes takes True or False, but got {crashes!r}")
    is_several = isinstance(exclude, Iterable) and not isinstance(exclude, str)
    names = list(exclude) if is_several else []
    if not is_several or not all(isinstance(name, str) for name in names):
        raise TypeError(f"exclude takes a collection of names, but got {exclude!r}")
    if log is not None and not isinstance(log, (str, os.PathLike)):
        raise TypeError(f'log takes a folder or "stderr", but got {log!r}')
    if log is not None and not names_a_place(os.fsdecode(log)):
        raise ValueError(f'log takes a folder or "stderr", but got {log!r}')
    logs = frozenset([] if log is None else [place_for(os.fsdecode(log))])
    for name in registry.unknown_among(names):
        warn(f"safe_exc cannot exclude {name!r}, since status() lists no such library")
    installation = Installation()
    activate(installation._token, Options(True, crashes, frozenset(names), logs), policy)
    return installation


def activate(
    token: object, options: Options, policy: Policy | None = None, problem: str | None = None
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
        INSTALLED.options_of[token] = options
        INSTALLED.problems.pop(token, None)
        if problem is not None:
            INSTALLED.problems[token] = problem
        # A worker's environment is not news, so it must not look newer than the driver's policy.
        _settle(0 if is_first else time.time_ns())
        _apply()


def deactivate(token: object) -> None:
    with LOCK:
        if token in INSTALLED.installations:
            del INSTALLED.installations[token], INSTALLED.options_of[token]
            INSTALLED.problems.pop(token, None)
            before = INSTALLED.options
            _settle(time.time_ns())
            if INSTALLED.options != before or not INSTALLED.installations:
                _apply()


def _apply() -> None:
    """Put in place what the installations need, and take out what they no longer do."""
    # An entrypoint's policy must also be asked about any exception that holds its failure.
    needs_every_class = INSTALLED.options.plain_pickle or FOR_LIFE in INSTALLED.installations
    if not needs_every_class:
        release_installed()
    if INSTALLED.installations:
        embedded.claim_classes(every=needs_every_class)
    registry.bring_up_to_date()


def _settle(now: int) -> None:
    """Work out what the installations add up to, now that one has changed."""
    before = INSTALLED.policy, INSTALLED.options
    options = all_of(INSTALLED.options_of.values())
    if not options.excluded.isdisjoint(registry.PLAIN_PICKLE):
        options = options._replace(plain_pickle=False)
    # A child may import a module late, whose ``install()`` ran early in the parent. That must not
    # undo what the parent said since, so a policy that the parent had too goes first.
    policies = filter(None, INSTALLED.installations.values())
    policy = merged_in_order(sorted(policies, key=_is_new_to_parent))
    if (policy, options) != before:
        INSTALLED.policy_time = max(now, INSTALLED.policy_time + 1)
    INSTALLED.policy, INSTALLED.options = policy, options
    facts_changed()


def _is_new_to_parent(policy: Policy) -> bool:
    is_parents = policy is INSTALLED.installations.get(FROM_PARENT)
    return is_parents or without_redact(policy) not in INSTALLED.parents_policies


def install_for_life() -> None:
    """Raises if there is too little stack or memory for it now. The next call then tries again."""
    if FOR_LIFE not in INSTALLED.installations or not INSTALLED.is_complete:
        INSTALLED.is_complete = False
        activate(FOR_LIFE, Options())
        if registry.ran_out():
            raise MemoryError("there was no room to put every hook in place")
        INSTALLED.is_complete = True
