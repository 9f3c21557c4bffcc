"""Generated graphs, judged by recursive code that shares nothing with the library's walker."""

import pytest
from helpers import BaseExceptionGroup, printed, through_dumps, through_json, through_pickle
from hypothesis import find, given
from hypothesis import strategies as st

from safe_exc import sanitize
from safe_exc.testing import exception_graphs

TRANSPORTS = pytest.mark.parametrize(
    "send", [sanitize, through_dumps, through_pickle, through_json]
)


def links(exc):
    members = exc.exceptions if isinstance(exc, BaseExceptionGroup) else ()
    return {"cause": exc.__cause__, "context": exc.__context__, **dict(enumerate(members))}


def reachable(exc, seen=None):
    seen = {} if seen is None else seen
    if exc is not None and id(exc) not in seen:
        seen[id(exc)] = exc
        for target in links(exc).values():
            reachable(target, seen)
    return seen


def has_cycle(root):
    nodes = reachable(root).values()
    return any(id(exc) in reachable(target) for exc in nodes for target in links(exc).values())


def shape(root):
    """Equal for two graphs that differ only in which objects they are made of."""
    nodes = reachable(root)
    number = {key: n for n, key in enumerate(nodes)}
    return [
        (
            type(exc),
            str(exc),
            exc.__suppress_context__,
            [number.get(id(t)) for t in links(exc).values()],
        )
        for exc in nodes.values()
    ]


def pair_up(original, copy, copies, path=()):
    """Match each exception with its copy, and check every link that it has or has lost."""
    assert (type(copy), str(copy)) == (type(original), str(original))
    if id(original) in copies:
        assert copies[id(original)] is copy, "sharing was lost"
        return
    copies[id(original)] = copy
    assert copy.__suppress_context__ == original.__suppress_context__
    path = (*path, id(original))
    before, after = links(original), links(copy)
    assert before.keys() == after.keys(), "a group lost a member"
    for key, target in before.items():
        if target is None:
            assert after[key] is None
        elif id(target) not in path:
            assert after[key] is not None, "a link that closes no cycle was cut"
            pair_up(target, after[key], copies, path)
        elif isinstance(key, int):
            assert (type(after[key]), str(after[key])) == (type(target), str(target))
            assert after[key].__cause__ is after[key].__context__ is None
        else:
            assert after[key] is None


@TRANSPORTS
@given(exception_graphs())
def test_result_is_acyclic_and_lacks_only_links_that_close_a_cycle(send, exc):
    copy, copies = send(exc), {}
    assert not has_cycle(copy)
    pair_up(exc, copy, copies)
    assert len({id(each) for each in copies.values()}) == len(reachable(exc))
    assert not reachable(copy).keys() & reachable(exc).keys()


@TRANSPORTS
@given(exception_graphs())
def test_input_is_unchanged(send, exc):
    def snapshot():
        nodes = reachable(exc)
        return list(nodes), shape(exc), [(e.__traceback__, dict(vars(e))) for e in nodes.values()]

    before = snapshot()
    send(exc)
    assert snapshot() == before


@given(exception_graphs())
def test_sanitizing_twice_changes_nothing_more(exc):
    once = sanitize(exc)
    assert shape(sanitize(once)) == shape(once)


@TRANSPORTS
@given(exception_graphs())
def test_printed_text_is_the_same(send, exc):
    # Python itself prints a cycle in an order of its own, so there the copy is the reference.
    assert printed(send(exc)) == printed(sanitize(exc) if has_cycle(exc) else exc)


@pytest.mark.parametrize("send", [through_dumps, through_pickle, through_json])
@given(exception_graphs(), st.data())
def test_values_that_point_into_the_graph_point_at_the_copies(send, exc, data):
    nodes = list(reachable(exc).values())
    pairs = st.tuples(*[st.integers(0, len(nodes) - 1)] * 2, st.booleans())
    chosen = {holder: (held, deep) for holder, held, deep in data.draw(st.lists(pairs, max_size=4))}
    for holder, (held, deep) in chosen.items():
        nodes[holder].held = {"in": [nodes[held]]} if deep else nodes[held]
    copies = {}
    pair_up(exc, send(exc), copies)
    for holder, (held, deep) in chosen.items():
        value = copies[id(nodes[holder])].held
        assert (value["in"][0] if deep else value) is copies[id(nodes[held])]


@pytest.mark.slow
@pytest.mark.parametrize(
    "has_feature",
    [
        lambda exc: exc.__cause__ is not None and exc.__cause__.__context__ is exc,
        lambda exc: any(member is exc for member in getattr(exc.__cause__, "exceptions", ())),
        lambda exc: exc.__cause__ is exc.__context__ is not None and not has_cycle(exc),
        lambda exc: not exc,
        lambda exc: type(exc).__hash__ is None,
    ],
)
def test_strategy_reaches_the_hard_shapes(has_feature):
    from hypothesis import settings

    assert has_feature(find(exception_graphs(), has_feature, settings=settings(max_examples=5000)))
