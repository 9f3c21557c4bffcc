"""The parent of a plain ``Process`` learns what it raised, or how it died."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time

import dying
import pytest
from dying import METHODS, QUICK, SPAWN, assert_segfault, finished
from helpers import caught, frame_names, isolated

import safe_exc
from safe_exc import Policy, WorkerDied, failure_of

EACH_LIBRARY = [
    *(("multiprocessing", method) for method in METHODS),
    pytest.param("multiprocess", "fork", marks=pytest.mark.heavy),
    pytest.param("billiard", "fork", marks=pytest.mark.full),
]


class LicenceError(Exception):
    def __init__(self, product, *, seats):
        super().__init__(f"no seat for {product}")
        self.seats, self.lock = seats, threading.Lock()


def raises(*_):
    raise LicenceError("the solver", seats=4) from KeyError("seat")


def exits(*_):
    sys.exit(3)


def returns(*_):
    pass


def closes_as_it_fails(pipe):
    try:
        raises()
    finally:
        pipe.close()
        time.sleep(0.05)


def assert_raised(error):
    assert (type(error), str(error), error.seats) == (LicenceError, "no seat for the solver", 4)
    assert (frame_names(error)[-1], type(error.__cause__)) == ("raises", KeyError)
    assert safe_exc.origin(error).pid != os.getpid()


def piped(target, context=QUICK, *, duplex=True):
    """Start a process, and return only our end of its pipe."""
    ours, theirs = context.Pipe(duplex)
    context.Process(target=target, args=[theirs]).start()
    theirs.close()
    return ours


@pytest.mark.parametrize(("library", "method"), EACH_LIBRARY)
@isolated(must_be_quiet=True)
def test_end_of_a_pipe_has_the_cause(library, method):
    context = __import__(library).get_context(method)
    safe_exc.install(crashes=True)
    targets = raises, closes_as_it_fails, dying.segfault, dying.killed, exits, returns
    pipes = [piped(target, context, duplex=bool(n % 2)) for n, target in enumerate(targets)]
    errors = [caught(pipe.recv) for pipe in pipes]
    assert {(type(error), error.args) for error in errors} == {(EOFError, ())}
    raised, closed, crashed, killed, exited, returned = (error.__cause__ for error in errors)
    assert_raised(raised)
    assert_raised(closed)
    assert_segfault(crashed)
    assert str(killed) == f"The worker {dying.BY_KILL} while running killed"
    assert (exited.exit_code, exited.task, returned) == (3, "exits", None)


def dies_with_a_message_unread(pipe):
    pipe.poll(None)
    raises()


def dies_in_mid_message(pipe):
    os.write(pipe.fileno(), b"\0\0\1\0half")
    dying.segfault()


@pytest.mark.posix("pipes of bytes")
@isolated(must_be_quiet=True)
def test_other_errors_of_a_pipe_have_it_too():
    safe_exc.install(crashes=True)
    (pipe := piped(dies_with_a_message_unread)).send("step")
    reset, broken = caught(pipe.recv), caught(pipe.send, "step")
    assert (type(reset), type(broken)) == (ConnectionResetError, BrokenPipeError)
    assert_raised(reset.__cause__)
    assert_raised(broken.__cause__)
    assert_segfault(caught(piped(dies_in_mid_message).recv).__cause__, "dies_in_mid_message")


class TellsOfItsLoading:
    loaded = False

    def __reduce__(self):
        return setattr, (TellsOfItsLoading, "loaded", True)


def raises_with_a_reducer(_):
    raise ValueError(TellsOfItsLoading())


@isolated(must_be_quiet=True)
def test_program_that_reads_only_bytes_unpickles_nothing():
    safe_exc.install(crashes=True)
    pipe = piped(raises_with_a_reducer)
    assert isinstance(caught(pipe.recv_bytes).__cause__, ValueError)
    assert not TellsOfItsLoading.loaded
    caught(pipe.recv)
    assert TellsOfItsLoading.loaded


@isolated(must_be_quiet=True)
def test_pipe_still_closes_when_it_is_dropped():
    gc.disable()
    safe_exc.install(crashes=True)
    ours, theirs = SPAWN.Pipe()
    (process := SPAWN.Process(target=theirs.recv)).start()
    del ours
    process.join(60)
    assert type(failure_of(process)) is EOFError


def closes_and_goes_on(pipe):
    pipe.close()
    dying.stuck()


@isolated(must_be_quiet=True)
def test_only_the_process_that_was_given_the_pipe_is_blamed():
    safe_exc.install(crashes=True)
    ours, theirs = QUICK.Pipe()
    finished(dying.segfault)  # It inherits the pipe too.
    (healthy := QUICK.Process(target=closes_and_goes_on, kwargs={"pipe": theirs})).start()
    theirs.close()
    assert caught(ours.recv).__cause__ is None
    healthy.kill()


class Simulator(SPAWN.Process):
    def __init__(self, pipe):
        super().__init__()
        self.settings = {"pipes": {"to parent": [pipe]}}

    def run(self):
        dying.segfault()


@pytest.mark.posix("fork")
@isolated(must_be_quiet=True)
def test_pipe_in_a_closure():
    safe_exc.install(crashes=True)
    ours, theirs = QUICK.Pipe()
    QUICK.Process(target=lambda: raises(theirs)).start()
    theirs.close()
    assert_raised(caught(ours.recv).__cause__)


@isolated(must_be_quiet=True)
def test_pipe_deep_in_a_subclass():
    safe_exc.install(crashes=True)
    ours, theirs = SPAWN.Pipe()
    Simulator(theirs).start()
    theirs.close()
    assert_segfault(caught(ours.recv).__cause__, "Simulator.run")


@pytest.mark.parametrize("method", METHODS)
@isolated(must_be_quiet=True)
def test_failure_of(method):
    context = multiprocessing.get_context(method)
    safe_exc.install(crashes=True)
    targets = raises, dying.segfault, exits, returns
    raised, crashed, exited, returned = (finished(each, context=context) for each in targets)
    raised.close()
    assert_raised(failure_of(raised))
    assert_segfault(failure_of(crashed))
    assert (failure_of(exited).exit_code, failure_of(returned)) == (3, None)
    assert [each.exitcode for each in (crashed, exited, returned)] == [
        dying.SEGFAULT[1] or -11,
        3,
        0,
    ]


@isolated
def test_failure_of_a_process_that_is_unwatched_or_has_not_ended():
    died = failure_of(finished(dying.killed))
    assert (type(died), str(died)) == (WorkerDied, f"The worker {dying.BY_KILL}")
    assert failure_of(finished(returns)) is None
    process = QUICK.Process(target=dying.stuck, daemon=True)
    assert str(caught(failure_of, process)).endswith("this one has not been started")
    process.start()
    assert str(caught(failure_of, process)).endswith("this one is running")
    assert str(caught(failure_of, 7)) == "failure_of() takes a Process, but got a value of type int"


@pytest.mark.posix("SIGCHLD")
@isolated(must_be_quiet=True)
def test_no_exit_status_is_needed():
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    safe_exc.install(crashes=True)
    assert_raised(failure_of(finished(raises)))
    assert_segfault(failure_of(finished(dying.segfault)))
    assert (failure_of(finished(exits)).exit_code, failure_of(finished(returns))) == (3, None)
    died = caught(piped(dying.killed).recv).__cause__
    assert (str(died), died.signal) == ("The worker ended abruptly while running killed", None)


def hide(text):
    return text.replace("solver", "***")


@pytest.mark.parametrize("method", ["fork", "spawn"])
@isolated(must_be_quiet=True)
def test_policy_holds(method):
    safe_exc.install(crashes=True, policy=Policy(redact=hide, attributes=False))
    error = caught(piped(raises, multiprocessing.get_context(method)).recv).__cause__
    assert (str(error), hasattr(error, "seats")) == ("no seat for the ***", False)


@isolated
def test_excluded_library_is_left_alone():
    safe_exc.install(crashes=True, exclude=["multiprocessing"])
    assert caught(piped(raises).recv).__cause__ is None
    assert failure_of(finished(dying.segfault)).task is None
