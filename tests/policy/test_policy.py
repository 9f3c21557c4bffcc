"""What a policy lets leave the process, on each route."""

import collections
import dataclasses
import functools
import json
import os
import pickle
import socket
import threading
import types

import pytest
from failures import FAILURES, QuotaError, context_hidden
from helpers import (
    POLICY_ROUTES,
    ExceptionGroup,
    caught,
    frame_names,
    installed_pickle,
    printed,
    raised,
    text_of,
    without_safe_exc,
)

import safe_exc
from safe_exc import Placeholder, Policy, integrations

MARK = "ann@" + "example.org"


def scrub(text):
    return text.replace(MARK, "[email]")


def by_entrypoint(exc, policy):
    @safe_exc.entrypoint(policy=policy)
    def fail():
        raise exc

    return pickle.dumps(caught(fail))


def by_engine(exc, policy):
    with safe_exc.install(policy=policy):
        return pickle.dumps(integrations.wrap(exc))


ROUTES = {
    **POLICY_ROUTES,
    "entrypoint": (by_entrypoint, pickle.loads),
    "engine": (by_engine, pickle.loads),
}


@pytest.fixture(params=ROUTES)
def send(request):
    """Gives the bytes, and the exception that they hold."""
    write, read = ROUTES[request.param]
    return lambda exc, **fields: (data := write(exc, Policy(**fields)), read(data))


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"local": True}, TypeError),
        ({"locals": "all"}, ValueError),
        ({"source": True}, ValueError),
        ({"attributes": "no"}, TypeError),
        ({"max_bytes": 20}, ValueError),
        ({"max_bytes": 1e6}, TypeError),
        ({"secret_names": "ssn"}, TypeError),
        ({"public_names": [1]}, TypeError),
        ({"secret_names": ["api_key"], "public_names": ["apiKey"]}, ValueError),
        ({"redact": "x"}, TypeError),
        ({"labels": {"job": [1]}}, TypeError),
        ({"origin": False, "origin_note": True}, ValueError),
    ],
    ids=str,
)
def test_wrong_field_is_named(fields, error):
    with pytest.raises(error, match=next(iter(fields))):
        Policy(**fields)


def test_only_a_policy_is_taken_for_one():
    for call in (safe_exc.install, safe_exc.entrypoint):
        with pytest.raises(TypeError, match="policy takes"):
            call(policy={"locals": True})
    for call in (safe_exc.dumps, safe_exc.to_dict):
        with pytest.raises(TypeError, match="policy takes"):
            call(KeyError(), policy=True)


def test_policy_is_frozen_picklable_and_keyword_only():
    policy = Policy(locals=False, secret_names=["ssn"], labels={"job": 7}, redact=scrub)
    assert {pickle.loads(pickle.dumps(policy))} == {policy}
    assert repr(Policy(locals=False)) == "Policy(locals=False)"
    with pytest.raises(dataclasses.FrozenInstanceError):
        policy.locals = True
    with pytest.raises(TypeError):
        Policy(True)


def test_which_policy_holds():
    def labels(exc, **options):
        return safe_exc.origin(safe_exc.loads(safe_exc.dumps(exc, **options))).labels

    guarded = safe_exc.entrypoint(context_hidden, policy=Policy(labels={"by": "entrypoint"}))
    with safe_exc.install(policy=Policy(labels={"by": "first", "first": True})):
        with safe_exc.install(policy=Policy(labels={"by": "second"})), safe_exc.install():
            assert labels(KeyError()) == {"by": "second", "first": True}
        assert labels(KeyError()) == {"by": "first", "first": True}
        assert labels(caught(guarded)) == {"by": "entrypoint", "first": True}
        assert labels(caught(guarded), policy=Policy(labels={"by": "call"}))["by"] == "call"
    assert labels(KeyError()) == {}
    wrapper = RuntimeError()
    wrapper.__cause__ = caught(guarded)
    assert labels(wrapper) == {"by": "entrypoint"}


def test_older_keywords_win():
    exc, policy = raised(KeyError(), row=7), Policy(attributes=False, source="none", locals=True)
    (entry,) = safe_exc.to_dict(exc, attributes=True, source=True, locals=False, policy=policy)[
        "exceptions"
    ]
    assert entry["attributes"] == {"row": 7}
    assert {"source", "locals"} & set(entry["frames"][-1]) == {"source"}


