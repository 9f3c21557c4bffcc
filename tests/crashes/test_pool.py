"""``multiprocessing.Pool`` answers a task whose worker has died, and goes on."""

import functools
import multiprocessing
import multiprocessing.pool
import os
import signal
import threading
import time

import dying
import pytest
from dying import METHODS, QUICK, assert_segfault, lines_of, wait_until
from helpers import caught, isolated
from systems import WINDOWS

import safe_exc
from safe_exc import WorkerDied

EACH_LIBRARY = [
    *(("multiprocessing", method) for method in METHODS),
    *(pytest.param("multiprocess", each, marks=pytest.mark.heavy) for each in ("fork", "spawn")),
]
# A process starts slowly on Windows.
ROUNDS = 3 if WINDOWS else 30


def lost(result):
    error = caught(result.get, 60)
    assert type(error) is WorkerDied, repr(error)
    return error


@pytest.mark.parametrize(("library", "method"), EACH_LIBRARY)
@isolated(must_be_quiet=True)
def test_each_kind_of_call(library, method):
    safe_exc.install(crashes=True)
    task, called = dying.segfault_on_two, []
    with __import__(library).get_context(method).Pool(2) as pool:
        assert_segfault(caught(pool.apply, dying.segfault))
        assert_segfault(caught(pool.map, task, range(9)), "segfault_on_two")
        assert_segfault(caught(pool.starmap, task, [(1,), (2,)]), "segfault_on_two")
        results = pool.imap(task, range(4))
        assert [next(results), next(results)] == [0, 1]
        assert_segfault(caught(next, results), "segfault_on_two")
        assert list(results) == [3]
        assert type(caught(list, pool.imap_unordered(task, range(4), 2))) is WorkerDied
        assert [lost(pool.apply_async(dying.killed, error_callback=called.append))] == called
        assert pool.map(abs, [-1, -2]) == [1, 2]


@isolated(must_be_quiet=True)
def test_other_deaths_and_a_close_that_waits_for_them():
    safe_exc.install(crashes=True)
    pool = QUICK.Pool(2)
    tasks = dying.abort, dying.overflow, dying.says_goodbye, dying.KillsAsItIsSent
    results = [pool.apply_async(task) for task in tasks * 2]
    unloadable = pool.apply_async(id, [dying.KillsAsItLoads(), bytes(300_000)])
    unpicklable = pool.apply_async(id, [threading.Lock()])
    pool.close()
    pool.join()
    assert [lost(each).task for each in results] == [task.__name__ for task in tasks * 2]
    # A replacement is forked by one of the pool's threads, which has no spare stack.
    assert "overflow" in lines_of(lost(results[5]))
    assert lost(results[2]).exit_code == 0
    assert_segfault(lost(unloadable), None)
    assert str(lost(unloadable)).endswith("while loading its task")
    assert type(caught(unpicklable.get)) is TypeError


@isolated(must_be_quiet=True)
def test_worker_that_retires_is_no_death():
    safe_exc.install(crashes=True)
    with QUICK.Pool(2, maxtasksperchild=1) as pool:
        assert pool.map(abs, range(2 * ROUNDS), 1) == list(range(2 * ROUNDS))
    with multiprocessing.pool.ThreadPool(2) as pool:
        assert pool.map(abs, range(60), 1) == list(range(60))


@isolated(must_be_quiet=True)
def test_worker_killed_between_tasks_leaves_no_lock_held_and_loses_no_answer():
    safe_exc.install(crashes=True)
    with QUICK.Pool(1) as pool:
        for _ in range(ROUNDS):
            pid = pool.apply_async(os.getpid).get(30)
            time.sleep(0.02)
            os.kill(pid, 9)
            wait_until(functools.partial(dying.has_ended, pid))


@isolated(must_be_quiet=True)
def test_task_that_was_answered_just_before_the_death_is_answered_once():
    safe_exc.install(crashes=True)
    die_once_the_answer_is_written = functools.partial(dying.die_at, "return", "_send_bytes")
    tasks = [(die_once_the_answer_is_written,), (int,), (str,)]
    with QUICK.Pool(1) as pool:
        assert pool.starmap_async(dying.in_turn, tasks, 1).get(30) == ["answer", 0, ""]


def fail_to_start(path, times):
    with open(path, "ab") as file:
        file.write(b".")
    if os.path.getsize(path) <= times:
        dying.segfault()


@isolated
def test_tasks_fail_only_if_no_worker_can_start(tmp_path):
    safe_exc.install(crashes=True)
    with QUICK.Pool(2, fail_to_start, (tmp_path / "flaky", ROUNDS // 3)) as pool:
        # Without a chunk size, Python divides by the number of workers, which can be 0 here.
        assert pool.map_async(abs, [-1, -2], 1).get(60) == [1, 2]
    with QUICK.Pool(2, dying.segfault) as pool:
        for result in pool.apply_async(int), pool.map_async(len, [bytes(9000)] * 50, 1):
            assert_segfault(died := lost(result), None)
            assert str(died).endswith("while starting")


@pytest.mark.posix("SIGINT for one process")
@isolated(must_be_quiet=True)
def test_idle_worker_that_is_interrupted_has_released_its_own_lock():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    safe_exc.install(crashes=True)
    with QUICK.Pool(1) as pool:
        pid = pool.apply(os.getpid)
        time.sleep(0.2)
        os.kill(pid, signal.SIGINT)
        wait_until(lambda: dying.has_ended(pid))
        assert pool.apply_async(os.getpid).get(30) != pid
