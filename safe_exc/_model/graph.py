"""Walk what an exception links to or holds, and cut the links that close a cycle.

The walk goes depth first, and a link closes a cycle if it leads to an exception that is still being
walked. With ``a.__cause__ = b`` and ``b.__context__ = a``, it is the second link that goes. A chain
can be far longer than Python's stack, so each level is a generator on a list, and not a call.
"""

import gc
import types
from collections.abc import Callable, Iterator
from typing import Any

from .._traceback.packing import Packer
from .._util.containers import post_order
from .._util.text import BOUNDARIES
from .layout import members_of, read_state
from .metadata import metadata_of
from .native import cause_of, context_of, suppresses
from .record import Record

ExceptionClasses = tuple[type[BaseException], ...]
# An exception's cause and context, and then its members.
Links = tuple[Any, ...]


def every_link(exc: BaseException) -> Links:
    return cause_of(exc), context_of(exc), *members_of(exc)


def printed_links(exc: BaseException) -> Links:
    """Return the links of `exc`, without a context that ``raise ... from`` has hidden."""
    cause, context = cause_of(exc), context_of(exc)
    return cause, None if suppresses(exc) and context is not cause else context, *members_of(exc)


class Graph:
    """Records whose links form no cycle. `read` makes the record for one exception.

    A wrapper of a class in `skip` is dropped in favour of its cause.
    """

    def __init__(
        self,
        read: Callable[[BaseException], Record],
        skip: ExceptionClasses = (),
        links: Callable[[BaseException], Links] = every_link,
    ) -> None:
        # In the order found, so the first root is first.
        self.records: list[Record] = []
        # The exception that each record was read from.
        self.found: list[BaseException] = []
        # Indexes, each after all that it links to.
        self.order: list[int] = []
        # By id(), since exceptions can be unhashable, or equal without being the same.
        self.index: dict[int, int] = {}
        self.packer = Packer()
        self._read, self._skip, self._links = read, skip, links
        self._twins: dict[int, int] = {}
        self._copies: dict[int, int] = {}
        self._looked = 0

    def add(self, exc: BaseException) -> int:
        """Return the index of `exc`. If it is new, it is read first, with all that it links to."""
        if self._skip:
            exc = self._unwrapped(exc)
        position = self.index.get(id(exc))
        if position is not None:
            return position
        position = self.index[id(exc)] = self._append(exc)
        if self._is_leaf(position):
            return position
        walking: set[int] = set()
        path = [self._follow(position, walking)]
        while path:
            new = next(path[-1], None)
            if new is None:
                path.pop()
            else:
                path.append(self._follow(new, walking))
        return position

    def adopt(self, exc: BaseException) -> int:
        """Like `add`, for an exception inside a value.

        A sanitized copy shares its containers with the original, so they still hold that. There
        the original means its copy.
        """
        if id(exc) in self.index:
            return self.index[id(exc)]
        for position in range(self._looked, len(self.records)):
            original = metadata_of(self.found[position]).original
            if original is not None:
                self._copies.setdefault(id(original), position)
        self._looked = len(self.records)
        return self._copies[id(exc)] if id(exc) in self._copies else self.add(exc)

    def record_of(self, exc: BaseException) -> Record:
        return self.records[self.adopt(exc)]

    def _append(self, exc: BaseException) -> int:
        record = self._read(exc)
        record.suppress = suppresses(record.source)
        if record.source is not exc:
            self.index[id(record.source)] = len(self.records)
        self.records.append(record)
        self.found.append(exc)
        return len(self.records) - 1

    def _is_leaf(self, position: int) -> bool:
        """Whether a new record links to nothing. If so it is complete, and takes its turn."""
        record = self.records[position]
        if record.group or cause_of(record.source) is not None:
            return False
        if context_of(record.source) is not None:
            return False
        self.order.append(position)
        return True

    def _follow(self, position: int, walking: set[int]) -> Iterator[int]:
        """Fill in one record's links, yielding each new record so that it is walked first."""
        record = self.records[position]
        exc = record.source
        walking.add(position)
        members: list[int] = []
        for kind, target in enumerate(self._links(exc)):
            if target is None:
                continue
            is_member = kind >= 2
            if self._skip:
                inner = self._unwrapped(target)
                # An ExceptionGroup cannot hold a cause such as KeyboardInterrupt.
                if not is_member or isinstance(inner, Exception) or not isinstance(exc, Exception):
                    target = inner
            found = self.index.get(id(target))
            if found is None:
                found = self.index[id(target)] = self._append(target)
                if not self._is_leaf(found):
                    yield found
            elif found in walking:
                if not is_member:
                    continue
                found = self._twin(target)  # A group never loses a member.
            if is_member:
                members.append(found)
            elif kind == 0:
                record.cause = found
            else:
                record.context = found
        record.members = members
        walking.remove(position)
        self.order.append(position)

    def _twin(self, exc: BaseException) -> int:
        """Add a second record for `exc` with no cause or context. Its members are twins too.

        This is for ``raise exc from group``, where the group holds `exc`. That is a cycle, but the
        link that closes it is a membership, which we never cut. So the group gets a twin.
        """

        def new_members(position: int) -> Iterator[int]:
            record = self.records[position]
            members = self._links(record.source)[2:]
            for member in members:
                if id(member) not in self._twins:
                    self._twins[id(member)] = self._append(member)
                    yield self._twins[id(member)]
            record.members = [self._twins[id(member)] for member in members]

        first = self._append(exc)
        self.order += post_order([first], new_members)[0]
        return first

    def _unwrapped(self, exc: BaseException) -> BaseException:
        seen, inner = set(), exc
        while issubclass(type(inner), self._skip) and (cause := cause_of(inner)) is not None:
            if id(inner) in seen:
                return exc  # A ring of wrappers wraps nothing.
            seen.add(id(inner))
            inner = cause
        return inner