def test_suppressed_context(send):
    assert type(send(caught(context_hidden))[1].__context__) is IndexError
    data, got = send(caught(context_hidden), suppressed=False, source="line")
    assert (got.__context__, b"IndexError" in data) == (None, False)


def test_without_attributes(send):
    data, got = send(caught(json.loads, f"[{MARK}"), attributes=False)
    assert isinstance(got, json.JSONDecodeError)
    assert (str(got), vars(got)) == ("Expecting value: line 1 column 2 (char 1)", {})
    assert MARK.encode() not in data


def test_without_frames_or_origin(send):
    data, got = send(caught(context_hidden), frames=False, origin=False)
    assert (type(got), got.__traceback__, safe_exc.origin(got)) == (EOFError, None, None)
    assert os.path.dirname(__file__).encode() not in data
    assert b"failures.py" not in data
    assert f'"{socket.gethostname()}"'.encode() not in data


def test_without_source(send):
    data, got = send(caught(context_hidden), source="none")
    assert frame_names(got)[-1] == "context_hidden"
    assert b"raise EOFError" not in data
    assert "raise EOFError" not in printed(got)


@dataclasses.dataclass
class Customer:
    email: str
    age: int = 30


def fail_for(email):
    exc = QuotaError(email, limit=5)
    vars(exc).update(rows=[{email: (email.encode(),)}], customer=Customer(email))
    vars(exc).update(lock=threading.Lock(), other=KeyError(email), __notes__=[f"for {email}"])
    raise exc from OSError(2, "no such file", f"/home/{email}")  # As for ann@example.org.


def test_redact_reaches_every_text(send):
    exc = caught(fail_for, MARK)
    before = printed(exc), repr(vars(exc))
    data, got = send(exc, redact=scrub, locals=True)
    assert MARK.encode() not in data
    assert (type(got), str(got), got.limit) == (QuotaError, "[email] is over 5", 5)
    assert (got.rows, got.other.args) == ([{"[email]": (b"[email]",)}], ("[email]",))
    assert (type(got.customer), got.customer.email, got.customer.age) == (
        Placeholder,
        "[email]",
        30,
    )
    assert (got.__notes__, got.__cause__.filename) == (["for [email]"], "/home/[email]")
    assert "# As for [email]." in printed(got)
    assert repr(vars(exc)) == before[1]
    assert printed(exc).endswith(before[0].rpartition("  File")[2])


def test_redact_reaches_a_receiver_without_us():
    for write in (installed_pickle, by_engine):
        got = without_safe_exc(write(caught(fail_for, MARK), Policy(redact=scrub)))
        assert str(got) == "failures.QuotaError: [email] is over 5"


def test_redact_reaches_an_exception_that_was_never_raised_and_a_bare_traceback():
    tb = caught(fail_for, "x").__traceback__
    assert MARK.encode() not in installed_pickle([KeyError(MARK), tb], Policy(redact=scrub))


@pytest.mark.parametrize("redact", [lambda text: 1 / 0, lambda text: None])
def test_text_is_withheld_if_redact_fails(send, redact):
    data, got = send(caught(fail_for, MARK), redact=redact)
    assert (isinstance(got, QuotaError), str(got)) == (True, "<withheld: redact failed>")
    assert MARK.encode() not in data


@pytest.mark.parametrize("name", FAILURES)
def test_every_failure_keeps_its_class_under_a_strict_policy(send, name):
    exc = caught(FAILURES[name][0])
    for fields in ({"redact": str.swapcase, "attributes": False}, {"max_bytes": 4000}):
        data, got = send(exc, **fields)
        assert type(got).__qualname__ == type(exc).__qualname__
        assert len(data) <= fields.get("max_bytes", len(data))
        assert printed(got)


def test_largest_values_go_first(send):
    exc = raised(ValueError("bad batch"), body="x" * 50_000, rows=[1.5] * 500, page="y" * 2000, n=7)
    data, got = send(exc, max_bytes=7000)
    assert (type(got), got.args, got.page, got.n) == (ValueError, exc.args, exc.page, 7)
    assert "max_bytes" in got.body.reason
    assert len(data) <= 7000


def descend(depth):
    return (descend if depth else exec)(depth - 1 if depth else "raise KeyError('deep')")


def test_middle_of_a_long_traceback_goes(send):
    data, got = send(caught(descend, 900), max_bytes=4500)
    names = frame_names(got)
    assert (type(got), names[-1], len(data) <= 4500) == (KeyError, "<module>", True)
    assert len(names) > 900 or any("frames cut" in name for name in names)


