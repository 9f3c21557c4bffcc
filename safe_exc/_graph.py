"""Walk causes, contexts and group members, and cut the links that close a cycle."""

from __future__ import annotations

from ._layout import members_of
from ._meta import meta_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Sequence
    from types import TracebackType

# Straight to the C fields: a subclass may override these names, or refuse assignment.
_BASE = vars(BaseException)
cause_of: Callable[[BaseException], BaseException | None] = _BASE["__cause__"].__get__
context_of: Callable[[BaseException], BaseException | None] = _BASE["__context__"].__get__
traceback_of: Callable[[BaseException], TracebackType | None] = _BASE["__traceback__"].__get__
suppresses: Callable[[BaseException], bool] = _BASE["__suppress_context__"].__get__
set_traceback = _BASE["__traceback__"].__set__
set_context = _BASE["__context__"].__set__
set_suppresses = _BASE["__suppress_context__"].__set__
set_cause = _BASE["__cause__"].__set__


def link(
    exc: BaseException, cause: BaseException | None, context: BaseException | None, suppress: bool
) -> None:
    set_cause(exc, cause)
    set_context(exc, context)
    set_suppresses(exc, suppress)  # Last, because setting the cause changes it.


class Node:
    """One exception, and the links that it keeps."""

    __slots__ = ("cause", "context", "exc", "members", "walking")

    def __init__(self, exc: BaseException) -> None:
        self.exc = exc
        self.cause: int | None = None
        self.context: int | None = None
        self.members: Sequence[int] = ()
        self.walking = False


class Graph:
    """An acyclic view of some exceptions, whose nodes refer to each other by index."""

    __slots__ = ("_copies", "_skip", "_twins", "index", "nodes", "order")

    def __init__(self, root: BaseException, skip: tuple[type[BaseException], ...] = ()) -> None:
        # In the order found, so the root is first.
        self.nodes: list[Node] = []
        # Indexes, each after all that it links to.
        self.order: list[int] = []
        # By id(), since exceptions can be unhashable, or equal without being the same.
        self.index: dict[int, int] = {}
        self._twins: dict[int, int] = {}
        self._copies: dict[int, int] | None = None
        self._skip = skip
        self._walk(self._unwrapped(root) if skip else root)

    def adopt(self, exc: BaseException) -> int:
        """The index of an exception that a value refers to, walking it first if it is new."""
        if self._copies is None:
            originals = ((meta_of(self.nodes[i].exc).original, i) for i in self.index.values())
            self._copies = {id(original): i for original, i in originals if original is not None}
        found = self.index.get(id(exc), self._copies.get(id(exc)))
        return self._walk(exc) if found is None else found

    def has_adopted(self) -> bool:
        return self._copies is not None

    def _walk(self, root: BaseException) -> int:
        nodes, index = self.nodes, self.index
        first = index[id(root)] = len(nodes)
        nodes.append(Node(root))
        path = [self._follow(first)]
        while path:
            for new in path[-1]:
                path.append(self._follow(new))
                break
            else:
                path.pop()
        return first

    def _follow(self, position: int) -> Iterator[int]:
        """Fill in one node's links, yielding each new node so that it is walked first."""
        nodes, index = self.nodes, self.index
        node = nodes[position]
        exc = node.exc
        node.walking = True
        members: list[int] = []
        for kind, target in enumerate((cause_of(exc), context_of(exc), *members_of(exc))):
            if target is None:
                continue
            if self._skip:
                inner = self._unwrapped(target)
                if kind < 2 or isinstance(inner, Exception) or not isinstance(exc, Exception):
                    target = inner
            found = index.get(id(target))
            if found is None:
                found = index[id(target)] = len(nodes)
                nodes.append(Node(target))
                yield found
            elif nodes[found].walking:
                if kind < 2:
                    continue
                found = self._twin(target)  # A group never loses a member.
            if kind == 0:
                node.cause = found
            elif kind == 1:
                node.context = found
            else:
                members.append(found)
        node.members = members
        node.walking = False
        self.order.append(position)

    def _twin(self, exc: BaseException) -> int:
        """Add a second node for `exc` with no cause or context. Its members are twins too."""
        first = len(self.nodes)
        self.nodes.append(Node(exc))

        def new_members(position: int) -> Iterator[int]:
            node = self.nodes[position]
            members = members_of(node.exc)
            for member in members:
                if id(member) not in self._twins:
                    self._twins[id(member)] = len(self.nodes)
                    self.nodes.append(Node(member))
                    yield len(self.nodes) - 1
            node.members = [self._twins[id(member)] for member in members]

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


def post_order(
    roots: Iterable[int], edges: Callable[[int], Iterable[int]]
) -> tuple[list[int], list[tuple[int, int]]]:
    """Order indexes so that each follows those it points at. Also return the edges that cannot."""
    order: list[int] = []
    backward: list[tuple[int, int]] = []
    finished: dict[int, bool] = {}
    for root in roots:
        if root in finished:
            continue
        finished[root] = False
        path = [(root, iter(edges(root)))]
        while path:
            source, targets = path[-1]
            for target in targets:
                if target not in finished:
                    finished[target] = False
                    path.append((target, iter(edges(target))))
                    break
                if not finished[target]:
                    backward.append((source, target))
            else:
                finished[source] = True
                order.append(source)
                path.pop()
    return order, backward
