"""The ``safe_exc`` logger shows each error that we swallow, and no more than may be shown."""

import ast
import gc
import logging
import pickle
import threading
import weakref
from pathlib import Path
from unittest import mock

import pytest
from helpers import caught, frame_names, installed_pickle, python, raised, succeeds, text_of

import safe_exc
from safe_exc import Policy, integrations

SECRET = "hunter" + "2"


class Refuses:
    def __init__(self, why="not today"):
        self.why = why

    def __reduce__(self):
        raise PermissionError(self.why)


class Unprintable(Exception):
    def __str__(self):
        raise PermissionError(*self.args)


class FailsToLoad:
    def __reduce__(self):
        return int, ("seven",)


@pytest.fixture
def log(caplog):
    gc.collect()  # An earlier test's policy is in force for as long as its failure lives.
    caplog.set_level(logging.DEBUG, "safe_exc")
    return caplog


def errors(log, kind):
    return [record.exc_info[1] for record in log.records if record.exc_info[0] is kind]


@pytest.mark.parametrize("write", [safe_exc.dumps, installed_pickle, integrations.wrap])
def test_value_that_will_not_pickle_is_logged_with_its_traceback(write, log):
    write(raised(ValueError("m"), client=Refuses()))
    error = errors(log, PermissionError)[0]
    assert (str(error), frame_names(error)[-1]) == ("not today", "__reduce__")
    assert {(each.name, each.levelno) for each in log.records} == {("safe_exc", logging.DEBUG)}


def test_value_that_will_not_load_is_logged_by_the_receiver(log):
    data = safe_exc.dumps(raised(KeyError("m"), count=FailsToLoad()))
    assert not log.records
    safe_exc.loads(data)
    assert "seven" in str(errors(log, ValueError)[0])


@pytest.mark.parametrize("write", [safe_exc.dumps, installed_pickle, safe_exc.to_dict])
def test_healthy_failure_logs_nothing(write, log):
    write(raised(OSError(2, "missing", "a.txt"), path=Path("a.txt")))
    assert not log.records


def test_nothing_is_prepared_while_the_logger_is_off(caplog):
    caplog.set_level(logging.INFO, "safe_exc")
    with mock.patch("safe_exc._util.upcalls.fit_for_log") as prepare:
        safe_exc.dumps(raised(ValueError("m"), client=Refuses()))
    prepare.assert_not_called()


def test_logging_is_not_imported_for_it():
    source = "import sys, safe_exc; safe_exc.dumps(ValueError(sys)); print(*sys.modules)"
    assert "logging" not in succeeds(python("-c", source)).split()


def test_record_keeps_neither_the_failure_nor_its_values(log):
    client = Refuses()
    try:
        raise ValueError(SECRET, client)
    except ValueError as failure:
        safe_exc.dumps(failure)
    alive = weakref.ref(client)
    del client
    gc.collect()
    assert alive() is None
    assert errors(log, PermissionError)
    assert SECRET not in log.text


def test_secret_by_its_shape_is_masked(log):
    safe_exc.dumps(raised(ValueError(Refuses(f"postgres://app:{SECRET}@db/jobs"))))
    assert "postgres://app:" in log.text
    assert SECRET not in log.text


def by_argument(exc, policy):
    safe_exc.dumps(exc, policy=policy)


def by_entrypoint(exc, policy):
    @safe_exc.entrypoint(policy=policy)
    def task():
        raise exc

    pickle.dumps(caught(task))


@pytest.mark.parametrize("send", [by_argument, installed_pickle, by_entrypoint])
@pytest.mark.parametrize(
    ("policy", "shown"),
    [
        (Policy(redact=lambda text: text.replace(SECRET, "***")), "for ***"),
        (Policy(attributes=False), "<withheld"),
    ],
)
def test_record_obeys_the_policy(send, policy, shown, log):
    send(raised(Unprintable(f"no access for {SECRET}")), policy)
    assert shown in str(errors(log, PermissionError)[0])
    assert SECRET not in log.text


def test_record_has_no_source_if_the_policy_sends_none(log):
    safe_exc.dumps(raised(ValueError(Refuses())), policy=Policy(source="none"))
    assert "self.why" not in text_of(errors(log, PermissionError)[0])


def test_handler_that_fails_or_sends_the_record_does_no_harm(log):
    class Forwarding(logging.Handler):
        def emit(self, record):
            safe_exc.dumps(raised(ValueError(threading.Lock())))
            raise ConnectionError

    with mock.patch.object(logging.getLogger("safe_exc"), "handlers", [Forwarding()]):
        data = safe_exc.dumps(raised(ValueError("m"), client=Refuses()))
    assert str(safe_exc.loads(data)) == "m"


def test_ignore_errors_names_its_caller_and_lets_an_interrupt_pass(log):
    with integrations.ignore_errors():
        raise LookupError("no such worker")
    (record,) = log.records
    assert record.funcName.startswith("test_ignore_errors")
    assert str(record.exc_info[1]) == "no such worker"
    with pytest.raises(KeyboardInterrupt), integrations.ignore_errors():
        raise KeyboardInterrupt


def silent_catches(tree):
    reporting = {"log_ignored", "Caught", "must_withhold", "_log"}
    for node in ast.walk(tree):
        if isinstance(node, ast.ExceptHandler):
            caught_names = {n.id for n in ast.walk(node.type) if isinstance(n, ast.Name)}
            inside = [each for statement in node.body for each in ast.walk(statement)]
            names = {each.id for each in inside if isinstance(each, ast.Name)}
            is_told = names & reporting or any(isinstance(each, ast.Raise) for each in inside)
            if "Exception" in caught_names and not is_told:
                yield node.lineno
        elif isinstance(node, ast.Call) and ast.unparse(node).endswith("suppress(Exception)"):
            yield node.lineno


def test_every_broad_except_logs_or_raises():
    package = Path(safe_exc.__file__).parent
    silent = [
        (path.name, line)
        for path in package.rglob("*.py")
        if path.parent.name != "_cli"  # The commands print their errors.
        for line in silent_catches(ast.parse(path.read_text("utf-8")))
    ]
    # One guards the logging itself, and one drops PyTorch's copy of a failure that has arrived.
    assert sorted(name for name, _ in silent) == ["attempt.py", "torch.py"], silent


def test_fault_in_our_own_code_is_logged(log):
    with mock.patch("safe_exc._policy.gate.capture_one", side_effect=LookupError("a fault")):
        assert repr(pickle.loads(installed_pickle(raised(KeyError("k"))))) == "KeyError('k')"
    assert str(errors(log, LookupError)[0]) == "a fault"
