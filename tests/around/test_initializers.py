"""What an initializer raises is the cause of the pool's error."""

import glob
import multiprocessing.pool
import os
import pickle
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from unittest import mock

import pytest
from helpers import caught, isolated, python, succeeds, text_of, without_safe_exc
from systems import WINDOWS
from troubles import (
    QUICK,
    SECRET,
    SPAWN,
    Loads,
    assert_no_licence,
    charge,
    check_licence,
    fail_at_first,
    from_a_notebook,
    hide,
)

import safe_exc
from safe_exc._integrations import _initializers
from safe_exc._integrations.multiprocessing import starts


def cause_from_an_executor(context, *initializer):
    with ProcessPoolExecutor(1, context, *initializer) as pool:
        error, later = pool.submit(int).exception(60), caught(pool.submit, int)
    assert type(error) is type(later) is BrokenProcessPool
    assert error.__cause__ is later.__cause__
    return error.__cause__


@pytest.mark.parametrize(
    ("method", "crashes"), [("fork", False), ("forkserver", False), ("spawn", True)]
)
@isolated(must_be_quiet=True)
def test_executor(method, crashes):
    safe_exc.install(crashes=crashes)
    context = multiprocessing.get_context(method)
    assert_no_licence(cause := cause_from_an_executor(context, check_licence))
    assert safe_exc.origin(cause).labels == {"task": "check_licence"}
    assert cause_from_an_executor(context, sys.exit, ["no config"]).code == "no config"
    if method != "fork":
        assert "Move 'cell' to" in text_of(cause_from_an_executor(context, from_a_notebook()))
        assert_no_licence(cause_from_an_executor(context, charge, [Loads()]))


@isolated(must_be_quiet=True)
def test_cause_obeys_the_policy():
    safe_exc.install(policy=safe_exc.Policy(redact=hide))
    for initializer in (int, [SECRET]), (charge, [Loads(int, SECRET)]):
        cause = cause_from_an_executor(SPAWN, *initializer)
        assert (type(cause), SECRET in text_of(cause)) == (ValueError, False)


@pytest.mark.parametrize("crashes", [False, True])
@isolated(must_be_quiet=True)
def test_pool_gives_up_in_the_end(crashes):
    safe_exc.install(crashes=crashes)
    starts.SECONDS_FOR_AN_ERROR = 600
    with QUICK.Pool(2, check_licence) as pool:
        results = [pool.apply_async(int), pool.map_async(len, [bytes(9000)] * 50, 1)]
        while (error := caught(results[0].get, 0.2)).__cause__ is None:
            pass
        starts.SECONDS_FOR_AN_ERROR = 0
        deaths = [caught(result.get, 60) for result in results]
    # Only now, since printing imports modules, and a worker that is forked meanwhile can hang.
    assert type(error) is multiprocessing.TimeoutError
    assert_no_licence(error.__cause__)
    for died in deaths:
        assert type(died) is safe_exc.WorkerDied
        assert str(died) == "The worker exited with code 1 while starting"
        assert_no_licence(died.__cause__)


@isolated(must_be_quiet=True)
def test_pool_whose_initializer_works_later_gives_its_result(tmp_path):
    safe_exc.install(crashes=True)
    with QUICK.Pool(2, fail_at_first, (tmp_path / "starts", 4 if WINDOWS else 20)) as pool:
        assert pool.map_async(abs, [-1, -2], 1).get(60) == [1, 2]
        assert caught(pool.apply_async(time.sleep, [5]).get, 0.1).__cause__ is None


def only_the_first_starts(folder):
    os.mkdir(folder)
    time.sleep(0.5)


@isolated(must_be_quiet=True)
def test_pool_waits_for_a_worker_that_is_slow_or_busy(tmp_path):
    safe_exc.install()
    starts.SECONDS_FOR_AN_ERROR = 0
    with QUICK.Pool(2, only_the_first_starts, [tmp_path / "taken"]) as pool:
        assert pool.map_async(time.sleep, [0.1] * 3, 1).get(60) == [None] * 3


def fail_slowly_beside_one_that_recovers(path):
    with open(path, "ab") as file:
        file.write(b".")
        file.flush()
        turn = file.tell()
    if turn != 3:
        time.sleep(0.5 if turn == 2 else 0)
        check_licence()


@pytest.mark.posix("fork")
@isolated(must_be_quiet=True)
def test_slow_failure_fails_no_task_once_a_newer_worker_serves(tmp_path):
    safe_exc.install()
    starts.SECONDS_FOR_AN_ERROR, starts.MIN_ROUNDS = 0, 1
    with QUICK.Pool(2, fail_slowly_beside_one_that_recovers, [tmp_path / "starts"]) as pool:
        assert pool.map_async(time.sleep, [0.2] * 5, 1).get(60) == [None] * 5


@pytest.mark.posix("fork")
def test_no_file_is_left():
    source = """
import os, safe_exc, time, troubles
from safe_exc._integrations import _initializers
safe_exc.install()
pool = troubles.QUICK.Pool(2, lambda: (time.sleep(0.3), troubles.check_licence()))
paths = list(_initializers._paths.values())
pool.close()  # So it never looks at its workers again.
pool.join()
assert [os.stat(path).st_mode & 0o777 for path in paths] == [0o600] * 2
print(*paths)
"""
    paths = succeeds(python("-c", source)).split()
    assert [glob.glob(path) for path in paths] == [[], []]


@pytest.mark.posix("user ids")
@isolated(must_be_quiet=True)
def test_file_of_another_user_is_not_loaded():
    safe_exc.install()
    with mock.patch("os.geteuid", return_value=os.geteuid() + 1):
        assert cause_from_an_executor(QUICK, check_licence) is None


def sees_pythons_own_hook():
    return sys.excepthook is sys.__excepthook__


@isolated(must_be_quiet=True)
def test_healthy_worker_is_left_as_it_was():
    safe_exc.install()
    with SPAWN.Pool(1, charge) as pool:
        assert pool.apply(sees_pythons_own_hook)
        assert [*map(os.path.exists, _initializers._paths.values())] == [False]


@isolated
def test_worker_without_safe_exc_gets_the_initializer_itself():
    safe_exc.install()
    process = SPAWN.Process(target=multiprocessing.pool.worker, args=(1, 2, abs))
    assert process._args[2] is not abs
    assert without_safe_exc(pickle.dumps(process._args[2])) is abs
