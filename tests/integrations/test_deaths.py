"""A dead worker on each engine: the engine's error is as bare, and its cause tells the story."""

import asyncio
import logging
import os
import signal
import sys
import time

import dying
import pytest
from celery_worker import running_worker
from dying import QUICK, SPAWN, assert_segfault, assert_stuck, lines_of
from helpers import caught, isolated, logged, without_safe_exc

import safe_exc
from safe_exc import Policy, WorkerDied

pytestmark = pytest.mark.full


@pytest.mark.floor
@isolated(engine=True)
def test_joblib():
    from joblib import Parallel, delayed

    def run(*calls, **options):
        return caught(Parallel(2, timeout=60, **options), calls)

    bare = run(delayed(dying.segfault)())
    safe_exc.install(crashes=True)
    error = run(delayed(dying.stuck)(), delayed(dying.segfault)())
    assert (type(error), str(error), bare.__cause__) == (type(bare), str(bare), None)
    assert_segfault(error.__cause__)

    batch = [delayed(int)(), delayed(dying.segfault)()]
    assert_segfault(run(*batch * 2, batch_size=2).__cause__)
    died = run(*[delayed(int)(), delayed(dying.killed)()] * 2, batch_size=2).__cause__
    assert (died.task, str(died)) == (
        None,
        "The worker died of SIGKILL while running int or killed",
    )
    assert_segfault(run(delayed(dying.segfault)(), backend="multiprocessing"))

    by_value = safe_exc.entrypoint(lambda: dying.segfault(), policy=Policy(frames=False))
    assert run(delayed(by_value)()).__cause__.__traceback__ is None


@pytest.mark.heavy
@pytest.mark.parametrize("method", ["fork", "spawn"])
@isolated(must_be_quiet=True)
def test_pebbles_pool(method):
    import pebble

    def errors():
        with pebble.ProcessPool(1, context=QUICK if method == "fork" else SPAWN) as pool:
            return [
                pool.schedule(dying.segfault).exception(60),
                pool.schedule(dying.stuck, timeout=1).exception(60),
                pool.schedule(dying.stuck_in_c, timeout=1).exception(60),
                caught(list, pool.map(dying.segfault_on_two, range(4)).result()),
                pool.schedule(time_out_by_itself).exception(60),
            ]

    pebble.CONSTS.term_timeout = 0.5
    bare = errors()
    safe_exc.install(crashes=True, log="log")
    ours = errors()
    assert sorted(name for name, _ in logged("log").elements()) == [
        "TimeoutError",
        *["WorkerDied"] * 4,
    ]
    assert [(type(each), each.args) for each in ours] == [(type(each), each.args) for each in bare]
    crashed, slow, in_c, mapped, own = (error.__cause__ for error in ours)
    assert_segfault(crashed)
    assert_stuck(slow)
    assert slow.exit_code == signal.SIGTERM  # pebble's own handler has run.
    assert list(lines_of(in_c))[-1] == "stuck_in_c"
    assert_segfault(mapped, "segfault_on_two")
    assert own is None


def time_out_by_itself():
    raise TimeoutError


@pytest.mark.heavy
@isolated(must_be_quiet=True)
def test_pebbles_decorators_and_a_pool_that_cannot_start():
    import pebble

    async def call(task):
        return await pebble.asynchronous.process(task, timeout=1, context=QUICK)()

    safe_exc.install(crashes=True)
    for task, check in (dying.segfault, assert_segfault), (dying.stuck, assert_stuck):
        check(pebble.concurrent.process(task, timeout=1, context=QUICK)().exception(60).__cause__)
        check(caught(asyncio.run, call(task)).__cause__)
    with pebble.ProcessPool(1, initializer=slow_segfault, context=QUICK) as pool:
        assert_segfault(pool.schedule(int).exception(60).__cause__, None)


def slow_segfault():
    time.sleep(1)
    dying.segfault()


class Images:
    def __init__(self, task):
        self.task = task

    def __len__(self):
        return 4

    def __getitem__(self, index):
        time.sleep(0.3)
        return self.task() if index == 1 else index


@pytest.mark.heavy
@pytest.mark.parametrize("method", dying.METHODS)
@isolated(must_be_quiet=True)
def test_data_loader(method):
    from torch.utils.data import DataLoader

    def load(task):
        loader = DataLoader(Images(task), num_workers=2, multiprocessing_context=method)
        error = caught(list, loader)
        assert (type(error), str(error)[:17]) == (RuntimeError, "DataLoader worker")
        return error.__cause__

    assert not isinstance(load(dying.segfault), WorkerDied)
    safe_exc.install(crashes=True)
    assert_segfault(died := load(dying.segfault), "Images.__getitem__")
    assert safe_exc.origin(died).labels == {"worker": 1}
    if method == "fork":
        assert load(dying.killed).signal == signal.SIGKILL
        assert "overflow" in lines_of(load(dying.overflow))


