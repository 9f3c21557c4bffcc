"""When our own code fails under a policy, less is sent."""

import contextlib
import gc
import json
import pickle
import sys
import types
import warnings

import jsonschema
import pytest
from failures import QuotaError
from helpers import (
    ROOT,
    ExceptionGroup,
    caught,
    isolated,
    raised,
    text_of,
    throw,
    without_safe_exc,
)
from sending import EACH_ROUTE, ROUTES, SECRET, Fault, assert_clean, guarded, log_in, scrub

import safe_exc
from safe_exc import Policy, integrations
from safe_exc._policy.gate import Gate

RESTRICTING = [
    Policy(redact=scrub),
    Policy(max_bytes=5000),
    *(Policy(source=source) for source in ("none", "line")),
    *(
        Policy(**{name: False})
        for name in ("locals", "attributes", "suppressed", "frames", "origin")
    ),
]


@pytest.fixture
def broken(monkeypatch):
    def apply(self, record, exc):
        raise TypeError(f"cannot take {exc} with {vars(exc)}")

    monkeypatch.setattr(Gate, "apply", apply)


@EACH_ROUTE
@pytest.mark.parametrize("policy", RESTRICTING, ids=lambda policy: repr(policy)[7:22])
def test_only_the_class_leaves_and_there_is_a_warning(write, read, policy, broken):
    with pytest.warns(RuntimeWarning, match="withheld.* QuotaError.* TypeError") as warned:
        data = write(raised(QuotaError("ann", limit=5), word=SECRET), policy)
    assert_clean(data + repr([str(each.message) for each in warned]).encode())
    got = read(data)
    assert isinstance(got, QuotaError)
    assert str(got) == "<withheld: safe_exc failed to send this QuotaError>"


@EACH_ROUTE
@pytest.mark.filterwarnings("ignore:safe_exc withheld")
@pytest.mark.parametrize(
    "exc",
    [
        ExceptionGroup(SECRET, [KeyError(SECRET)]),
        UnicodeEncodeError("ascii", SECRET, 0, 1, SECRET),
        OSError(2, SECRET),
        SyntaxError(SECRET, ("file", 1, 1, SECRET)),
        json.JSONDecodeError(SECRET, SECRET, 0),
    ],
    ids=lambda exc: type(exc).__name__,
)
def test_last_resort_of_a_class_that_needs_more_than_a_message(write, read, exc, broken):
    assert_clean(data := write(raised(exc), Policy(redact=scrub)))
    assert f"withheld: safe_exc failed to send this {type(exc).__name__}" in text_of(read(data))


@pytest.mark.filterwarnings("ignore:safe_exc withheld")
def test_last_resort_suits_other_receivers(broken):
    exc, policy = raised(QuotaError(SECRET, limit=5)), Policy(redact=scrub)
    assert "this QuotaError" in str(without_safe_exc(ROUTES["pickle"][0](exc, policy)))
    schema = json.loads((ROOT / "docs" / "failure.schema.json").read_text())
    jsonschema.validate(safe_exc.to_dict(exc, policy=policy), schema)


def test_warning_that_is_an_error_does_not_stop_the_last_resort(broken):
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("error")
        assert_clean(ROUTES["pickle"][0](caught(log_in), Policy(redact=scrub)))
    assert ["withheld all but the class" in str(each.message) for each in shown] == [True]


@pytest.mark.parametrize("policy", [None, Policy(labels={"team": "shop"}, locals=True)])
def test_without_a_restriction_the_bare_exception_leaves(policy, broken):
    got = pickle.loads(ROUTES["pickle"][0](caught(log_in), policy))
    assert str(got) == f"{SECRET} was refused"


