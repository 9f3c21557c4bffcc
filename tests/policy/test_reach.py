"""An entrypoint's policy goes wherever its failure does."""

import gc
import pickle
import sys
import traceback

import cloudpickle
import pytest
from helpers import ExceptionGroup, caught, frame_names, raised, through_dumps, throw
from sending import (
    EACH_PLACE,
    EACH_ROUTE,
    SECRET,
    assert_clean,
    guarded,
    log_in,
    log_in_with_a_literal,
    refused,
    scrub,
)

import safe_exc
from safe_exc import Policy, integrations
from safe_exc._installed import INSTALLED

HIDE_THE_SOURCE = pytest.mark.parametrize(
    "fields", [{"redact": scrub}, {"source": "none"}, {"frames": False}], ids=lambda f: min(f)
)


@EACH_ROUTE
@EACH_PLACE
def test_policy_follows_its_failure(write, read, put, find):
    assert_clean(data := write(put(refused(redact=scrub))))
    got = find(read(data))
    assert (type(got), str(got)) == (PermissionError, "[gone] was refused")


@EACH_ROUTE
@EACH_PLACE
def test_outer_entrypoint_keeps_the_inner_policy(write, read, put, find):
    outer = guarded(lambda: throw(put(refused(redact=scrub))), labels={"team": "shop"})
    assert_clean(data := write(caught(outer)))
    assert safe_exc.origin(read(data)).labels == {"team": "shop"}


@EACH_ROUTE
def test_holder_that_quotes_the_failure(write, read):
    inner = refused(redact=scrub)
    outer = raised(RuntimeError(f"gave up: {inner}"), last=inner)
    assert str(read(write(outer))) == "gave up: [gone] was refused"


@EACH_ROUTE
def test_sibling_does_not_loosen_a_policy(write, read):
    members = [refused(frames=True), caught(guarded(log_in_with_a_literal, frames=False))]
    assert b"log_in_with_a_literal" not in write(raised(ExceptionGroup("batch", members)))


def test_other_failures_of_the_process_are_left_alone():
    ours, other = refused(redact=scrub), caught(log_in)
    for pair in ([ours, other], [other, ours]):
        got = pickle.loads(pickle.dumps(pair))
        assert [SECRET in str(each) for each in got] == [each is other for each in pair]


@HIDE_THE_SOURCE
@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps])
@pytest.mark.parametrize("part", [slice(3), slice(2, 3), slice(None, None, -1)], ids=str)
def test_exc_info(fields, dumps, part):
    try:
        guarded(log_in_with_a_literal, **fields)()
    except PermissionError:
        assert_clean(dumps(sys.exc_info()[part]))


@HIDE_THE_SOURCE
def test_traceback_that_outlives_its_exception(fields):
    tb = caught(guarded(log_in_with_a_literal, **fields)).__traceback__
    gc.collect()
    assert_clean(pickle.dumps(tb) + pickle.dumps(tb.tb_next))
    assert_clean(safe_exc.dumps(raised(RuntimeError("gave up"), first_try=tb)))


@HIDE_THE_SOURCE
def test_traceback_whose_frames_were_cleared(fields):
    exc = caught(guarded(log_in_with_a_literal, **fields))
    traceback.clear_frames(exc.__traceback__)
    assert_clean(pickle.dumps(exc.__traceback__))


@HIDE_THE_SOURCE
@EACH_ROUTE
def test_held_traceback_obeys_the_policy(write, read, fields):
    tb = caught(log_in_with_a_literal).__traceback__
    assert_clean(write(raised(RuntimeError("gave up"), tries=[tb]), Policy(**fields)))


def test_held_traceback_keeps_what_the_policy_allows():
    exc = raised(RuntimeError(), first_try=caught(log_in_with_a_literal).__traceback__)
    got = through_dumps(exc, policy=Policy(source="none"))
    assert frame_names(Exception().with_traceback(got.first_try))[-1] == "log_in_with_a_literal"


@pytest.mark.parametrize("cls", [SystemExit, KeyboardInterrupt])
def test_what_passes_untouched_still_carries_the_policy(cls):
    exc = cls(SECRET)
    assert caught(guarded(throw, redact=scrub), exc) is exc
    assert_clean(pickle.dumps(integrations.wrap(exc)) + pickle.dumps(exc))


def test_policy_does_not_travel_or_outlive_its_failure():
    gc.collect()
    before = set(INSTALLED.policy_tags)
    exc = refused(redact=scrub)
    assert INSTALLED.policy_tags - before
    assert b"scrub" not in pickle.dumps(exc)
    del exc
    gc.collect()
    assert not INSTALLED.policy_tags - before
