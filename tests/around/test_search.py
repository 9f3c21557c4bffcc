"""The note that an engine's pickler adds to its error: what it finds, says, and keeps back."""

import collections
import io
import logging
import multiprocessing
import pickle
import sys
import threading
import types
from multiprocessing.reduction import ForkingPickler
from unittest import mock

import cloudpickle
import pytest
from helpers import caught, frame_names, isolated, text_of
from systems import WINDOWS
from troubles import HEADING, SECRET, Client, Loads, assert_blames_the_client, culprits

import safe_exc
from safe_exc import Policy
from safe_exc._diagnose import search

Lock, Object = threading.Lock, types.SimpleNamespace
LOCK = "(_thread.lock)"
MORE = "There may be more. safe_exc.diagnose() finds them all."


@pytest.fixture(autouse=True)
def time_enough(monkeypatch):
    """A busy machine must not end a search. The tests of the limits move a clock of their own."""
    monkeypatch.setattr(search, "SPARE_FOR_THE_FIRST", 60)
    monkeypatch.setattr(search, "SPARE_FOR_MORE", 60)
    monkeypatch.setattr(search._Clock, "_ran_out_at", -search.REST)


def refusal(value, policy=None):
    with safe_exc.install(policy=policy):
        return caught(ForkingPickler.dumps, value)


def rows(count=3000):
    return [Object(number=n, tags=[n]) for n in range(count)]


def chain(length, end=None):
    for _ in range(length):
        end = Object(next=end)
    return end


def tree(depth):
    return [tree(depth - 1), tree(depth - 1)] if depth else Object()


def rows_of_an_owner():
    owner = Object(rows=rows(), guard=Lock())
    for row in owner.rows:
        row.owner = owner
    owner.rows[2500].own = Lock()
    return owner


@pytest.mark.parametrize(
    ("make", "paths"),
    [
        (lambda: [*rows(), Lock()], ["list[3000]"]),
        (lambda: [Lock(), Lock()], ["list[0]", "list[1]"]),
        (lambda: {"a": Lock(), "rows": rows(), "b": Lock()}, ["dict['a']", "dict['b']"]),
        (lambda: {**dict(enumerate(rows())), "last": Object(x=Lock())}, ["dict['last'].x"]),
        (lambda: collections.deque([*rows(), Lock()]), ["deque[3000]"]),
        (lambda: collections.OrderedDict(a=1, b=Lock()), ["OrderedDict['b']"]),
        (lambda: {*range(100), Lock()}, ["set{an item}"]),
        (lambda: {**dict.fromkeys(range(100)), Lock(): 1}, ["dict{a key}"]),
        (lambda: [tree(11), [[rows(), Lock()]]], ["list[1][0][1]"]),
        (lambda: chain(60, Lock()), ["SimpleNamespace" + ".next" * 60]),
        (rows_of_an_owner, ["SimpleNamespace.guard", "SimpleNamespace.rows[2500].own"]),
        (lambda: [KeyError(Lock()), Loads(), Lock()], ["list[2]"]),
    ],
)
def test_finds_each_culprit_among_healthy_parts(make, paths):
    assert culprits(refusal(make())) == [f"{path} {LOCK}" for path in paths]


def test_paths_and_advice_are_those_of_diagnose():
    class Local:
        pass

    value = {"client": Client(), "rows": (n for n in "a"), "own": Local(), "key": lambda: 0}
    text = text_of(refusal(value))
    found = safe_exc.diagnose(value)
    assert len(found) == len(culprits(refusal(value))) == 5
    for culprit in found:
        assert f"  {culprit.path} (" in text
        assert f"{culprit.type.__qualname__})\n    {culprit.advice}" in text


def test_advice_for_what_a_worker_must_inherit():
    assert "in initargs or a Process's args" in text_of(refusal([multiprocessing.Lock()]))


def test_value_that_is_too_deep():
    error = refusal(value := chain(200_000))
    assert (type(error), len(culprits(error))) == (RecursionError, 1)
    assert "Send it as a flat list" in text_of(error)
    del error
    while value is not None:  # Freeing it at once would overflow the stack of some Pythons.
        value = vars(value).pop("next")


def test_text_fits_a_screen():
    alike = culprits(refusal([{"guard": Lock()} for _ in range(5000)]))
    assert alike == [f"list[0]['guard'] {LOCK}, and more like it", MORE]
    assert culprits(refusal({f"k{n}": Lock() for n in range(40)}))[7:] == [
        f"dict['k7'] {LOCK}",
        MORE,
    ]


