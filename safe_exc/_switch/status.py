"""Say what is in force in this process."""

import dataclasses
from typing import Any

from .._hooks import registry
from .._installed import INSTALLED, complete_policy
from .._log.failures import problem_with
from .._pickle.steps import first_loadable
from .._policy.policy import Policy, each_of
from .._policy.redaction import WITHHELD, withholds_all
from .._util.attempt import or_else
from .._util.lock import LOCK
from .._util.public import PublicName
from .._util.version import VERSION


@dataclasses.dataclass(frozen=True)
class Status:
    """What `status` found. It pickles, whatever the policy holds."""

    version: str
    installed: bool
    # What made each installation, oldest first.
    switched_on_by: tuple[str, ...]
    policy: Policy | None
    # For each library: "hooked", "waiting", "excluded", or "failed: " and the reason.
    hooks: dict[str, str]
    # Each mistake in the variables, and why text is withheld if a policy did not load.
    problems: tuple[str, ...]
    # Whether dead workers are explained.
    crashes: bool = False
    # Where failures are put on record: "stderr", or a folder.
    logs: tuple[str, ...] = ()

    def __repr__(self) -> str:
        fields = {**vars(self), "policy": _with_redact_named(self.policy)}
        return f"Status({', '.join(f'{name}={value!r}' for name, value in fields.items())})"

    def __str__(self) -> str:
        by = ", ".join(self.switched_on_by)
        lines = [f"safe_exc {self.version} is {f'on, by {by}' if self.installed else 'off'}"]
        lines.append(f"policy: {_with_redact_named(self.policy) or 'none'}")
        lines += ["crashes: explained"] if self.crashes else []
        lines += (f"log: {place}" for place in self.logs)
        lines += (f"problem: {problem}" for problem in self.problems)
        width = max(map(len, self.hooks), default=0)
        lines += (f"  {name:<{width}}  {state}" for name, state in sorted(self.hooks.items()))
        return "\n".join(lines)

    def __reduce__(self) -> tuple[Any, ...]:
        named = _with_redact_named(self.policy)
        fields = {**vars(self), "policy": or_else(named, first_loadable, self.policy, named)}
        # Not through the constructor, so that a caller's release need not have every field.
        return object.__new__, (PublicName(Status),), fields


class NamedRedact:
    """Stands for a ``redact`` function that is in another process. It withholds all text."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, _text: str) -> str:
        return WITHHELD

    def __repr__(self) -> str:
        return self.name


NamedRedact.__module__ = "safe_exc._wire"


def _with_redact_named(policy: Policy | None) -> Policy | None:
    """Replace ``redact`` by its name. Its own repr may show the secrets that it looks for."""
    if policy is None or policy.redact is None:
        return policy
    name = " and ".join(map(_name_of, each_of(policy.redact)))
    return dataclasses.replace(policy, redact=NamedRedact(name))


def _name_of(redact: Any) -> str:
    if isinstance(redact, NamedRedact):
        return redact.name
    if withholds_all(redact):
        return "<withholds all text>"
    named = redact if hasattr(redact, "__qualname__") else type(redact)
    return ":".join(filter(None, (getattr(named, "__module__", None), named.__qualname__)))


def status() -> Status:
    """Return what is in force in this process. ``pool.submit(safe_exc.status)`` asks a worker.

    It installs and hooks nothing. It does import the module that ``SAFE_EXC_POLICY`` names.
    """
    complete_policy()
    logs = tuple(sorted(INSTALLED.options.logs))
    unwritable = [*filter(None, map(problem_with, logs))]
    with LOCK:
        sources = [key if isinstance(key, str) else "install()" for key in INSTALLED.installations]
        return Status(
            version=VERSION,
            installed=bool(sources),
            switched_on_by=tuple(dict.fromkeys(sources)),
            policy=INSTALLED.policy,
            hooks=registry.waiting() | registry.report() if sources else {},
            problems=(*INSTALLED.problems.values(), *INSTALLED.mistakes, *unwritable),
            logs=logs,
            crashes=INSTALLED.options.crashes,
        )
