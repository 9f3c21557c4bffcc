"""Read a frame's locals as the rules ask: as reprs, or as values where they are plain data."""

import contextvars
import functools
from collections.abc import Callable, Iterable, Mapping
from types import FrameType
from typing import Any, NamedTuple

from .._installed import INSTALLED
from .._model.native import ATOMS, traceback_of
from .._model.placeholder import Placeholder
from .._model.record import Record
from .._traceback.sites import CallSite, is_rebuilt, walk
from .._traceback.stack import Stack
from .._traceback.variables import Shower, locals_of
from .._util.attempt import or_else
from .._util.secrets import MASK
from .._util.text import bounded_repr, name_of, repr_of
from .policy import Rules, each_of
from .redaction import redacted

# For one variable: the items in all of its containers, and the characters in all of its texts.
MAX_ITEMS = 100
MAX_TEXT = 2000

# The fields of a call site to set.
FrameLocals = dict[str, Any]


class Chooser(NamedTuple):
    # Gives the locals to send for a frame.
    choose: Callable[[FrameType], Mapping[str, Any]]
    # Gives what to pickle for one of them, so that it cannot fail to load.
    seal: Callable[[object], object]


# A chosen local can be an exception, whose frames would lead to that local again.
_is_choosing = contextvars.ContextVar("safe_exc.choosing", default=False)


class EarlyLocals(NamedTuple):
    """What an entrypoint has read under `rules`, before an engine could clear the frames."""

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


def with_chosen_locals(record: Record, rules: Rules) -> None:
    """Add the locals that the program has told another library to send with each frame."""
    chooser = next(filter(None, (ask() for ask in INSTALLED.choosers.values())), None)
    if chooser is None or _is_choosing.get() or not isinstance(record.frames, Stack):
        return
    sites, token = list(record.frames.sites), _is_choosing.set(True)
    try:
        for position, entry in enumerate(walk(traceback_of(record.source))):
            site = sites[position]
            if not (site.values or site.variables or is_rebuilt(entry.tb_frame)):
                values = or_else((), _chosen_values, chooser, entry.tb_frame, rules)
                sites[position] = site._replace(values=values)
    finally:
        _is_choosing.reset(token)
    record.frames = Stack(sites)


def _chosen_values(chooser: Chooser, frame: FrameType, rules: Rules) -> tuple[tuple[str, Any], ...]:
    chosen = [
        (name, value) for name, value in dict(chooser.choose(frame)).items() if type(name) is str
    ]
    shower = _shower(rules, bounded_repr)
    if rules.restricts:  # A policy can look only into plain data.
        return tuple((k, _Copier(rules, shower).variable(k, v)) for k, v in chosen)
    return tuple((k, v if type(v) in ATOMS else chooser.seal(v)) for k, v in chosen)


def _shower(rules: Rules, repr_: Callable[[object, int], str]) -> Shower:
    return Shower(rules.masker(), functools.partial(redacted, rules.redact, rules.masker()), repr_)


def _hiding(rules: Rules) -> tuple[object, ...]:
    return each_of(rules.redact), rules.secret_names, rules.public_names


def masked_again(site: CallSite, rules: Rules) -> CallSite:
    """Mask the locals that a frame has brought along from a sender with other secret names."""
    masker, shower = rules.masker(), Shower(rules.masker(), str)
    return site._replace(
        variables=tuple(
            (name, MASK if masker.is_secret(name, shown) else masker.in_repr(shown))
            for name, shown in site.variables
        ),
        values=tuple((k, _Copier(rules, shower).variable(k, v)) for k, v in site.values),
    )


def _read_locals(frame: FrameType, rules: Rules) -> FrameLocals:
    if rules.locals != "values":
        return {"variables": _shower(rules, repr_of).variables(frame)}
    shower = _shower(rules, bounded_repr)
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