@EACH_ROUTE
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_fault_at_each_call(write, read):
    def failure():
        exc = raised(QuotaError(SECRET, limit=5), word=SECRET)
        exc.__cause__ = caught(log_in)
        return exc

    with safe_exc.install(policy=Policy(redact=scrub)):
        write(failure())
        with Fault(None) as healthy:
            write(failure())
        # Installing again, as some routes do, makes many calls that have no bearing on this.
        positions, arrived = range(1, healthy.calls, max(healthy.calls // 400, 1)), []
        for position in positions:
            data = None
            with Fault(position, MemoryError) as fault, contextlib.suppress(MemoryError):
                data = write(failure())
            if data is not None:
                assert SECRET.encode() not in data, fault.where
                arrived.append(text_of(read(data)))
    assert any("withheld: safe_exc failed to send this QuotaError" in text for text in arrived)


def with_frames_left(left, func):
    def room():
        try:
            return room() + 1
        except RecursionError:
            return 0

    def descend(levels):
        return descend(levels - 1) if levels else func()

    gc.disable()  # It would run the finalisers of other tests' garbage, with no stack for them.
    try:
        return descend(room() - left)
    except (RecursionError, PermissionError, pickle.PicklingError) as error:
        return error
    finally:
        gc.enable()


@EACH_ROUTE
@pytest.mark.filterwarnings("ignore:safe_exc")
def test_sending_near_the_recursion_limit(write, read):
    exc = caught(log_in)
    with safe_exc.install(policy=Policy(redact=scrub)):
        sent = [with_frames_left(left, lambda: write(exc)) for left in range(1, 100)]
    assert_clean(b"".join(data for data in sent if type(data) is bytes))
    assert str(read(sent[-1])) == "[gone] was refused"


@pytest.mark.filterwarnings("ignore:safe_exc")
def test_entrypoint_that_fails_near_the_recursion_limit():
    task = guarded(log_in, redact=scrub)
    for left in range(1, 100):
        exc = with_frames_left(left, task)
        assert_clean(safe_exc.dumps(exc) + pickle.dumps(exc))
    assert str(pickle.loads(pickle.dumps(exc))) == "[gone] was refused"


@pytest.mark.posix("limit on memory")
@isolated
def test_out_of_memory():
    import resource

    warnings.simplefilter("ignore")
    exc = raised(QuotaError(SECRET, limit=5), body=SECRET * 10**7)
    with open("/proc/self/statm") as file:
        used = int(file.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 40 * 10**6, resource.RLIM_INFINITY))
    for write, read in ROUTES.values():
        assert_clean(data := write(exc, Policy(redact=scrub)))
        assert isinstance(read(data), QuotaError)


def library_with_a_faulty_hook():
    def pack(error, tb, text):
        return {"error": error, "tb": tb, "text": text, "handled": repr(sys.exc_info()[1])}

    library, patch = types.SimpleNamespace(pack=pack), integrations.Patch()
    patch.around(library, "pack", lambda original, error, *_: throw(TypeError(str(error))))
    return library


@pytest.mark.parametrize("giver", ["install", "entrypoint"])
def test_library_gets_a_substitute_when_its_hook_fails(giver):
    library, policy = library_with_a_faulty_hook(), Policy(redact=scrub)
    task = safe_exc.entrypoint(log_in, policy=policy) if giver == "entrypoint" else log_in
    with safe_exc.install(policy=policy if giver == "install" else None):
        try:
            task()
        except PermissionError as error:
            with pytest.warns(RuntimeWarning, match="withheld a failure from pack") as warned:
                message = library.pack(error, error.__traceback__, text_of(error))
    assert SECRET not in repr(message) + str(warned[0].message)
    assert (type(message["error"]), message["tb"]) == (PermissionError, None)
    assert message["text"] == "<withheld: safe_exc failed to send this PermissionError>"


def test_last_resort_for_a_hook_that_catches_its_own_errors():
    exc = QuotaError(SECRET, limit=5)
    assert integrations.last_resort(exc) is exc
    with safe_exc.install(policy=Policy(attributes=False)):
        substitute = integrations.last_resort(exc)
    assert type(substitute).__module__ == "builtins"
    assert str(substitute) == "<withheld: safe_exc failed to send this QuotaError>"
    with pytest.raises(TypeError, match="last_resort"):
        integrations.last_resort("text")
