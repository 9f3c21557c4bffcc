"""Helpers for a project's own tests."""

import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from ._diagnose.compare import lost_values
from ._model.capture import capture_one
from ._model.copying import copy_one
from ._model.graph import Graph
from ._model.layout import group_class
from ._model.native import link, set_traceback, traceback_of
from ._model.synthetic import is_stand_in, real_class
from ._pickle.message import dumps, loads
from ._util.errors import require_exception
from ._util.text import message_of, name_of, same_message

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy
else:
    from collections.abc import Container as SearchStrategy  # Hypothesis is optional.

__all__ = ["assert_survives", "exception_graphs"]


def assert_survives(exc: BaseException) -> None:
    """Send `exc` through ``dumps`` and ``loads``, and raise ``AssertionError`` for any difference.

    It compares each exception of the chain: class, message, values, links and frames. A value that
    became a placeholder is a difference, and so is a class that became a stand-in.
    """
    __tracebackhide__ = True
    require_exception(exc, "assert_survives")
    found = list(_differences(exc, loads(dumps(exc))))
    if found:
        raise AssertionError("\n  ".join([f"{type(exc).__name__} does not survive:", *found]))


def _differences(exc: BaseException, copy: BaseException) -> Iterator[str]:
    sent, got = Graph(capture_one), Graph(capture_one)
    sent.add(exc)
    got.add(copy)
    paths = {0: "exc"}
    for position, (one, other) in enumerate(zip(sent.records, got.records, strict=False)):
        path = paths[position]
        steps = {".__cause__": one.cause, ".__context__": one.context}
        steps.update((f".exceptions[{n}]", member) for n, member in enumerate(one.members))
        for step, target in steps.items():
            if target is not None:
                paths.setdefault(target, path + step if len(path) < 200 else f"exception {target}")
        differences = _own_differences(sent.found[position], got.found[position])
        yield from (f"{path}{text}" for text in differences)
        links = [(n.cause, n.context, list(n.members), n.suppress) for n in (one, other)]
        if links[0] != links[1]:
            yield f"{path}: its cause, context or members changed"
            return  # The rest no longer line up.


def _own_differences(exc: BaseException, copy: BaseException) -> Iterator[str]:
    if real_class(type(copy)) is not real_class(type(exc)):
        kind = "a stand-in" if is_stand_in(type(copy)) else name_of(type(copy))
        yield f": its class {name_of(type(exc))} cannot be imported, and arrives as {kind}"
    if not same_message(message_of(exc), message_of(copy)):
        yield f": its message {message_of(exc)!r} became {message_of(copy)!r}"
    yield from (f"{path}: {reason}" for path, _, reason in lost_values(exc, copy))
    frames = [
        [(frame.f_code.co_name, line) for frame, line in traceback.walk_tb(traceback_of(each))]
        for each in (exc, copy)
    ]
    if frames[0] != frames[1]:
        yield f": its frames {frames[0]} became {frames[1]}"


class _FalsyError(Exception):
    def __len__(self) -> int:
        return 0


class _UnhashableError(Exception):
    __hash__ = None  # type: ignore[assignment]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _UnhashableError)


def _raise(exc: BaseException, depth: int) -> None:
    if depth > 1:
        _raise(exc, depth - 1)
    raise exc


def _fresh(node: Any) -> BaseException:
    """Linking changes a node, so the caller's own instance is never used."""
    exc = node() if callable(node) and not isinstance(node, BaseException) else node
    require_exception(exc, "exception_graphs")
    return copy_one(exc)


def exception_graphs(
    nodes: SearchStrategy[BaseException]
    | Iterable[BaseException | Callable[[], BaseException]]
    | None = None,
    *,
    max_size: int = 8,
) -> SearchStrategy[BaseException]:
    """Return a Hypothesis strategy for exceptions with tangled chains.

    The graphs have cycles through causes, contexts and group members, and shared nodes. `nodes` is
    a strategy for your own exceptions, or a collection of instances or of functions that make one.
    The default includes falsy and unhashable exceptions.
    """
    from hypothesis import strategies as st

    if nodes is None:
        classes = st.sampled_from([ValueError, KeyError, OSError, _FalsyError, _UnhashableError])
        leaves = st.builds(lambda cls, arg: cls(arg), classes, st.text(max_size=5) | st.integers())
    elif isinstance(nodes, st.SearchStrategy):
        leaves = nodes.map(_fresh)
    else:
        leaves = st.sampled_from(list(nodes)).map(_fresh)

    @st.composite
    def graphs(draw: Any) -> Any:
        made: list[BaseException] = []
        for number in range(draw(st.integers(1, max_size))):
            if made and draw(st.integers(0, 2)) == 2:
                chosen = draw(st.lists(st.integers(0, number - 1), min_size=1, max_size=3))
                exc = group_class("BaseExceptionGroup")(
                    f"group {number}", [made[n] for n in chosen]
                )
            else:
                exc = draw(leaves)
            if depth := draw(st.integers(0, 3)):
                try:
                    _raise(exc, depth)
                except BaseException:  # It was raised only to give it frames.
                    tb = traceback_of(exc)
                    set_traceback(exc, tb and tb.tb_next)
            made.append(exc)
        indexes = st.integers(0, len(made) - 1)
        for exc in made:
            cause, context = (draw(st.none() | indexes) for _ in range(2))
            targets = [None if n is None else made[n] for n in (cause, context)]
            link(exc, targets[0], targets[1], draw(st.booleans()))
        return made[-1 - draw(indexes)]

    return graphs()