def dask_client(allowed_failures=0, **options):
    import dask
    from distributed import Client, nanny

    # A nanny polls for its worker's first message. If that worker dies between two polls, the poll
    # takes the next worker's message, and Dask 2023.12 then never closes, with or without us.
    nanny.WorkerProcess._init_msg_interval = 0
    dask.config.set({"distributed.scheduler.allowed-failures": allowed_failures})
    options |= {"dashboard_address": None, "silence_logs": logging.CRITICAL}
    return Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", **options)


def fill_memory():
    held = b"x" * 600_000_000
    dying.stuck(held)


@pytest.mark.floor
@isolated(engine=True)
def test_dask():
    from distributed import KilledWorker

    safe_exc.install(crashes=True, log="log")
    with dask_client(memory_limit="500MB") as client:
        innocent, guilty = client.submit(dying.stuck), client.submit(slow_segfault)
        dependent = client.submit(id, guilty)
        for future in innocent, guilty, dependent:
            error = caught(future.result, 60)
            assert (type(error), "Attempted to run" in str(error)) == (KilledWorker, True)
            assert_segfault(error.__cause__, "slow_segfault")
        sender, dead = safe_exc.origin(error.__cause__), error.last_worker
        assert (sender.pid, sender.labels) == (dead.pid, {"worker": dead.address})
        died = caught(client.gather, [client.submit(dying.overflow)]).__cause__
        assert "overflow" in lines_of(died)
        died = client.submit(fill_memory).exception(60).__cause__
        assert str(died).endswith("ended for using too much memory while running fill_memory")
    tasks = "slow_segfault", "overflow", "fill_memory"
    assert logged("log") == {("WorkerDied", task): 1 for task in tasks}


def dask_from_afar(address):
    from distributed import Client

    safe_exc.install(crashes=True)
    with Client(address) as client:
        assert_segfault(client.submit(dying.segfault).exception(100).__cause__)


@isolated(engine=True)
def test_dask_client_in_another_process_after_several_tries():
    safe_exc.install(crashes=True)
    with dask_client(allowed_failures=2) as client:
        client_process = SPAWN.Process(target=dask_from_afar, args=[client.scheduler.address])
        client_process.start()
        client_process.join()
    assert client_process.exitcode == 0


APP = """
import celery, dying
app = celery.Celery()
app.config_from_object("celeryconfig")
segfault, abort = app.task(dying.segfault), app.task(dying.abort)
stuck = app.task(dying.stuck, time_limit=1)
app.conf.worker_lost_wait = 0.1
"""


@pytest.mark.floor
@pytest.mark.parametrize("serializer", ["json", "pickle"])
@isolated(engine=True, variables={"SAFE_EXC_CRASHES": "1", "SAFE_EXC_LOG": "log"})
def test_celery(serializer, tmp_path):
    from celery.exceptions import TimeLimitExceeded, WorkerLostError

    (tmp_path / "dying_app.py").write_text(APP)
    sys.path.append(str(tmp_path))
    os.environ.update(SAFE_EXC_FOLDER=str(tmp_path), SAFE_EXC_SERIALIZER=serializer)
    import dying_app as app

    with running_worker("dying_app", cwd=tmp_path):
        results = [task.delay() for task in (app.segfault, app.abort, app.stuck)]
        crashed, aborted, slow = (caught(each.get, 90, interval=0.05) for each in results)
        counts = logged("log")  # Now, since leaving this block may kill a healthy worker.
    assert counts == {("WorkerDied", task): 1 for task in ("segfault", "abort", "stuck")}
    assert (type(crashed), type(slow), slow.args) == (WorkerLostError, TimeLimitExceeded, (1,))
    assert str(crashed).startswith("Worker exited prematurely: signal 11 (SIGSEGV)")
    assert_segfault(crashed.__cause__)
    assert "abort" in lines_of(aborted.__cause__)
    assert_stuck(slow.__cause__)
    if serializer == "pickle" and "SAFE_EXC_TEST_REDIS" not in os.environ:
        stored = next(tmp_path.glob(f"*{results[0].id}")).read_bytes()
        assert without_safe_exc(stored)["result"].args == crashed.args


