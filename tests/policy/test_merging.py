"""Several policies at once."""

import itertools

import pytest
from helpers import caught, frame_names, raised, through_dumps, throw
from sending import EACH_ROUTE, SECRET, assert_clean, guarded, log_in, scrub

import safe_exc
from safe_exc import Policy


def appending(letter):
    return lambda text: text + letter if text.startswith("log:") else text


@EACH_ROUTE
def test_every_redact_runs_in_order(write, read):
    inner = guarded(lambda: throw(ValueError("log:")), redact=appending("c"))
    first, second = (Policy(redact=appending(letter)) for letter in "ab")
    with safe_exc.install(policy=first), safe_exc.install(policy=second):
        exc = caught(guarded(lambda: inner(), redact=appending("d")))
        assert read(write(exc)).args == ("log:abcd",)


def test_redact_of_the_call_runs_last_and_a_shared_one_runs_once():
    shared = Policy(redact=appending("a"))
    with safe_exc.install(policy=shared), safe_exc.install(policy=shared):
        exc = caught(safe_exc.entrypoint(throw, policy=shared), ValueError("log:"))
        assert through_dumps(exc, policy=Policy(redact=appending("b"))).args == ("log:ab",)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_uninstalling_takes_back_that_part_alone(order):
    policies = [Policy(redact=scrub), Policy(frames=False), Policy(labels={"team": "shop"})]
    installations = [safe_exc.install(policy=policy) for policy in policies]
    expected = [True] * 3
    for index in order:
        installations[index].uninstall()
        expected[index] = False
        got = through_dumps(caught(log_in))
        labels = safe_exc.origin(got).labels
        assert [SECRET not in str(got), got.__traceback__ is None, bool(labels)] == expected


def test_later_policy_changes_only_what_it_names():
    exc = raised(KeyError("k"), row=7)
    with safe_exc.install(policy=Policy(frames=False, attributes=False)):
        with safe_exc.install(policy=Policy()):
            assert vars(got := through_dumps(exc)) == {}
            assert frame_names(got) == []
        with safe_exc.install(policy=Policy(frames=True)):
            assert vars(got := through_dumps(exc)) == {}
            assert frame_names(got) == frame_names(exc)


@pytest.mark.parametrize("order", [1, -1])
def test_secret_name_wins_over_a_public_one(order):
    first, second = [Policy(secret_names=["iban"]), Policy(public_names=["IBAN", "token"])][::order]
    with safe_exc.install(policy=first):
        document = safe_exc.to_dict(raised(KeyError(), iban="DE02", token="t1"), policy=second)
    assert document["exceptions"][0]["attributes"] == {"iban": "<masked>", "token": "t1"}


def test_labels_of_one_policy_and_no_origin_in_another():
    with safe_exc.install(policy=Policy(labels={"job": 7}, origin_note=True)):
        with safe_exc.install(policy=Policy(origin=False)):
            assert safe_exc.origin(got := through_dumps(KeyError())) is None
        assert not hasattr(got, "__notes__")


@EACH_ROUTE
def test_one_redact_that_fails_withholds_the_text(write, read):
    with safe_exc.install(policy=Policy(redact=lambda text: None)):
        data = write(caught(log_in), Policy(redact=str))
    assert_clean(data)
    assert str(read(data)) == "<withheld: redact failed>"


def test_size_limit_of_a_held_failure_bounds_the_whole_message():
    held = caught(guarded(lambda: throw(KeyError("k")), max_bytes=3000))
    assert len(safe_exc.dumps(raised(ValueError("m"), held=held, body="x" * 50_000))) <= 3000
