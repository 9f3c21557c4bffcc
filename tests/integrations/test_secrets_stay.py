"""Search all that real engines send or store. "no policy" shows that we would find a secret."""

import concurrent.futures
import importlib
import multiprocessing
import multiprocessing.connection
import os
import time
from pathlib import Path

import pytest
from celery_worker import running_worker
from helpers import caught, isolated
from ray_cluster import local_ray
from systems import WINDOWS

CASES = pytest.mark.parametrize(
    "case", ["no policy", "two policies", "broken core", "broken hooks"]
)


def load_work(case):
    os.environ["SAFE_EXC_CASE"] = case
    return importlib.import_module("secret_work")


def listen_to(owner, name, bytes_of):
    """Gives a buffer, which gains ``bytes_of(arguments, result)`` at each call."""
    original, heard = getattr(owner, name), bytearray()

    def listening(*args, **kwargs):
        result = original(*args, **kwargs)
        heard.extend(bytes_of(args, result))
        return result

    setattr(owner, name, listening)
    return heard


def listen_to_pipes():
    connection = getattr(multiprocessing.connection, "PipeConnection" if WINDOWS else "Connection")
    return listen_to(connection, "_recv_bytes", lambda _, buffer: buffer.getvalue())


def files_in(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


@CASES
@isolated(engine=True)
def test_process_pools(case):
    work, heard, context = load_work(case), listen_to_pipes(), multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context) as executor:
        work.assert_as_the_case_says(executor.submit(work.job).exception(60), heard)
    heard.clear()
    with context.Pool(1) as pool:
        work.assert_as_the_case_says(caught(pool.apply_async(work.job).get, 60), heard)


@pytest.mark.full
@CASES
@isolated(engine=True)
def test_joblib(case):
    import joblib

    work, heard = load_work(case), listen_to_pipes()
    work.assert_as_the_case_says(caught(joblib.Parallel(2), [joblib.delayed(work.job)()]), heard)


@pytest.mark.slow
@CASES
@isolated(engine=True)
def test_ray(case):
    work = load_work(case)
    with local_ray() as (ray, _):
        heard = listen_to(ray.exceptions.RayError, "from_bytes", lambda args, _: args[0])
        got = caught(ray.get, ray.remote(lambda: work.job()).remote())
        # The cluster keeps each task's error for its dashboard and its timeline, a little later.
        store, deadline = ray._private.state.state, time.monotonic() + 30
        connect = getattr(store, "_connect_and_get_accessor", lambda: store.global_state_accessor)
        while b"LoginError" not in (events := b"".join(connect().get_task_events())):
            assert time.monotonic() < deadline
            time.sleep(0.2)
        logs = files_in(ray._private.worker._global_node.get_logs_dir_path())
    work.assert_as_the_case_says(got.cause, heard + events + logs)
    assert isinstance(got, type(got.cause))


@pytest.mark.full
@CASES
@isolated(engine=True)
def test_dask(case):
    import distributed

    work = load_work(case)
    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        got = caught((future := client.submit(lambda: work.job())).result, 60)
        task = cluster.scheduler.tasks[future.key]
        frames = b"".join(map(bytes, [*task.exception.frames, *task.traceback.frames]))
        work.assert_as_the_case_says(
            got, frames + (task.exception_text + task.traceback_text).encode()
        )


@pytest.mark.full
@CASES
@pytest.mark.parametrize("serializer", ["json", "pickle"])
@isolated(engine=True)
def test_celery(case, serializer, tmp_path):
    os.environ.update(SAFE_EXC_FOLDER=str(tmp_path), SAFE_EXC_SERIALIZER=serializer)
    os.environ.pop("SAFE_EXC_TEST_REDIS", None)
    work, tasks = load_work(case), importlib.import_module("secret_app")
    events = []

    def on_event(event):
        events.append(event)
        receiver.should_stop = sum(each["type"] == "task-failed" for each in events) == 2

    with tasks.app.connection() as connection, running_worker("secret_app"):
        receiver = tasks.app.events.Receiver(connection, {"*": on_event})
        receiver.queue.declare(channel=connection.default_channel)
        results = tasks.job.delay(), tasks.retries.delay()
        receiver.capture(timeout=60, wakeup=False)
        failures = [caught(result.get, 60, interval=0.02) for result in results]
    assert "task-retried" in [event["type"] for event in events]
    for got in failures:
        work.assert_as_the_case_says(got, files_in(tmp_path) + repr(events).encode())
