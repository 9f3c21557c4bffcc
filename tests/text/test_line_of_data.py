"""``pack_stored`` and ``add_cause``, and how ``from_text`` reads the line that they write."""

import json
import multiprocessing.managers
import os

import pytest
from failures import QuotaError, awkward_constructor
from helpers import ExceptionGroup, caught, frame_names, isolated, raised, text_of

import safe_exc
from safe_exc import Policy, from_text
from safe_exc.integrations import add_cause, pack_stored, pack_text

WRAPPINGS = {
    "as it is": lambda text: text,
    "with a prefix": lambda text: "".join(f"web-1 | {line}\n" for line in text.splitlines()),
    "with CRLF": lambda text: text.replace("\n", "\r\n"),
    "in JSON": lambda text: json.dumps({"message": {"stack": text}}),
    "deep in a log": lambda text: "INFO fine\n" * 3000 + text + "INFO fine\n" * 3000,
}
FAILURES = {
    "plain": lambda: ValueError("no plan"),
    "no message": ValueError,
    "several lines": lambda: ValueError("no plan\n\nfor you"),
    "a key": lambda: KeyError("plan"),
    "a group": lambda: ExceptionGroup("two", [raised(KeyError(1)), raised(OSError(2, "gone"))]),
    "a SyntaxError": lambda: caught(compile, "1 +", "sum.py", "eval"),
    "compressed": lambda: raised(ValueError("no plan"), rows=["row"] * 10_000),
}


@pytest.mark.parametrize("pack", [pack_text, pack_stored])
@pytest.mark.parametrize("has_traceback", [True, False])
@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
@pytest.mark.parametrize("make", FAILURES.values(), ids=FAILURES)
def test_from_text_reads_the_line(make, wrap, has_traceback, pack):
    exc = raised(make(), row=7)
    got = from_text(wrap(pack(exc, text_of(exc) if has_traceback else "it failed\n")))
    assert (type(got), str(got), got.row) == (type(exc), str(exc), 7)
    assert (frame_names(got), safe_exc.origin(got).pid) == (frame_names(exc), os.getpid())


def packed(exc):
    return pack_stored(exc, text_of(exc))


def test_line_belongs_only_to_the_traceback_above_it():
    first, second = (raised(ValueError("no plan"), row=row) for row in (1, 2))
    assert from_text(packed(first) + packed(second)).row == 2
    assert from_text(text_of(first) + packed(second)).row == 2
    assert not hasattr(from_text(packed(first) + text_of(second)), "row")
    quoting = raised(RuntimeError(pack_stored(first, "the job failed")))
    assert type(from_text(text_of(quoting))) is RuntimeError


@pytest.mark.parametrize(
    "spoil", [lambda t: t[:-40], lambda t: t.replace('"version": 1', '"v": 1')]
)
def test_traceback_is_read_if_its_line_is_damaged(spoil):
    got = from_text(spoil(packed(raised(ValueError("no plan"), row=7))))
    assert (repr(got), hasattr(got, "row")) == ("ValueError('no plan')", False)


def test_line_obeys_allow():
    assert not isinstance(from_text(packed(caught(awkward_constructor)), allow=[]), QuotaError)


@pytest.mark.parametrize("data", ["it failed\n", {"error": "it failed"}], ids=["text", "dict"])
@pytest.mark.parametrize("max_bytes", [1000, 100_000])
def test_stored_failure_is_bounded_and_has_a_stores_defaults(data, max_bytes):
    exc = raised(ValueError("no plan"), blob=os.urandom(200_000).hex(), api_key="k" + "123")
    exc.__context__, exc.__suppress_context__ = KeyError(), True
    stored, error = pack_stored(exc, data, max_bytes=max_bytes), RuntimeError()
    assert len(stored if type(data) is str else json.dumps(stored["safe_exc"])) <= max_bytes + 10
    assert add_cause(error, stored) == (data if type(data) is str else stored)
    got = error.__cause__
    assert (repr(got), got.__context__, "k123" in str(stored)) == (repr(exc), None, False)


def test_policy_reaches_all_of_the_engines_dict_but_what_it_keeps():
    data = {"id": "ann", "why": {"id": "ann", "args": ("ann",), "text": "a" * 9000 + "z"}}
    policy = Policy(redact=lambda text: text.replace("ann", "*"), max_bytes=2000)
    with safe_exc.install(policy=policy):
        stored = pack_stored(raised(KeyError("ann")), data, keep=["id"])
    text = stored["why"].pop("text")
    assert (len(text) < 2100, text[0], text[-1], "middle cut" in text) == (True, "a", "z", True)
    assert "ann" not in json.dumps(stored.pop("safe_exc"))
    assert stored == {"id": "ann", "why": {"id": "ann", "args": ("*",)}}


@pytest.mark.parametrize("data", ["no line", {}, {"safe_exc": 7}, None])
def test_add_cause_leaves_an_error_alone_when_there_is_no_failure(data):
    error = RuntimeError()
    assert (add_cause(error, data), error.__cause__, error.__suppress_context__) == (data, None, 0)


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="a string or a dict, but got bytes"):
        pack_stored(KeyError(), b"")
    with pytest.raises(ValueError, match="max_bytes takes 1,000 to 100,000, but got 5"):
        pack_stored(KeyError(), "", max_bytes=5)


class Manager(multiprocessing.managers.BaseManager):
    pass


Manager.register("Ledger", awkward_constructor)


@pytest.mark.parametrize("method", ["fork", "spawn"])
@isolated(must_be_quiet=True)
def test_manager_gives_the_failure_of_a_constructor(method):
    def failure():
        with Manager(ctx=multiprocessing.get_context(method)) as manager:
            return caught(manager.Ledger)

    bare = failure()
    safe_exc.install()
    error = failure()
    assert (type(error), str(error), bare.__cause__) == (type(bare), str(bare), None)
    assert (type(error.__cause__), error.__cause__.limit) == (QuotaError, 5)
    assert text_of(error).count("team-a is over 5") == 1


@isolated
def test_manager_gives_no_line_to_a_client_without_its_key():
    safe_exc.install()
    with Manager() as manager, multiprocessing.connection.Client(manager.address) as stranger:
        stranger.recv_bytes()
        stranger.send_bytes(b"a wrong answer")
        stranger.recv_bytes()
        kind, text = stranger.recv()
    assert (kind, "AuthenticationError" in text, "as data" in text) == ("#TRACEBACK", True, False)
