"""Read a frame's locals as the rules ask: as reprs, or as values where they are plain data."""

import functools
from collections.abc import Iterable
from types import FrameType
from typing import Any, NamedTuple

from .._model.native import ATOMS, traceback_of
from .._model.placeholder import Placeholder
from .._model.record import Record
from .._traceback.sites import CallSite, is_rebuilt, walk
from .._traceback.stack import Stack
from .._traceback.variables import Shower, locals_of
from .._util.attempt import or_else
from .._util.secrets import MASK
from .._util.text import bounded_repr, name_of
from .policy import each_of
from .redaction import redacted
from .rules import Rules

# For one variable: the items in all of its containers, and the characters in all of its texts.
MAX_ITEMS = 100
MAX_TEXT = 2000

# The fields of a call site to set.
FrameLocals = dict[str, Any]


class EarlyLocals(NamedTuple):
    """What an entrypoint read under `rules`, before an engine could clear the frames."""

    rules: Rules
    by_frame: dict[FrameType, FrameLocals]


def read_early(frames: Iterable[FrameType], rules: Rules) -> EarlyLocals:
    return EarlyLocals(rules, {frame: _read_locals(frame, rules) for frame in frames})


def with_locals(record: Record, rules: Rules, early: EarlyLocals | None) -> None:
    """Add what belongs to this one failure, which a cached stack cannot hold."""
    if not isinstance(record.frames, Stack):
        return
    if early is not None and _hiding(early.rules) != _hiding(rules):
        # A repr that is already cut short may end in half of a secret that is now to be hidden.
        early = read_early(early.by_frame, rules._replace(locals=early.rules.locals))
    sites = list(record.frames.sites)
    for position, entry in enumerate(walk(traceback_of(record.source))):
        frame = entry.tb_frame
        variables = None if early is None else early.by_frame.get(frame)
        if variables is None and rules.locals and not is_rebuilt(frame):
            variables = _read_locals(frame, rules)
        if variables:
            sites[position] = sites[position]._replace(**variables)
    record.frames = Stack(sites)


def _hiding(rules: Rules) -> tuple[object, ...]:
    return each_of(rules.redact), rules.secret_names, rules.public_names


def masked_again(site: CallSite, rules: Rules) -> CallSite:
    """For a frame that has brought its locals along, from a sender with other secret names."""
    masker, shower = rules.masker(), Shower(rules.masker(), str)
    return site._replace(
        variables=tuple(
            (name, MASK if masker.is_secret(name, shown) else masker.in_repr(shown))
            for name, shown in site.variables
        ),
        values=tuple((k, _Copier(rules, shower).variable(k, v)) for k, v in site.values),
    )


def _read_locals(frame: FrameType, rules: Rules) -> FrameLocals:
    redact = functools.partial(redacted, rules.redact, rules.masker())
    if rules.locals != "values":
        return {"variables": Shower(rules.masker(), redact).variables(frame)}
    shower = Shower(rules.masker(), redact, bounded_repr)
    values = locals_of(frame).items()
    return {"values": tuple((k, _Copier(rules, shower).variable(k, v)) for k, v in values)}


class _Copier:
    """Copies one variable, so that what travels is what the frame held at this moment."""

    def __init__(self, rules: Rules, shower: Shower) -> None:
        self._masker, self._shower = rules.masker(), shower
        self._items, self._text = MAX_ITEMS, MAX_TEXT

    def variable(self, name: str, value: object) -> object:
        copy = or_else(self, self._named, name, value)
        return self._placeholder(value, "it is too large") if copy is self else copy

    def _placeholder(self, value: object, reason: str) -> Placeholder:
        return Placeholder(name_of(type(value)), self._shower.show(None, value), reason)

    def _named(self, name: object, value: object) -> object:
        return MASK if self._masker.is_secret(name, value) else self._copy(value)

    def _copy(self, value: Any) -> Any:
        kind = type(value)
        if kind in (dict, list, tuple, set, frozenset):
            self._items -= len(value)
        elif kind in (str, bytes, int):
            self._text -= value.bit_length() // 64 * 20 if kind is int else len(value)
        elif kind is Placeholder:
            return value
        elif kind not in ATOMS:
            return self._placeholder(value, "only plain data travels as a local")
        if self._items < 0 or self._text < 0:
            raise OverflowError
        if kind in (str, bytes):
            return self._masker.in_text(value) if kind is str else self._masker.in_bytes(value)
        if kind is dict:
            return {self._copy(key): self._named(key, item) for key, item in value.items()}
        if self._masker.is_secret_pair(value):
            return kind((value[0], MASK))
        return value if kind in ATOMS else kind(map(self._copy, value))
