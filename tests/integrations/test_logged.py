"""Each engine logs a failure once, with the fingerprint and the task that its caller sees."""

import os
import sys

import dying
import pytest
from celery_worker import running_worker
from helpers import caught, isolated, logged, records_in
from ray_cluster import local_ray
from test_deaths import dask_client

import safe_exc

pytestmark = pytest.mark.full
SECRET = "hunter" + "2-x9"
URL = f"postgres://app:{SECRET}@db"


def resize(*_):
    raise ConnectionError(URL)


def fingerprint_of_resize():
    error = caught(resize)
    return safe_exc.fingerprint(error.with_traceback(error.__traceback__.tb_next), task_only=True)


def assert_one_bug(count, *received):
    """Each engine gives the fingerprint of the function by itself."""
    dying.wait_until(lambda: logged("log").total() >= count)
    assert logged("log") == {("ConnectionError", "resize"): count}
    ours = {safe_exc.fingerprint(error, task_only=True) for error in received}
    assert ours == {each["fingerprint"] for each in records_in("log")} == {fingerprint_of_resize()}
    assert {safe_exc.origin(error).task.rpartition(".")[2] for error in received} == {"resize"}
    assert SECRET not in str(records_in("log"))


@isolated(must_be_quiet=True)
def test_joblib_and_anyio():
    import anyio.to_process
    from joblib import Parallel, delayed

    safe_exc.install(log="log")
    backends = "loky", "multiprocessing"
    errors = [caught(Parallel(2, backend=each), [delayed(resize)()]) for each in backends]
    assert_one_bug(3, *errors, caught(anyio.run, anyio.to_process.run_sync, resize))


@isolated(engine=True, must_be_quiet=True)
def test_submitit():
    import submitit

    safe_exc.install(log="log")
    assert_one_bug(1, submitit.LocalExecutor(folder="jobs").submit(resize).exception().__cause__)


@pytest.mark.heavy
@isolated(must_be_quiet=True)
def test_pebble_and_torch():
    import pebble
    import torch.multiprocessing

    safe_exc.install(log="log")
    with pebble.ProcessPool(2, context=dying.QUICK) as pool:
        errors = [pool.schedule(resize).exception(60)]
    loader = torch.utils.data.DataLoader([1], num_workers=1, collate_fn=resize)
    spawned = caught(torch.multiprocessing.start_processes, resize, start_method="fork")
    assert_one_bug(3, *errors, caught(list, loader), spawned.__cause__)


@isolated(engine=True, must_be_quiet=True)
def test_dask():
    import dask
    from distributed import fire_and_forget

    safe_exc.install(log="log")
    errors = [caught(dask.delayed(resize)().compute, scheduler="processes", num_workers=1)]
    with dask_client() as client:
        fire_and_forget(client.submit(resize, 1))
        failed = client.submit(resize, 2)
        errors += caught(failed.result, 60), caught(client.submit(id, failed).result, 60)
        assert_one_bug(3, *errors)
        assert safe_exc.origin(client.submit(int, "x").exception(60)).task == "int"
        client.submit(dying.stuck)
    assert logged("log").total() == 4


def passes_it_on(ref):
    return sys.modules["ray"].get(ref[0])


@isolated(engine="ray", must_be_quiet=True)
def test_ray():
    safe_exc.install(log="log", crashes=True)
    with local_ray() as (ray, _):
        task = ray.remote(resize)
        task.options(num_returns=3).remote()
        failed = task.remote()
        later = ray.remote(lambda _: 0).remote(failed), ray.remote(passes_it_on).remote([failed])
        assert_one_bug(2, *(caught(ray.get, ref, timeout=90) for ref in (failed, *later)))

        class Broken:
            def __init__(self):
                raise EOFError

            def run(self): ...

        actor = ray.remote(num_cpus=0)(Broken).remote()
        caught(ray.get, [actor.run.remote(), actor.run.remote()], timeout=90)
        crash = ray.remote(max_retries=0)(dying.segfault)
        caught(ray.get, crash.remote(), timeout=90)
        ray.wait([ray.remote(max_retries=0)(dying.abort).remote()], timeout=90)  # Nobody asks why.
        in_a_new_worker = ray.remote(num_cpus=0, runtime_env={"env_vars": {"NEW": "1"}})
        ray.get(in_a_new_worker(Idle).remote().run.remote(), timeout=90)
    kinds = ("EOFError", "__init__"), ("WorkerDied", "segfault"), ("WorkerDied", "abort")
    assert logged("log") == {("ConnectionError", "resize"): 2, **dict.fromkeys(kinds, 1)}


class Idle:
    def run(self): ...


APP = """
import celery, test_logged
app = celery.Celery()
app.config_from_object("celeryconfig")
stored = app.task(name="stored.resize")(test_logged.resize)
options = {"autoretry_for": [ConnectionError], "max_retries": 1, "default_retry_delay": 0}
ignored = app.task(name="ignored.resize", ignore_result=True, **options)(test_logged.resize)
"""


@pytest.mark.parametrize("serializer", ["json", "pickle"])
@isolated(engine=True, must_be_quiet=True, variables={"SAFE_EXC_LOG": "log"})
def test_celery(serializer, tmp_path):
    (tmp_path / "logged_app.py").write_text(APP)
    sys.path.append(str(tmp_path))
    os.environ.update(SAFE_EXC_FOLDER=str(tmp_path), SAFE_EXC_SERIALIZER=serializer)
    import logged_app as app

    with running_worker("logged_app", cwd=tmp_path):
        app.ignored.delay()
        error = caught((result := app.stored.delay()).get, 90, interval=0.05)
        assert_one_bug(3, error)
        app.app.send_task("missing")
        dying.wait_until(lambda: logged("log")["KeyError", "missing"] == 1)
    assert (type(error), str(error)) == (ConnectionError, "postgres://app:<masked>@db")
    assert SECRET.encode() not in next(tmp_path.glob(f"*{result.id}")).read_bytes()


@pytest.mark.heavy
@isolated(engine=True, must_be_quiet=True)
def test_spark():
    from test_spark import local_spark

    safe_exc.install(log="log")
    numbers = local_spark().sparkContext.parallelize([1], 1)
    assert_one_bug(1, caught(numbers.map(resize).collect).__cause__)