def test_middle_of_a_long_chain_goes(send):
    errors = [TimeoutError(f"attempt {n}") for n in range(500)]
    for cause, exc in zip(errors, errors[1:], strict=False):  # noqa: RUF007
        exc.__cause__ = cause
    data, got = send(errors[-1], max_bytes=6000)
    notes = []
    while got.__cause__ is not None:
        notes += getattr(got := got.__cause__, "__notes__", ())
    assert (str(got), len(data) <= 6000) == ("attempt 0", True)
    assert any("earlier exceptions cut" in note for note in notes)


def test_middle_of_a_large_group_goes(send):
    data, got = send(ExceptionGroup("batch", [KeyError(n) for n in range(500)]), max_bytes=7000)
    assert (type(got), len(data) <= 7000) == (ExceptionGroup, True)
    assert (got.exceptions[0].args, got.exceptions[-1].args) == ((0,), (499,))
    assert f"{500 - len(got.exceptions)} members" in got.__notes__[-1]


def test_long_message_goes_last(send):
    data, got = send(raised(ValueError("start " + "é" * 50_000), n=7), max_bytes=8000)
    assert (type(got), got.n, len(data) <= 8000) == (ValueError, 7, True)
    assert str(got).startswith("start " + "é" * 200)
    assert str(got).endswith("more cut]")
    assert frame_names(got)[-1] == "throw"


def test_labels_and_one_note_that_further_hops_keep(send):
    exc = raised(KeyError("k"))
    _, got = send(exc, labels={"job": 7}, origin_note=True)
    _, onward = send(got, labels={"job": 8}, origin_note=True)
    note = f"Raised on {socket.gethostname()}, pid {os.getpid()} (job=7)"
    assert (got.__notes__, onward.__notes__, vars(exc)) == ([note], [note], {})
    assert safe_exc.origin(onward).labels == {"job": 7}
    assert {safe_exc.origin(onward)} == {safe_exc.Origin(socket.gethostname(), os.getpid())}
    assert pickle.loads(pickle.dumps(safe_exc.origin(got))).labels == {"job": 7}


def test_redact_reaches_the_names_of_an_attribute_errors_object(send):
    exc = caught(getattr, types.SimpleNamespace(**{MARK: 1}, total=2), "totl")
    data, got = send(exc, redact=scrub)
    assert (MARK.encode() in data, "total" in dir(got.obj)) == (False, True)


def test_smallest_bound_holds_on_every_route(send):
    data, got = send(caught(fail_for, "é" * 900), max_bytes=1000)
    assert (len(data) <= 1000, isinstance(got, QuotaError), str(got)[:4]) == (True, True, "éééé")


def test_under_the_smallest_bound_a_receiver_without_us_still_gets_the_class_name():
    got = without_safe_exc(by_engine(caught(fail_for, "ann"), Policy(max_bytes=1000)))
    assert "QuotaError: ann" in str(got)


@pytest.mark.parametrize("route", ["dumps", "json", "install"])
def test_kept_chain_does_not_travel_as_an_attribute(route):
    exc = raised(ValueError("public"))
    exc.__context__, exc.__suppress_context__ = KeyError("hid" + "den"), True
    integrations.keep_chain(exc)
    assert b"hidden" not in POLICY_ROUTES[route][0](exc, Policy(suppressed=False))
    exc.__context__ = None
    integrations.restore_chain(copy := safe_exc.sanitize(exc))
    assert (vars(exc), type(copy.__context__)) == ({}, KeyError)


def nested(value, depth):
    return functools.reduce(lambda inner, _: [inner], range(depth), value)


@pytest.mark.parametrize(
    "put",
    [
        str.encode,
        lambda text: bytearray(text.encode()),
        lambda text: nested(text, 20),
        lambda text: nested(text, 200),
        lambda text: {text: 1},
        lambda text: collections.OrderedDict(a=collections.deque([{text}])),
    ],
    ids=["bytes", "bytearray", "deep", "too deep", "key", "other containers"],
)
def test_engines_text_obeys_source_none_in_any_plain_data(put):
    exc = raised(ValueError("public"))
    data, policy = put(text_of(exc)), Policy(source="none")
    assert "raise exc" in repr(data)
    assert "raise exc" not in repr(integrations.redact(exc, data, policy=policy))
    assert integrations.redact(exc, same := [b"no source"], policy=policy) is same
