"""An acyclic, shallow copy of an exception and all that it links to."""

from __future__ import annotations

from collections.abc import Iterable

from ._attempt import message_of, or_else
from ._classes import is_exception_class
from ._graph import Graph, link, set_traceback, suppresses, traceback_of
from ._layout import layout_of, members_of
from ._meta import meta_of, native_reduce, require_exception
from ._parts import read_parts, set_args
from ._pickling import register
from ._reducing import Singleton, has_own_reducer, take_apart
from ._state import put_together

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, TypeVar, overload

    E = TypeVar("E", bound=BaseException)
    Skip = type[BaseException] | Iterable[type[BaseException]]

if TYPE_CHECKING:

    @overload
    def sanitize(exc: E, *, skip: tuple[()] = ()) -> E: ...
    @overload
    def sanitize(exc: BaseException, *, skip: Skip) -> BaseException: ...


def sanitize(exc: BaseException, *, skip: Skip = ()) -> BaseException:
    """Return an acyclic shallow copy of `exc` and its chain, which plain pickle can send.

    Each copy carries the traceback of its original, and `exc` is left unchanged. A wrapper of a
    class in `skip` is dropped in favour of its ``__cause__``. Our reducer is registered with
    ``copyreg`` for each class met.
    """
    require_exception(exc, "sanitize")
    return copy_graph(exc, skip_classes(skip))[0]


def skip_classes(skip: Any) -> tuple[type[BaseException], ...]:
    several = isinstance(skip, Iterable) and not isinstance(skip, (type, str))
    classes = tuple(skip) if several else (skip,)
    for cls in classes:
        if not is_exception_class(cls):
            raise TypeError(f"skip takes exception classes, but got {cls!r}")
    return classes


def copy_graph(root: BaseException, skip: tuple[type[BaseException], ...]) -> list[BaseException]:
    """The copies, with the root's first."""
    graph = Graph(root, skip)
    copies = [node.exc for node in graph.nodes]
    for position in graph.order:
        node = graph.nodes[position]
        copies[position] = copy = _copy(node.exc, [copies[member] for member in node.members])
        if copy is not node.exc:
            cause = None if node.cause is None else copies[node.cause]
            context = None if node.context is None else copies[node.context]
            link(copy, cause, context, suppresses(node.exc))
    copy_of = {key: copies[position] for key, position in graph.index.items()}
    for node, copy in zip(graph.nodes, copies, strict=True):
        if copy is not node.exc:
            _point_at_copies(copy, copy_of)
            if copy_of.get(id(node.exc)) is not copy:
                meta_of(copy).original = None  # A value means the first copy, never its twin.
    classes = {id(type(copy)): type(copy) for copy in copies}
    for cls in reversed(classes.values()):  # The root's last, so that it stays longest.
        register(cls, lasting=True)
    return copies


def copy_one(exc: BaseException) -> BaseException:
    return _copy(exc, members_of(exc))


def _copy(exc: BaseException, members: Sequence[BaseException]) -> BaseException:
    # Nothing leaves the process yet, so the copy keeps even what the class would not pickle.
    parts = read_parts(exc)
    layout = layout_of(parts.cls)
    if not layout.made and has_own_reducer(parts.cls):
        reduced = take_apart(exc)
        if isinstance(reduced, Singleton):
            return exc
        if layout.extension:
            parts.recipe, parts.state, parts.lost = reduced.recipe, reduced.state, reduced.lost
            parts.message = message_of(exc)
    if parts.attributes and type(parts.attributes.get("__notes__")) is list:
        parts.attributes["__notes__"] = parts.attributes["__notes__"].copy()
    copy, meta = put_together(parts, members)
    source = meta_of(exc)
    meta.origin, meta.frames, meta.locals = source.origin, source.frames, source.locals
    meta.original = exc if source.original is None else source.original
    set_traceback(copy, traceback_of(exc))
    return copy


def _point_at_copies(copy: BaseException, copy_of: dict[int, BaseException]) -> None:
    """An arg or attribute that is itself an exception of the graph becomes that one's copy."""
    parts = read_parts(copy)
    if any(id(arg) in copy_of for arg in parts.args):
        set_args(copy, tuple(copy_of.get(id(arg), arg) for arg in native_reduce(copy)[1]))
    for name, value in (parts.fields or {}).items():
        if id(value) in copy_of:
            or_else(None, layout_of(parts.cls).fields[name].__set__, copy, copy_of[id(value)])
    for name, value in (parts.attributes or {}).items():
        if id(value) in copy_of:
            meta_of(copy)[name] = copy_of[id(value)]
