"""Cut a failure down until its encoding fits in ``max_bytes``.

The cuts form a ladder, from the mildest to the harshest, and we look for the first rung that fits.
Each rung keeps the cuts of those before it, and each cut leaves a notice.
"""

import bisect
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from .._model.graph import Links, parts_of
from .._model.layout import ClassName, layout_of
from .._model.native import ATOMS
from .._model.placeholder import Placeholder
from .._model.record import Record, add_note
from .._model.restore import restore
from .._model.synthetic import stand_in
from .._traceback.sites import CallSite
from .._traceback.stack import Stack
from .._util.attempt import Caught, attempt, or_else
from .._util.text import message_of, name_of
from .gate import Gate, Outgoing

T = TypeVar("T")

_ALL = sys.maxsize


class Cut(NamedTuple):
    # How many of the largest values are replaced.
    values: int
    # How many frames of a traceback, links of a chain and members of a group stay.
    keep: int = _ALL
    # How many characters of a text stay.
    text: int = _ALL
    # Whether attributes go, however small they are.
    bare: bool = False


# WHICH VALUES ARE LARGE
#
# Find which values make a failure large, in time that grows no faster than the failure.

# Gives a graph's encoding, and the size of that in bytes.
Encode = Callable[[Outgoing], tuple[T, int]]

# A placeholder takes about this many bytes, so replacing a smaller value gains nothing.
SMALL = 200
# How many times the failure's own size we encode, in order to measure its values one by one.
EFFORT = 4
# An estimate looks at this many parts of a value.
MAX_PARTS = 50


def rank_values(
    gate: Gate, values: Iterable[object], encode: Encode[Any], size: int
) -> dict[int, int]:
    """Rank the large values by id(), with the largest first. `size` is the whole failure's.

    A value is measured by encoding it alone. But if a thousand rows each point back at their batch,
    that would encode the batch a thousand times. So after some effort, the rest are only estimated.
    """

    def encoded_size(value: object) -> int:
        # Exceptions inside the value have records of their own, so here they are empty.
        alone = Outgoing(gate, lambda exc: Record(Exception, source=exc), lambda _: (None, None))
        alone.records[alone.add(Exception())].args = (value,)
        return or_else((None, size), encode, alone)[1]

    overhead, effort = encoded_size(()), EFFORT * size
    sizes: dict[int, int] = {}
    for key, value in {id(value): value for value in values}.items():
        if type(value) in ATOMS and sys.getsizeof(value) < SMALL // 2:
            continue
        if type(value) is bytes or (type(value) is str and value.isascii()):
            sizes[key] = len(value)  # With no copy, since we may be here for lack of memory.
        elif effort > 0:
            sizes[key] = encoded_size(value) - overhead
            effort -= max(sizes[key], 0)
        else:
            sizes[key] = _estimate(value, size)
    large = sorted((key for key in sizes if sizes[key] > SMALL), key=lambda key: -sizes[key])
    return {key: rank for rank, key in enumerate(large)}


def _estimate(value: object, most: int) -> int:
    parts = parts_of(value, MAX_PARTS)
    if len(parts) == MAX_PARTS:
        return most
    return sum(len(part) if type(part) in (str, bytes, bytearray) else 4 for part in parts)


# CUTTING


def fit(graph: Outgoing, limit: int, encode: Encode[T]) -> T:
    """Return the encoding of `graph`, or of as much of it as fits in `limit` bytes."""
    encoded, size = encode(graph)
    if size <= limit:
        return encoded
    del encoded
    return shrink(graph, limit, encode, size)


def shrink(graph: Outgoing, limit: int, encode: Encode[T], size: int) -> T:
    """Cut `graph` until it fits. `size` is that of the whole encoding, as far as it is known."""
    values = (value for record in graph.records for value in _replaceable(record))
    ranks = rank_values(graph.gate, values, encode, size)
    ladder = list(_ladder(len(ranks), limit))
    fitting: list[T] = []

    def fits(cut: Cut) -> bool:
        outcome = attempt(encode, _Cutter(graph, cut, ranks).graph)
        if isinstance(outcome, Caught) or outcome[1] > limit:
            return False
        fitting[:] = [outcome[0]]
        return True

    # Rungs that only replace values encode all the rest, so first see whether any of them will do.
    values_suffice = bool(ranks) and fits(ladder[len(ranks) - 1])
    bisect.bisect_left(
        ladder[: len(ranks) - 1] if values_suffice else ladder[len(ranks) :], True, key=fits
    )
    return fitting[0] if fitting else encode(_Cutter(graph, ladder[-1], ranks).graph)[0]


