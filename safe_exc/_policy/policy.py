"""The user's `Policy`, how several merge, and the `Rules` that follow for each route."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, NoReturn, overload

from .._model.record import Labels
from .._util.public import PublicName
from .._util.secrets import Masker, words_of

# Room for a class's name and the start of a message, in either form.
MIN_BYTES = 1000

Locals = bool | Literal["values"]
Source = Literal["none", "line", "function", "file"]
Redact = Callable[[str], str]

# From the least to the most.
SOURCES = ("none", "line", "function", "file")
_SWITCHES = ("attributes", "suppressed", "frames", "origin", "origin_note", "mask_messages")
# The fields that keep something back when they are False.
OFF_SWITCHES = ("locals", "attributes", "suppressed", "frames", "origin")


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Policy:
    """What may leave the process with a failure. A field that is left out keeps its default.

    ``install``, ``entrypoint``, ``dumps`` and ``to_dict`` take one as ``policy=``.
    """

    locals: Locals | None
    source: Source | None
    attributes: bool | None
    suppressed: bool | None
    frames: bool | None
    origin: bool | None
    max_bytes: int | None
    secret_names: frozenset[str]
    public_names: frozenset[str]
    redact: Redact | None
    labels: Labels = dataclasses.field(hash=False)
    origin_note: bool | None
    mask_messages: bool | None

    def __init__(
        self,
        *,
        locals: Locals | None = None,
        source: Source | None = None,
        attributes: bool | None = None,
        suppressed: bool | None = None,
        frames: bool | None = None,
        origin: bool | None = None,
        max_bytes: int | None = None,
        secret_names: Collection[str] = (),
        public_names: Collection[str] = (),
        redact: Redact | None = None,
        labels: Labels | None = None,
        origin_note: bool | None = None,
        mask_messages: bool | None = None,
    ) -> None:
        vars(self).update(
            locals=locals,
            source=source,
            attributes=attributes,
            suppressed=suppressed,
            frames=frames,
            origin=origin,
            max_bytes=max_bytes,
            secret_names=_names("secret_names", secret_names),
            public_names=_names("public_names", public_names),
            redact=redact,
            labels=MappingProxyType(checked_labels(labels)),
            origin_note=origin_note,
            mask_messages=mask_messages,
        )
        _check(self)

    def __repr__(self) -> str:
        fields = (f"{name}={value!r}" for name, value in named_fields(self).items())
        return f"Policy({', '.join(fields)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return PublicName(Policy), (), named_fields(self)

    def __setstate__(self, given: dict[str, Any]) -> None:
        vars(self).update(vars(Policy(**given)))


def named_fields(policy: Policy) -> dict[str, Any]:
    fields = {**vars(policy), "labels": dict(policy.labels)}
    return {name: value for name, value in fields.items() if value not in (None, frozenset(), {})}


def _refuse(error: type[Exception], field: str, expected: str, value: object) -> NoReturn:
    raise error(f"{field} takes {expected}, but got {value!r}")


def _names(field: str, names: Any) -> frozenset[str]:
    if isinstance(names, (str, bytes)) or not isinstance(names, Iterable):
        _refuse(TypeError, field, "a collection of names", names)
    names = list(names)
    for name in names:
        if not isinstance(name, str) or not words_of(name):
            _refuse(ValueError if isinstance(name, str) else TypeError, field, "names", name)
    return frozenset(names)


def checked_labels(labels: object) -> dict[str, Any]:
    if labels is None:
        return {}
    if not isinstance(labels, Mapping):
        _refuse(TypeError, "labels", "a mapping", labels)
    for name, value in labels.items():
        if type(name) is not str or type(value) not in (str, int, float, bool):
            _refuse(TypeError, "labels", "names with text, numbers or booleans", {name: value})
    return dict(labels)


def _check(policy: Policy) -> None:
    for field in _SWITCHES:
        if type(getattr(policy, field)) not in (bool, type(None)):
            _refuse(TypeError, field, "True or False", getattr(policy, field))
    if type(policy.locals) not in (bool, type(None)) and policy.locals != "values":
        _refuse(ValueError, "locals", "True, False or 'values'", policy.locals)
    if policy.source is not None and policy.source not in SOURCES:
        _refuse(ValueError, "source", f"one of {SOURCES}", policy.source)
    if policy.redact is not None and not callable(policy.redact):
        _refuse(TypeError, "redact", "a function from text to text", policy.redact)
    if type(policy.max_bytes) not in (int, type(None)):
        _refuse(TypeError, "max_bytes", "an integer", policy.max_bytes)
    if policy.max_bytes is not None and policy.max_bytes < MIN_BYTES:
        expected = f"at least {MIN_BYTES}, to hold a class and the start of its message"
        _refuse(ValueError, "max_bytes", expected, policy.max_bytes)
    both = set(map(words_of, policy.secret_names)) & set(map(words_of, policy.public_names))
    if both:
        raise ValueError(f"secret_names and public_names both have {min(both)!r}")
    if policy.origin is False and (policy.origin_note or policy.labels):
        raise ValueError("origin=False leaves nothing for origin_note or labels to describe")


def require_policy(policy: object) -> None:
    if policy is not None and not isinstance(policy, Policy):
        _refuse(TypeError, "policy", "a safe_exc.Policy", policy)


def with_keywords(policy: Policy | None, **keywords: Any) -> Policy | None:
    """Return `policy`, overridden by the keyword arguments that are not None."""
    require_policy(policy)
    given = {name: value for name, value in keywords.items() if value is not None}
    if given.get("locals", "values") != "values":
        given["locals"] = bool(given["locals"])
    return dataclasses.replace(policy or Policy(), **given) if given else policy


class EachRedact:
    """Several ``redact`` functions as one. Each is given what the one before it returned."""

    def __init__(self, functions: list[Redact]) -> None:
        self.functions = functions

    def __call__(self, text: str) -> str:
        for function in self.functions:
            text = str.__str__(function(text))  # Raises for what is not text.
        return text


def each_of(redact: Redact | None) -> list[Redact]:
    if redact is None:
        return []
    return redact.functions if type(redact) is EachRedact else [redact]


def _both(earlier: Redact | None, later: Redact | None) -> Redact | None:
    """Return a function that both have runs once."""
    first = each_of(earlier)
    functions = [*first, *(function for function in each_of(later) if function not in first)]
    return EachRedact(functions) if len(functions) > 1 else next(iter(functions), None)


def added_up(earlier: Any, later: Policy) -> dict[str, Any]:
    """Return the fields in which `later` adds to a policy or to rules, and replaces nothing.

    A name that one calls secret and the other public is secret.
    """
    secret = earlier.secret_names | later.secret_names
    words = set(map(words_of, secret))
    public = earlier.public_names | later.public_names
    return {
        "secret_names": secret,
        "public_names": frozenset(name for name in public if words_of(name) not in words),
        "redact": _both(earlier.redact, later.redact),
        "labels": {**earlier.labels, **later.labels},
    }


@overload
def merged(earlier: Policy | None, later: Policy) -> Policy: ...
@overload
def merged(earlier: Policy | None, later: Policy | None) -> Policy | None: ...
def merged(earlier: Policy | None, later: Policy | None) -> Policy | None:
    """Return `earlier`, changed by each field that `later` names."""
    if earlier is None or later is None:
        return later or earlier
    fields = named_fields(earlier) | named_fields(later) | added_up(earlier, later)
    if fields.get("origin") is False:  # It leaves nothing for these to describe.
        fields |= {"labels": None, "origin_note": None}
    return Policy(**fields)


def merged_in_order(policies: Iterable[Policy | None]) -> Policy | None:
    return functools.reduce(merged, policies, None)


def without_redact(policy: Policy) -> Policy:
    return dataclasses.replace(policy, redact=None)


# RULES
#
# The `Rules` that follow for one failure, from its route and from the policies in force.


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
    mask_messages: bool = False
    # Whether this route masks the values that look like secrets.
    masks: bool = False
    # Whether a policy keeps something back, so that a fault must not send the bare exception.
    restricts: bool = False

    def masker(self) -> Masker:
        return Masker(self.secret_names, self.public_names)

    def with_labels(self, labels: Labels | None) -> "Rules":
        return self._replace(labels=checked_labels(labels)) if labels else self

    def under(self, policy: Policy | None) -> "Rules":
        """Return these rules, changed by each field that `policy` names."""
        if policy is None:
            return self
        changes = named_fields(policy) | added_up(self, policy)
        return self._replace(**changes, restricts=self.restricts or restricts(policy))

    def within(self, policy: Policy, base: "Rules") -> "Rules":
        """Return these rules, tightened by all that `policy` keeps back, and never loosened.

        It is the policy of another exception in the same message, and applies there over `base`.
        """
        changes: dict[str, Any] = {n: False for n in OFF_SWITCHES if getattr(policy, n) is False}
        if policy.mask_messages:
            changes["mask_messages"] = True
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
        or policy.mask_messages is True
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
JSON = Rules(locals=False, source="line", mask_messages=True, masks=True)
HOP_JSON = JSON._replace(locals=None)
STORED_PICKLE = Rules(source="line", suppressed=False, mask_messages=True)
STORED_JSON = STORED_PICKLE._replace(masks=True)
