"""A policy holds for any failure, among any other policies, on any route, and when we fail."""

import contextlib
import functools
import inspect
import itertools
import re

import planted
import pytest
from helpers import caught, throw
from hypothesis import given
from hypothesis import strategies as st
from planted import KINDS, PLANS, STEM, VALUES, build, mark, markers_in, without_markers
from sending import PLACES, ROUTES, Fault

import safe_exc
from safe_exc import Policy

# A fault may land in a finaliser or a weak reference's callback, which cannot raise.
ANYWHERE = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
ROUTE = st.sampled_from(sorted(ROUTES))


def policies(**choices):
    optional = {name: st.sampled_from(values) for name, values in choices.items()}
    return st.fixed_dictionaries({}, optional=optional).map(lambda fields: Policy(**fields))


def shorter(text):
    return text.replace("password", "pw").replace("redis:", "")


EITHER = [True, False]
WITHOUT_A_BOUND = {
    "locals": [True, False, "values"],
    "source": ["none", "line", "function", "file"],
    "attributes": EITHER,
    "suppressed": EITHER,
    "frames": EITHER,
    "labels": [{"team": "shop"}],
    "secret_names": [["iban"]],
    "redact": [str.rstrip, shorter],
}
ANY_POLICY = policies(**WITHOUT_A_BOUND, max_bytes=[1000, 2500, 6000, 10**6])
# It names no value that is looser than another policy's could be.
NO_LOOSER = policies(
    locals=[False],
    source=["none"],
    attributes=[False],
    suppressed=[False],
    frames=[False],
    labels=[{"job": 7}],
    secret_names=[["other"]],
    redact=[str.strip, shorter],
    max_bytes=[1000, 2500, 6000],
)
GIVERS = st.sampled_from(["install", "entrypoint", "call"])
PLACE = st.sampled_from(sorted(PLACES))


def layers_of(policy):
    return st.lists(st.tuples(GIVERS, policy), max_size=3)


def with_one_more(layers, layer, position):
    return [*layers[:position], layer, *layers[position:]]


def sent(route, plan, place, layers, around=None):
    """The bytes for a failure under `layers`. The last "call" is given to the route."""
    given = [policy for giver, policy in layers if giver == "call"]
    installed = [policy for giver, policy in layers if giver == "install"] + given[:-1]
    task = functools.partial(throw, build(plan))
    for giver, policy in layers:
        task = safe_exc.entrypoint(task, policy=policy) if giver == "entrypoint" else task
    with contextlib.ExitStack() as stack:
        for policy in (None, *installed):
            stack.enter_context(safe_exc.install(policy=policy))
        with around or contextlib.nullcontext():
            return ROUTES[route][0](PLACES[place][0](caught(task)), *given[-1:])


def sent_despite_a_fault(point, error, *case):
    """`point` picks one of the calls that sending makes. Gives no bytes if sending raises."""
    sent(*case, around=(healthy := Fault(None)))
    try:
        return sent(*case, around=Fault(1 + point % healthy.calls, error))
    except Exception:
        return b""


REDACTING = st.builds(
    with_one_more,
    layers_of(ANY_POLICY),
    st.tuples(GIVERS, st.just(Policy(redact=without_markers))),
    st.integers(0, 3),
)
UNBOUNDED = layers_of(policies(**WITHOUT_A_BOUND))
FAULTS = st.tuples(
    st.integers(0, 10**6), st.sampled_from([RuntimeError, MemoryError, RecursionError])
)


@given(ROUTE, PLANS, PLACE, REDACTING)
def test_marker_is_nowhere_whatever_other_policies_say(route, plan, place, layers):
    data = sent(route, plan, place, layers)
    assert STEM.encode() not in data
    got = ROUTES[route][1](data)
    assert isinstance(got, Exception)
    assert "withheld" not in str(got)


@ANYWHERE
@given(ROUTE, PLANS, PLACE, REDACTING, FAULTS)
def test_marker_is_nowhere_when_our_own_code_fails(route, plan, place, layers, fault):
    assert STEM.encode() not in sent_despite_a_fault(*fault, route, plan, place, layers)


SWITCHED_OFF = st.sampled_from(
    [Policy(attributes=False), Policy(frames=False), Policy(source="none", locals=False)]
)


@ANYWHERE
@given(ROUTE, PLANS, PLACE, st.tuples(GIVERS, SWITCHED_OFF), FAULTS)
def test_fault_reveals_nothing_that_was_switched_off(route, plan, place, layer, fault):
    case = route, plan, place, [layer]
    kept_back = markers_in(sent(route, plan, place, [])) - markers_in(sent(*case))
    assert not markers_in(sent_despite_a_fault(*fault, *case)) & kept_back


@given(ROUTE, PLANS, PLACE, UNBOUNDED, st.tuples(GIVERS, NO_LOOSER), st.integers(0, 3))
def test_adding_a_policy_reveals_nothing(route, plan, place, layers, layer, position):
    before = markers_in(sent(route, plan, place, layers))
    assert markers_in(sent(route, plan, place, with_one_more(layers, layer, position))) <= before


def test_each_planted_marker_leaves_when_nothing_stops_it():
    """Otherwise the tests above could pass by looking in the wrong place."""
    everything = [("install", Policy(locals=True, source="function"))]
    found = set()
    for kind, value in itertools.zip_longest(range(len(KINDS)), range(len(VALUES)), fillvalue=0):
        plan = [(kind, value, value, True, "cause"), (0, 0, 0, False, "member")]
        found |= markers_in(sent("cloudpickle", plan, "root", everything))
        found |= markers_in(
            sent("cloudpickle", [(0, value, 0, False, "cause")], "root", everything)
        )
    source = inspect.getsource(planted)
    names = set(re.findall(r"""(?:mark\(["']|zq7)([a-z]+)""", source))
    names.remove("blanked")  # Its reducer keeps it back, with any policy or none.
    assert found == {mark(name).encode() for name in names}