class Slow:
    """Takes a second of the test's own clock to reduce."""

    now = 0

    def __reduce__(self):
        Slow.now += 1
        return Slow, ()


def test_search_ends_when_its_time_is_up_and_the_next_ones_are_shorter(monkeypatch):
    monkeypatch.setattr(search, "time", Object(monotonic=lambda: Slow.now))
    value, times = [Lock(), [Slow() for _ in range(5000)]], []
    for _ in range(2):
        before = Slow.now
        assert culprits(refusal(value)) == [f"list[0] {LOCK}", MORE]
        times.append(Slow.now - before)
    assert times == [61, 1]


def test_keys_that_may_be_values_are_not_shown():
    value = {
        f"postgres://ann:{SECRET}@db/x": Lock(),
        ("db", SECRET): Object(a=Lock()),
        SECRET * 20: Object(b=Lock()),
        "api_keys": {SECRET: Lock()},
    }
    paths = ["['postgres://ann:<masked>@db/x']", "[...].a", "[...].b", "['api_keys'][...]"]
    assert culprits(refusal(value)) == [f"dict{path} {LOCK}" for path in paths]


@pytest.mark.parametrize(
    ("policy", "path"),
    [
        (Policy(redact=lambda text: text.replace("ann\n", "*").replace("by_", "")), "user['*']"),
        (Policy(attributes=False), "by_user[...]"),
        (Policy(secret_names=["user"]), "by_user[...]"),
    ],
)
def test_obeys_the_policy(policy, path):
    error = refusal(Object(by_user={"ann\n": Lock()}), policy)
    assert culprits(error) == [f"SimpleNamespace.{path} {LOCK}"]


@isolated
def test_entrypoint_that_redacts_keeps_keys_back():
    task = safe_exc.entrypoint(policy=Policy(redact=str.upper))(lambda: {"ann": Lock()})
    assert culprits(refusal(task())) == [f"dict[...] {LOCK}"]


class Raises:
    def __init__(self, error):
        self.error = error

    def __reduce__(self):
        raise self.error


def test_message_of_another_culprit_is_not_quoted():
    error = refusal([Lock(), Raises(ValueError(SECRET))])
    assert (len(culprits(error)), SECRET in text_of(error)) == (2, False)


def test_error_is_as_it_was_apart_from_the_note():
    bare, ours = caught(ForkingPickler.dumps, Client()), refusal(Client())
    assert (type(ours), ours.args) == (type(bare), bare.args)
    assert frame_names(ours) == frame_names(bare) or sys.version_info < (3, 11)
    assert_blames_the_client(ours, "Client")


def test_fault_in_the_search_leaves_the_error_as_it_was(caplog):
    bare = caught(ForkingPickler.dumps, [Lock()])
    exits = refusal([Lock(), Raises(SystemExit())])
    caplog.set_level(logging.DEBUG, "safe_exc")
    with mock.patch.object(search.Search, "run", side_effect=ZeroDivisionError):
        broken = refusal([Lock()])
    for error in exits, broken:
        assert (type(error), error.args, vars(error)) == (TypeError, bare.args, vars(bare))
        assert (error.__cause__, error.__context__) == (None, None)
    assert "carried on after ZeroDivisionError" in caplog.text
    assert type(refusal([Lock(), Raises(KeyboardInterrupt())])) is KeyboardInterrupt


def test_programs_own_pickles_get_no_note():
    with safe_exc.install():
        for dumps in pickle.dumps, cloudpickle.dumps, ForkingPickler(io.BytesIO()).dump:
            assert HEADING not in text_of(caught(dumps, Client()))
    with safe_exc.install(exclude=["multiprocessing"]):
        assert HEADING not in text_of(caught(ForkingPickler.dumps, Client()))


def test_search_duplicates_no_descriptor():
    ours, theirs = multiprocessing.Pipe()
    duplicator = f"multiprocessing.reduction.{'DupHandle' if WINDOWS else 'DupFd'}"
    with ours, theirs, mock.patch(duplicator) as duplicate:
        assert culprits(refusal([Lock(), theirs, [theirs] * 100])) == [f"list[0] {LOCK}"]
    assert not duplicate.called


def test_hooked_methods_still_pickle():
    with safe_exc.install():
        for method in ForkingPickler.loads, ForkingPickler.dump, cloudpickle.CloudPickler.dump:
            assert pickle.loads(pickle.dumps(method)) is method
