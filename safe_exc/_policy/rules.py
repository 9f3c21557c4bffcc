"""The `Rules` that follow for one failure, from its route and from the policies in force."""

from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from .._model.record import Labels
from .._util.secrets import Masker, words_of
from .policy import (
    OFF_SWITCHES,
    SOURCES,
    Locals,
    Policy,
    Redact,
    Source,
    added_up,
    checked_labels,
    named_fields,
)


class Rules(NamedTuple):
    """Every field of a policy, decided. The defaults are those of an engine's channel."""

    # None reads no locals, but passes on those that a frame has brought along.
    locals: Locals | None = None
    source: Source = "function"
    # "bare" sends only the values that a bare pickle holds, or that a traceback prints.
    attributes: bool | Literal["bare"] = True
    suppressed: bool = True
    frames: bool = True
    origin: bool = True
    max_bytes: int | None = None
    secret_names: frozenset[str] = frozenset()
    public_names: frozenset[str] = frozenset()
    redact: Redact | None = None
    labels: Labels = MappingProxyType({})
    origin_note: bool = False
    # Whether this route masks the values that look like secrets.
    masks: bool = False
    # Whether a policy keeps something back, so that a fault must not send the bare exception.
    restricts: bool = False

    def masker(self) -> Masker:
        return Masker(self.secret_names, self.public_names)

    def with_labels(self, labels: Labels | None) -> "Rules":
        return self._replace(labels=checked_labels(labels)) if labels else self

    def under(self, policy: Policy | None) -> "Rules":
        """These rules, changed by each field that `policy` names."""
        if policy is None:
            return self
        changes = named_fields(policy) | added_up(self, policy)
        return self._replace(**changes, restricts=self.restricts or restricts(policy))

    def within(self, policy: Policy, base: "Rules") -> "Rules":
        """These rules, which also keep back all that `policy` does, and are never loosened by it.

        It is the policy of another exception in the same message, and applies there over `base`.
        """
        changes: dict[str, Any] = {n: False for n in OFF_SWITCHES if getattr(policy, n) is False}
        if policy.source in ("none", "line"):
            changes["source"] = min(self.source, policy.source, key=SOURCES.index)
        if policy.max_bytes is not None:
            changes["max_bytes"] = min(self.max_bytes or policy.max_bytes, policy.max_bytes)
        changes |= added_up(self, policy)
        public = set(map(words_of, base.under(policy).public_names))
        changes["public_names"] = frozenset(n for n in self.public_names if words_of(n) in public)
        changes["labels"] = self.labels
        return self._replace(**changes, restricts=self.restricts or restricts(policy))


def restricts(policy: Policy | None) -> bool:
    return policy is not None and (policy.max_bytes is not None or hides(policy))


def hides(policy: Policy) -> bool:
    """Whether it keeps something back because of what that says, and not because of its size."""
    return (
        policy.redact is not None
        or policy.source in ("none", "line")
        or any(getattr(policy, name) is False for name in OFF_SWITCHES)
    )


# The defaults of each route.
PICKLE = Rules()
# A program's own pickle, which may be a cache or a checkpoint: after ``install()`` or ``sanitize``,
# and where nobody has asked for more than the engines.
OWN_PICKLE = Rules(source="line")
UNASKED_PICKLE = Rules(
    locals=False, source="line", attributes="bare", suppressed=False, origin=False
)
# The same where the program has tblib, with which the bare pickle holds the whole chain.
UNASKED_WITH_CHAIN = OWN_PICKLE._replace(origin=False)
JSON = Rules(locals=False, source="line", masks=True)
HOP_JSON = JSON._replace(locals=None)
STORED_PICKLE = Rules(source="line", suppressed=False)
STORED_JSON = STORED_PICKLE._replace(masks=True)