def run_out_of_time():
    signal.raise_signal(signal.SIGXCPU)
    dying.stuck()


@pytest.mark.floor
@isolated
def test_billiard_names_the_signal_that_it_turns_into_an_exit():
    import billiard

    safe_exc.install(crashes=True)
    pool = billiard.get_context("fork").Pool(1, lost_worker_timeout=0.1)
    error = caught(pool.apply_async(run_out_of_time).get, 60)
    died = getattr(error, "exc", error).__cause__
    assert (died.signal, died.exit_code, died.task) == (signal.SIGXCPU, None, "run_out_of_time")
    assert "run_out_of_time" in lines_of(died)


def by_dask(method):
    import dask

    dask.config.set({"distributed.worker.multiprocessing-method": method})
    with dask_client() as client:
        assert_segfault(caught(client.submit(dying.segfault).result, 60).__cause__)


@pytest.mark.parametrize("method", ["fork", "forkserver"])
@isolated(engine=True, variables={"SAFE_EXC_CRASHES": "1"})
def test_dask_worker_that_inherits_its_hooks(method):
    by_dask(method)


@pytest.mark.heavy
@isolated(must_be_quiet=True)
def test_pebbles_pool_where_sigchld_is_ignored():
    import pebble

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    safe_exc.install(crashes=True)
    with pebble.ProcessPool(1, context=QUICK) as pool:
        assert_segfault(pool.schedule(dying.segfault).exception(60).__cause__)


class FullSharedMemory:
    def __getitem__(self, index):
        time.sleep(1)  # By then the loader is waiting for this batch.
        signal.raise_signal(signal.SIGBUS)

    def __len__(self):
        return 1


def interrupted(rank):
    raise GeneratorExit(rank)


@pytest.mark.heavy
@isolated(must_be_quiet=True)
def test_torch_keeps_its_advice_and_explains_spawn():
    import torch

    safe_exc.install(crashes=True)
    died = caught(list, torch.utils.data.DataLoader(FullSharedMemory(), num_workers=1)).__cause__
    assert (died.signal, died.__cause__.__cause__) == (signal.SIGBUS, None)
    assert "raise your shared memory limit" in str(died.__cause__)

    error = caught(torch.multiprocessing.spawn, dying.segfault)
    assert str(error) == "process 0 terminated with signal SIGSEGV"
    assert_segfault(error.__cause__)
    assert safe_exc.origin(error.__cause__).labels == {"rank": 0}
    error = caught(torch.multiprocessing.start_processes, interrupted, start_method="fork")
    assert (error.exit_code, type(error.__cause__)) == (1, GeneratorExit)


def crash_last(row):
    return (row["n"] and dying.in_turn(lambda: time.sleep(0.3), dying.segfault)) or row


@pytest.mark.heavy
@isolated(must_be_quiet=True, variables={"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"})
def test_datasets_map():
    import datasets

    rows = datasets.Dataset.from_dict({"n": [0, 1]})
    bare = caught(rows.map, crash_last, num_proc=2)
    safe_exc.install(crashes=True)
    for _ in range(3):
        error = caught(rows.map, crash_last, num_proc=2)
        assert (type(error), str(error)) == (type(bare), str(bare))
        assert_segfault(error.__cause__, "crash_last")
    assert rows.map(dict, num_proc=2)["n"] == [0, 1]


@pytest.mark.heavy
@isolated(engine=True, must_be_quiet=True)
def test_rq(tmp_path):
    import rq
    from servers import redis_server

    def stored(client, kind, *tasks):
        queue = rq.Queue(connection=client)
        jobs = [queue.enqueue(task) for task in tasks]
        kind([queue], connection=client).work(burst=True)
        return [job.latest_result().exc_string for job in jobs]

    with redis_server(tmp_path) as (client, _):
        (bare,) = stored(client, rq.Worker, dying.segfault)
        safe_exc.install(crashes=True)
        crashed, healthy, exited = stored(client, rq.Worker, dying.segfault, os.getpid, dying.exits)
        (spawned,) = stored(client, rq.SpawnWorker, dying.segfault)
        with safe_exc.install(policy=Policy(frames=False)):
            (hidden,) = stored(client, rq.Worker, dying.segfault)
    assert (crashed.startswith(bare), healthy) == (True, None)
    assert "# The line of the segfault." in crashed
    assert "dying.py" not in hidden
    assert_segfault(safe_exc.integrations.unpack_text(crashed)[0], "dying.segfault")
    assert "The worker exited with code 3 while running dying.exits" in exited
    assert "The worker died of SIGSEGV" in spawned
