"""A task, an argument or a result that cannot travel, in the standard library's pools."""

import multiprocessing.pool
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest
from helpers import caught, isolated, python, succeeds, text_of
from troubles import (
    QUICK,
    SECRET,
    SPAWN,
    Client,
    Loads,
    assert_blames_the_client,
    assert_no_licence,
    charge,
    connect,
    from_a_notebook,
    hide,
    unloadable,
)

import safe_exc

SWITCHES = pytest.mark.parametrize(("method", "crashes"), [("spawn", False), ("fork", True)])


def assert_lacks_the_cell(error):
    assert type(error) is AttributeError
    assert "Move 'cell' to a module that the worker can import." in text_of(error)


def assert_fails_alone(run):
    """`run` is given a function and its arguments, and returns the result."""
    assert run(charge) == "charged"
    assert_no_licence(error := caught(run, charge, [Loads(), bytes(100_000)]))
    assert "so the task did not run" in text_of(error)
    assert_no_licence(error := caught(run, unloadable))
    assert "the task has run" in text_of(error)
    assert_lacks_the_cell(caught(run, from_a_notebook()))
    # A pool takes these two for the end of its pipe, and this one for the end of the worker.
    assert type(caught(run, charge, Loads(open, "missing"))) is FileNotFoundError
    assert type(caught(run, Loads, pickle.loads, b"")) is EOFError
    error = caught(run, charge, Loads(sys.exit, 3))
    assert (type(error), error.__cause__.code) == (pickle.UnpicklingError, 3)
    assert run(charge) == "charged"


@SWITCHES
@isolated(must_be_quiet=True)
def test_executor(method, crashes):
    safe_exc.install(crashes=crashes)
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert_fails_alone(lambda *call: pool.submit(*call).result(60))
        error = pool.submit(charge, 1, via=Client()).exception(60)
        assert_blames_the_client(error, "argument 'via' -> ")
        assert error.args == ("cannot pickle '_thread.lock' object",)
        error = caught(list, pool.map(Client().fetch, [1]))
        assert_blames_the_client(error, "Client.fetch.__self__")
        error = caught(list, pool.map(charge, [1, Client()], chunksize=2))
        assert_blames_the_client(error, "chunk[1][0]")
        assert_blames_the_client(pool.submit(connect).exception(60), "result['client']")


@SWITCHES
@isolated(must_be_quiet=True)
def test_pool(method, crashes):
    safe_exc.install(crashes=crashes)
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert_fails_alone(lambda func, *args: pool.apply_async(func, args).get(60))
        results = pool.imap(abs, [-1, Loads(), -3])
        assert results.next(60) == 1
        assert_no_licence(caught(results.next, 60))
        assert list(results) == [3]
        assert_blames_the_client(caught(pool.map, charge, [Client()]), "argument 'row' -> ")
        error = caught(pool.apply, connect)
        assert_blames_the_client(error, "result['client']", multiprocessing.pool.MaybeEncodingError)
        assert type(error.__cause__) is TypeError
        pool.map_async(
            charge, [Loads()] * 3000, 1
        )  # To end the pool, it loads those that are left.


@pytest.mark.skipif(sys.version_info < (3, 11), reason="its workers never retire")
@isolated(must_be_quiet=True)
def test_worker_retires_after_a_message_that_did_not_load():
    safe_exc.install()
    with ProcessPoolExecutor(1, SPAWN, max_tasks_per_child=1) as pool:
        assert_no_licence(pool.submit(unloadable).exception(60))
        assert_no_licence(pool.submit(charge, Loads()).exception(60))
        assert pool.submit(charge).result(60) == "charged"


@isolated(must_be_quiet=True)
def test_large_task_numbers_find_their_task():
    safe_exc.install()
    with ProcessPoolExecutor(1, QUICK) as pool:
        for pool._queue_count in 300, 70_000, 2**40:
            assert_no_licence(pool.submit(charge, 7, Loads()).exception(60))
            assert_no_licence(pool.submit(unloadable).exception(60))


@isolated(must_be_quiet=True)
def test_any_other_pipe_raises_as_before():
    safe_exc.install()
    ours, theirs = QUICK.Pipe()
    for _ in range(3):
        ours.send((0, 0, Loads()))
    with QUICK.Pool(1) as pool, ProcessPoolExecutor(1, QUICK) as executor:
        in_tasks = caught(pool.apply, theirs.recv), executor.submit(theirs.recv).exception(60)
        for error in caught(theirs.recv), *in_tasks:
            assert_no_licence(error)
            assert "safe_exc: " not in text_of(error)


@isolated(must_be_quiet=True)
def test_process_and_initializer_that_will_not_pickle():
    safe_exc.install()
    error = caught(SPAWN.Process(target=charge, args=(1, Client())).start)
    assert_blames_the_client(error, "argument 'via' -> ")
    error = caught(SPAWN.Pool, 1, charge, (Client(),))
    assert_blames_the_client(error, "argument 'initargs' -> [0]")
    error = caught(ProcessPoolExecutor(1, SPAWN, Client().fetch, (1,)).submit, int)
    assert_blames_the_client(error, "argument 'initializer' -> .__self__")


class Counted:
    times = 0

    def __reduce__(self):
        Counted.times += 1
        return int, ()


@isolated(must_be_quiet=True)
def test_healthy_task_and_initializer_are_pickled_once():
    safe_exc.install()
    with ProcessPoolExecutor(1, SPAWN, charge, (Counted(),)) as pool:
        assert (pool.submit(abs, Counted()).result(60), Counted.times) == (0, 2)


@isolated(must_be_quiet=True)
def test_error_from_loading_obeys_the_policy():
    safe_exc.install(policy=safe_exc.Policy(redact=hide))
    with ProcessPoolExecutor(1, SPAWN) as pool:
        error = pool.submit(charge, Loads(int, SECRET)).exception(60)
    assert (type(error), SECRET in text_of(error)) == (ValueError, False)


def test_by_the_variable_alone():
    source = """
import multiprocessing, troubles as t
from helpers import caught
from systems import WINDOWS
with multiprocessing.get_context("spawn" if WINDOWS else "forkserver").Pool(1) as pool:
    t.assert_blames_the_client(caught(pool.apply, t.connect), "result['client']", Exception)
    t.assert_no_licence(caught(pool.apply_async(t.charge, [t.Loads()]).get, 60))
"""
    succeeds(python("-c", source, variables={"SAFE_EXC": "1"}))