# WHAT VALUES HOLD
#
# Find what values hold, by the garbage collector's references, and so without running any code.

# What a generator holds is its frame's.
_ENDS = (*BOUNDARIES, types.GeneratorType, types.CoroutineType, types.AsyncGeneratorType)


def values_of(exc: BaseException) -> tuple[Any, ...]:
    return *read_state(exc).values(), *members_of(exc)


def exceptions_in(
    values: list[Any], limit: int, seen: dict[int, Any], *, with_links: bool = False
) -> Iterator[BaseException]:
    """Return the exceptions inside `values`, nearest first, among at most `limit` objects.

    It passes over those in `seen`, by id(), and adds the others to it.
    """
    limit += len(seen)
    while values:
        others: list[object] = []
        inner: list[object] = []
        for value in filter(gc.is_tracked, values):  # The rest cannot hold an exception.
            if id(value) in seen:
                continue
            if len(seen) >= limit:
                return
            seen[id(value)] = value
            if issubclass(type(value), BaseException):
                yield value
                inner += (*values_of(value), *(every_link(value) if with_links else ()))
            elif not issubclass(type(value), _ENDS):
                others.append(value)
        values = inner + gc.get_referents(*others)


def parts_of(value: object, limit: int) -> list[Any]:
    """Return `value` and what it holds, nearest first, and no more than `limit` of them."""
    parts, seen = [value], set()
    for part in parts:
        if len(parts) >= limit:
            break
        if id(part) not in seen and not issubclass(type(part), _ENDS):
            seen.add(id(part))
            parts += _first_referents(part, limit)
    return parts[:limit]


def _first_referents(part: Any, limit: int) -> list[Any]:
    """Reads no more of a long container than it gives, and gives a dict's keys too."""
    if type(part) is dict:
        return [each for pair, _ in zip(part.items(), range(limit), strict=False) for each in pair]
    if type(part) in (list, tuple, set, frozenset):
        return [item for item, _ in zip(part, range(limit), strict=False)]
    return gc.get_referents(part)
