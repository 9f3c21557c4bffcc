"""A worker that dies with a lock, in mid-message or with no exit status hangs no pool."""

import multiprocessing.connection
import os
import select
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import dying
import pytest
from dying import QUICK, SPAWN, assert_segfault, death, die_at, wait_until
from helpers import ROOT, caught, isolated, python, succeeds
from systems import WINDOWS

import safe_exc
from safe_exc import WorkerDied


def outcome(result):
    result.wait(60)
    return result.get(0) if result.successful() else type(caught(result.get))


@pytest.mark.parametrize(
    ("moment", "expected"),
    [
        (("call", "send_bytes"), WorkerDied),  # It has a lock, and has not noted that.
        (("return", "send_bytes"), "answer"),  # It has noted that it is done with it.
        (("call", "recv_bytes"), "answer"),
    ],
)
@isolated(must_be_quiet=True)
def test_pool_frees_a_lock_that_nobody_has_noted(moment, expected):
    safe_exc.install(crashes=True)
    with QUICK.Pool(1) as pool:
        assert outcome(pool.apply_async(die_at, moment)) == expected
        assert pool.map_async(abs, [-1, -2], 1).get(60) == [1, 2]


def die_in_the_answer(written):
    def send(self, data):
        os.write(self.fileno(), (b"\0\1\0\0" + bytes(20_000))[:written])
        dying.killed()

    multiprocessing.connection.Connection._send = send
    return bytes(100_000)


@pytest.mark.posix("pipes of bytes")
@isolated(must_be_quiet=True)
def test_half_an_answer_loses_only_that_task():
    safe_exc.install(crashes=True)
    with QUICK.Pool(2) as pool:
        beside = pool.apply_async(time.sleep, [1])
        for written in 0, 2, 4, 20_000:
            died = caught(pool.apply_async(die_in_the_answer, [written]).get, 60)
            assert str(died) == "The worker died of SIGKILL while running die_in_the_answer"
            assert pool.apply_async(bytes, [100_000]).get(60) == bytes(100_000)
        assert beside.get(60) is None


@pytest.mark.parametrize("size", [200 if WINDOWS else 0, 300_000])
@isolated(must_be_quiet=True)
def test_half_a_task_loses_those_in_the_pipe_and_none_that_runs(size):
    safe_exc.install(crashes=True)
    with QUICK.Pool(2) as pool:
        beside = pool.apply_async(time.sleep, [1])
        # Just after it has read a task's length, or on Windows its first 128 bytes.
        pool.apply(die_at, ("call", "_get_more_data") if WINDOWS else ("return", "_recv"))
        died = caught(pool.apply_async(len, [bytes(size)]).get, 60)
        assert str(died) == f"The worker {dying.BY_KILL} while loading its task"
        assert pool.apply_async(len, [bytes(size)]).get(60) == size
        assert beside.get(60) is None


@pytest.mark.posix("SIGSTOP")
@pytest.mark.parametrize("ending", ["close", "terminate"])
@isolated(must_be_quiet=True)
def test_pool_ends_though_a_worker_dies_after_its_watcher_has_stopped(ending):
    safe_exc.install(crashes=True)
    pool = QUICK.Pool(2)
    pool.map(time.sleep, [0.1] * 2, 1)
    time.sleep(0.1)
    for process in pool._pool:  # One of them holds the lock of the tasks.
        os.kill(process.pid, signal.SIGSTOP)
    kills = [threading.Timer(0.3, process.kill) for process in pool._pool]
    for each in kills:
        each.start()
    getattr(pool, ending)()
    pool.join()
    assert multiprocessing.active_children() == []


@isolated(must_be_quiet=True)
def test_terminate_does_not_wait_for_a_worker_whose_answer_nobody_reads():
    """The pool's thread stops reading at the first answer after ``terminate``."""
    safe_exc.install(crashes=True)
    pool = QUICK.Pool(1)
    pool._result_handler._state = multiprocessing.pool.TERMINATE
    pool.apply_async(int)
    pool._result_handler.join()
    pool._cache.clear()
    pool.apply_async(bytes, [10**6])
    wait_until(pool._outqueue._reader.poll)
    pool._cache.clear()
    pool.terminate()
    assert multiprocessing.active_children() == []


@pytest.mark.posix("pipes of bytes")
@isolated(must_be_quiet=True)
def test_executor_breaks_on_half_a_result():
    safe_exc.install(crashes=True)
    for written in 2, 20_000:
        assert death(die_in_the_answer, written).task == "die_in_the_answer"


class KillsBeforeEachStart(type(SPAWN)):
    victim = None

    def Process(self, **options):
        if self.victim is not None:
            os.kill(self.victim, 9)
            time.sleep(1)
        return SPAWN.Process(**options)


@isolated(must_be_quiet=True)
def test_submit_that_is_starting_a_worker_as_another_dies_gets_the_cause():
    safe_exc.install(crashes=True)
    with ProcessPoolExecutor(2, context := KillsBeforeEachStart()) as pool:
        context.victim = pool.submit(os.getpid).result(60)
        time.sleep(0.2)  # For the executor to count that worker as idle.
        pool.submit(dying.stuck)
        died = pool.submit(dying.stuck).exception(60).__cause__
    assert dying.ending(died) == dying.KILL


@isolated(must_be_quiet=True)
def test_executor_shuts_down_though_a_worker_dies_with_a_lock():
    safe_exc.install(crashes=True)
    with ProcessPoolExecutor(2, QUICK) as pool:
        pool.submit(time.sleep, 0.3)
        pool.submit(die_at, "return", "_recv_bytes")  # As it reads that it is to end.
    assert multiprocessing.active_children() == []


@pytest.mark.posix("fork")
@pytest.mark.full  # It needs the benchmarks, which the tests of the wheel go without.
def test_kills_at_random_moments():
    output = succeeds(python(ROOT / "benchmarks" / "kills.py", "--rounds", "12"))
    assert output.count("0 untold, 0 wrong, 0 hung") == 2


def reap_for_ever():
    while True:
        try:
            os.wait()
        except ChildProcessError:
            time.sleep(0.01)


@pytest.mark.posix("SIGCHLD")
@pytest.mark.parametrize("how", ["ignored", "reaped"])
@isolated(must_be_quiet=True)
def test_death_is_told_without_its_exit_status(how):
    if how == "ignored":
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    else:
        threading.Thread(target=reap_for_ever, daemon=True).start()
    safe_exc.install(crashes=True)
    assert_segfault(death(dying.segfault))
    assert death(dying.killed).task == "killed"
    with QUICK.Pool(1, maxtasksperchild=1) as pool:
        assert_segfault(caught(pool.apply_async(dying.segfault).get, 60))
        assert pool.map_async(abs, [-1, -2], 1).get(60) == [1, 2]


@pytest.mark.posix("select.poll")
@isolated(must_be_quiet=True)
def test_select_needs_no_poll():
    del select.poll
    safe_exc.install(crashes=True)
    with QUICK.Pool(1) as pool:
        assert_segfault(caught(pool.apply_async(dying.segfault).get, 60))
    with ProcessPoolExecutor(1, QUICK) as pool:
        assert pool.submit(bytes, 10**6).result(60) == bytes(10**6)