def _ladder(values: int, limit: int) -> Iterator[Cut]:
    def descending(start: int, end: int) -> Iterator[int]:
        while start > end:
            yield start
            start = start * 3 // 4
        yield end

    yield from (Cut(count) for count in range(1, values + 1))
    yield from (Cut(values, keep) for keep in descending(limit // 10, 6))
    yield from (Cut(values, 6, text) for text in descending(limit, SMALL))
    yield from (Cut(values, keep, SMALL) for keep in (4, 2))
    yield from (Cut(values, keep, SMALL, True) for keep in (6, 4, 2, 1))
    yield from (Cut(values, 0, text, True) for text in descending(SMALL, 4))


def _is_text(record: Record, name: object, value: object) -> bool:
    """Whether this arg or field is part of the message, and so is shortened and not replaced."""
    if name == 0:
        return type(value) is str
    is_builtin_field = type(name) is str and name not in layout_of(record.cls).added
    return is_builtin_field and type(value) in (str, bytes)


def _replaceable(record: Record) -> Iterator[object]:
    for name, value in (*enumerate(record.args), *(record.fields or {}).items()):
        if not _is_text(record, name, value):
            yield value
    yield from (value for name, value in (record.attributes or {}).items() if name != "__notes__")
    yield from (record.recipe and record.recipe[1], record.state)
    for site in record.frames.sites if isinstance(record.frames, Stack) else ():
        yield from (site.around, site.variables, site.values)


def cut_notice(text: str) -> str:
    return f"[safe_exc: {text}]"


def shorten_text(text: Any, limit: int) -> Any:
    if len(text) <= limit + 40:
        return text
    end = "... " + cut_notice(f"{len(text) - limit:,} more cut")
    return text[:limit] + (end if isinstance(text, str) else end.encode())


def _ends(items: Sequence[T], keep: int) -> tuple[Sequence[T], Sequence[T]]:
    return items[: keep // 2], items[len(items) - (keep - keep // 2) :]


class _Cutter:
    """Makes `graph`: `full` with one rung's cuts."""

    def __init__(self, full: Outgoing, cut: Cut, ranks: dict[int, int]) -> None:
        self.full, self.cut, self.ranks = full, cut, ranks
        # By index in `full`: the next exception of its chain that stays, and how many are skipped.
        self.next: dict[int, tuple[int | None, int]] = {}
        self.no_members = (
            Exception(cut_notice("members cut")),
            BaseException(cut_notice("members cut")),
        )
        self.graph = Outgoing(full.gate, self._read, self._links)
        self.graph.add(full.records[0].source)
        self.graph.work_out_worker_line()

    def _next_in_chain(self, index: int) -> tuple[int | None, int]:
        if index not in self.next:
            chain: list[int] = []
            after: int | None = index
            while after is not None and after not in self.next:
                chain.append(after)
                record = self.full.records[after]
                after = record.context if record.cause is None else record.cause
            self.next.update(zip(chain, [(i, 0) for i in (*chain[1:], after)], strict=True))
            keep = self.cut.keep
            if len(chain) > max(keep, 1):
                head, tail = _ends(chain, keep) if keep > 1 else (chain[:1], ())
                self.next[head[-1]] = tail[0] if tail else None, len(chain) - max(keep, 1)
        return self.next[index]

    def _links(self, exc: BaseException) -> Links:
        if any(exc is each for each in self.no_members):
            return None, None
        index, keep = self.full.adopt(exc), self.cut.keep
        record = self.full.records[index]
        cause, context, members = record.cause, record.context, record.members
        following, skipped = self._next_in_chain(index)
        if cause is None:
            context = following
        elif context == cause or skipped or len(self.full.records) > keep:
            cause, context = following, following if context == cause else None
        if len(members) > keep:
            members = [member for end in _ends(members, keep) for member in end]
        linked = [
            i if i is None else self.full.records[i].source for i in (cause, context, *members)
        ]
        if record.members and not members:  # A group cannot be empty.
            linked.append(self.no_members[not isinstance(exc, Exception)])
        return tuple(linked)

    def _read(self, exc: BaseException) -> Record:
        if any(exc is each for each in self.no_members):
            return Record(type(exc), exc.args, source=exc)
        index, cut = self.full.adopt(exc), self.cut
        whole = self.full.records[index]
        record = whole.copy()
        record.cause, record.context, record.members = None, None, ()
        gone = [*self._cut_values(record), *self._cut_frames(record)]
        if skipped := self._next_in_chain(index)[1]:
            gone.append(f"{skipped:,} earlier exceptions")
        if len(whole.members) > cut.keep:
            gone.append(f"{len(whole.members) - cut.keep:,} members")
        self._cut_message(record, whole)
        if cut.keep == 0:
            record.origin, record.cls = None, _with_short_name(record.cls, cut.text)
            gone = ["all else"]
        if gone:
            add_note(record, cut_notice(f"{', '.join(gone)} cut"))
        return record

    def _is_replaced(self, value: object) -> bool:
        return self.ranks.get(id(value), _ALL) < self.cut.values

    def _value(self, value: Any, is_text: bool) -> Any:
        if is_text:
            return shorten_text(value, self.cut.text)
        if self._is_replaced(value) or (self.cut.bare and type(value) not in ATOMS):
            return Placeholder(name_of(type(value))[:100], None, "it was cut to fit max_bytes")
        return value

    def _cut_values(self, record: Record) -> Iterator[str]:
        cut, before = self.cut, record.values()
        attributes = dict(record.attributes or {})
        notes = attributes.pop("__notes__", None)
        slot = record.group and record.group[1]
        if cut.bare:
            added = layout_of(record.cls).added
            fields = {k: v for k, v in (record.fields or {}).items() if k not in added}
            record.fields = {k: v for k, v in fields.items() if cut.keep and type(v) in ATOMS}
            record.args, attributes = record.args[: cut.keep or 1], {}
            if not cut.keep and any(type(arg) is not str for arg in record.args):
                record.args = ()  # Even a placeholder is too much now, and the message stays.
            if slot is not None and slot >= len(record.args):
                record.group = record.group and (record.group[0], None)
        record.args = tuple(
            arg if n == slot else self._value(arg, _is_text(record, n, arg))
            for n, arg in enumerate(record.args)
        )
        kept = (record.fields or {}).items()
        record.fields = {k: self._value(v, _is_text(record, k, v)) for k, v in kept}
        record.attributes = {k: self._value(v, False) for k, v in attributes.items()}
        if notes is not None and cut.keep:
            record.attributes["__notes__"] = _cut_notes(notes, cut)
        record.group = record.group and (shorten_text(record.group[0], cut.text), record.group[1])
        if sorted(map(id, before)) != sorted(map(id, record.values())):
            record.lost += ("max_bytes",)
        if cut.bare and len(before) > len(record.values()):
            yield "attributes"
        if cut.keep != _ALL and record.subject is not None:
            record.subject = None if cut.bare else (record.subject[0], "")
        recipe = record.recipe and record.recipe[1]
        if cut.bare or self._is_replaced(recipe) or self._is_replaced(record.state):
            if record.recipe is not None or record.state is not None:
                record.lost += ("state",)
                yield "its own pickled state"
            record.recipe, record.state, record.singleton = None, None, False

    def _cut_frames(self, record: Record) -> Iterator[str]:
        if not isinstance(record.frames, Stack):
            return
        sites, cut = record.frames.sites, self.cut
        if len(sites) > cut.keep:
            head, tail = _ends(sites, cut.keep)
            name = cut_notice(f"{len(sites) - cut.keep:,} frames cut")
            gap = CallSite("<safe_exc>", None, "", name, None, 0, 0, None, None, None, None, "")
            sites = (*head, gap, *tail)
        gone: set[str] = set()

        def cut_site(site: CallSite) -> CallSite:
            for field, what in (
                ("around", "source"),
                ("variables", "locals"),
                ("values", "locals"),
            ):
                part = getattr(site, field)
                if part and (cut.keep != _ALL or self._is_replaced(part)):
                    site = site._replace(**{field: ()})  # type: ignore[arg-type]
                    gone.add(what)
            if len(site.text or "") > cut.text:
                site = site._replace(text="")
                gone.add("source")
            return site

        record.frames = Stack(sites).changed(cut_site) if cut.keep else None
        yield from sorted(gone)

    def _cut_message(self, record: Record, whole: Record) -> None:
        message = self.full.gate.message(whole)
        if message is None:
            return
        layout, members = layout_of(record.cls), min(len(whole.members), self.cut.keep or 1)
        quoted = (*record.args, *(record.fields or {}).values())
        # A message that quotes a value would bring that value along after all.
        limit = min(self.cut.text, SMALL) if Placeholder in map(type, quoted) else self.cut.text
        short = shorten_text(message, limit)
        if short is message and not record.lost and members == len(whole.members):
            return
        record.message, record.lost = short, (*record.lost, "message")
        # If the class itself prints the same start, it needs no subclass. Only atoms are sure to
        # print here as they will there: an exception among them has not been through the policy.
        if layout.builtin_str and (record.group or ATOMS.issuperset(map(type, quoted))):
            sample = Record(record.cls, record.args, record.fields, group=record.group)
            shown = message_of(restore(sample, [Exception()] * members)) or ""
            start = min(limit, 20) if record.group is None else len(record.group[0])
            if shown[:start] == message[:start] and len(shown) < len(short) + 80:
                record.message = shown


def _cut_notes(notes: Any, cut: Cut) -> Any:
    if type(notes) is not list or not all(type(note) is str for note in notes):
        return notes if cut.keep == _ALL else [cut_notice("notes cut")]
    short = notes
    if len(notes) > cut.keep:
        head, tail = _ends(notes, cut.keep)
        short = [*head, cut_notice(f"{len(notes) - cut.keep:,} notes cut"), *tail]
    short = [shorten_text(note, cut.text) for note in short]
    return notes if short == notes else short


def _with_short_name(cls: type[BaseException], room: int) -> type[BaseException]:
    """Return a class that has only builtin ancestors, or one with a shorter name."""
    module, qualname, name, ancestors = layout_of(cls).name
    if room > 50 or (layout_of(cls).static and module == "builtins"):
        return cls
    builtin = tuple(each for each in ancestors if each.startswith("builtins:"))
    if room > 10:
        short = ClassName(module, qualname, name, builtin)
    else:
        short = ClassName(module[: room * 4], name[: room * 4], name[: room * 4], builtin[-2:])
    bases = [base for base in cls.__mro__ if f"builtins:{base.__name__}" in short.ancestors]
    return stand_in(short, bases, is_error=issubclass(cls, Exception))
