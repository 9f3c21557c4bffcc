"""Obey the reducers of one message, since a reducer that someone wrote is a policy too."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from .._model.capture import capture_one
from .._model.graph import exceptions_in, values_of
from .._model.native import ATOMS, cause_of, context_of, native_reduce
from .._model.objects import chooses_its_state
from .._model.placeholder import Placeholder
from .._model.record import Record
from .._model.reducers import MIN_QUOTE, may_blank
from .._model.synthetic import real_class
from .._util.attempt import or_else
from .._util.text import BOUNDARIES, message_of, name_of
from .last_resort import bare_substitute

# How many objects are searched for an exception that a message may quote.
MAX_SEARCHED = 100

# A text that may not leave, and what takes its place.
Wording = tuple[str, str]


class Pickler(Protocol):
    """What the pickler that will send a message has to say about it."""

    # Says whether an object stays out of that pickler's pickles, as one with a persistent id does.
    keeps_out: Callable[[object], bool] | None

    def has_reducer(self, value: object) -> bool:
        """Whether it has a reducer of its own for `value`."""

    def own_reduction(self, exc: BaseException) -> Any:
        """Return what its own reducer for `exc` gives, or None if it has none."""


class Reducers:
    pickler: Pickler | None = None
    # Whether an attribute travels that a harmless reducer never saw.
    adds_unseen = True

    def __init__(self) -> None:
        # By id(): the exceptions whose reducers have run, each with the source of its record.
        self._sources: dict[int, tuple[BaseException, BaseException]] = {}
        # Records that were made early, to reword a message, so that no reducer runs twice.
        self._waiting: dict[int, Record] = {}

    def may_hide(self, value: object) -> bool:
        """Whether a pickle might hold less of `value` than its attributes and its repr show."""
        kind, pickler = type(value), self.pickler
        if issubclass(kind, (BaseException, *BOUNDARIES, Placeholder)):
            return False
        if pickler is not None and pickler.keeps_out is not None and pickler.keeps_out(value):
            return True
        if kind in ATOMS or kind in (list, tuple, dict):
            return False
        return chooses_its_state(value) or (pickler is not None and pickler.has_reducer(value))

    def capture(self, exc: BaseException) -> Record:
        """Return the record of `exc`, without what its reducer keeps back."""
        pickler = self.pickler
        if self._waiting and id(exc) in self._waiting:
            return self._waiting.pop(id(exc))
        keeps_out = None if pickler is None else pickler.keeps_out
        if keeps_out is not None and keeps_out(exc):
            record = capture_one(bare_substitute(exc, "its pickler may keep back"))
        else:
            record = capture_one(exc, pickler and pickler.own_reduction(exc), self.adds_unseen)
            if keeps_out is not None:
                record.replace_values(lambda value: _unless_kept_out(value, keeps_out))
        self._sources[id(exc)] = exc, record.source
        return record

    def wordings_within(self, holders: Iterable[BaseException]) -> list[Wording]:
        """Return the wordings of the exceptions that the messages of `holders` may quote."""
        values = [v for exc in holders for v in (*values_of(exc), cause_of(exc), context_of(exc))]
        return self.wordings(exceptions_in(values, MAX_SEARCHED, {}))

    def wordings(self, exceptions: Iterable[BaseException]) -> list[Wording]:
        """Return each way to quote one of these that shows what its reducer has blanked."""
        found: list[Wording] = []
        for exc in exceptions:
            if id(exc) not in self._sources:
                if self.pickler is None and not may_blank(real_class(type(exc))):
                    continue
                self._waiting[id(exc)] = self.capture(exc)
            if (sent := self._sources[id(exc)][1]) is not exc:
                found += (
                    (old, new if type(new) is str else "")
                    for old, new in _quotations(exc, sent)
                    if type(old) is str and len(old) >= MIN_QUOTE
                )
        return found


def _quotations(exc: BaseException, sent: BaseException) -> Iterable[tuple[Any, Any]]:
    yield or_else(None, repr, exc), or_else(None, repr, sent)
    yield message_of(exc), message_of(sent)
    old, new = (native_reduce(each)[1] for each in (exc, sent))
    if len(old) == len(new):
        yield from zip(old, new, strict=True)


def reworded(text: str, wordings: list[Wording]) -> str:
    for old, new in wordings:
        text = text.replace(old, new)
    return text


def _unless_kept_out(value: object, keeps_out: Callable[[object], bool]) -> object:
    is_kept = not isinstance(value, BaseException) and keeps_out(value)
    return kept_out(value) if is_kept else value


def kept_out(value: object) -> Placeholder:
    return Placeholder(name_of(type(value)), None, "its pickler keeps it back")
