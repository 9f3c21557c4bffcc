"""Ray's errors for a dead worker are as bare, and their cause tells the story."""

import asyncio
import os
import signal
import sys
import time

import dying
import pytest
from dying import assert_segfault, lines_of
from helpers import caught, isolated
from ray_cluster import local_ray

import safe_exc
from safe_exc import Policy
from safe_exc._integrations.ray import deaths, journals

pytestmark = pytest.mark.full
SMALL = {"object_store_memory": 10**8}


class Model:
    def predict(self, task):
        return task()


class Server:
    async def wait(self):
        await asyncio.sleep(600)

    async def answer(self, task):
        return task()


def leaves():
    sys.exit(4)


def assert_told(died, task):
    """Some versions of Ray put the module in a task's name."""
    assert died.task.endswith(task)
    assert_segfault(died, died.task)


@pytest.mark.floor
@isolated(engine="ray")
def test_task_and_actor():
    with local_ray(cpus=1) as (ray, _):
        crash = ray.remote(max_retries=0)(dying.segfault)
        bare = caught(ray.get, crash.remote(), timeout=90)
        safe_exc.install(crashes=True)
        error = caught(ray.get, crash.options(max_retries=1).remote(), timeout=90)
        assert (type(error), str(error), bare.__cause__) == (type(bare), str(bare), None)
        assert_told(error.__cause__, "segfault")
        assert "main_loop" not in lines_of(error.__cause__)

        model = ray.remote(num_cpus=0)(Model).remote()
        pid = ray.get(model.predict.remote(os.getpid), timeout=90)
        calls = [model.predict.remote(task) for task in (dying.exits, int)]
        for error in calls[1].future().exception(90), caught(ray.get, calls[0]):
            assert type(error) is ray.exceptions.ActorDiedError
            assert (
                str(error.__cause__) == "The worker exited with code 3 while running Model.predict"
            )
            assert safe_exc.origin(error.__cause__).pid == pid


@pytest.mark.slow
@isolated(engine="ray", must_be_quiet=True)
def test_each_way_to_die_and_to_ask():
    async def awaited(ref):
        return (await asyncio.gather(ref, return_exceptions=True))[0]

    safe_exc.install(crashes=True)
    with local_ray(cpus=1) as (ray, _):

        def death(ref):
            return caught(ray.get, ref, timeout=90).__cause__

        task, actor = ray.remote(max_retries=0), ray.remote(num_cpus=0)
        died = death(task(dying.killed).remote())
        assert (died.signal, died.exit_code) == (None, None)  # Ray cannot tell which.
        assert str(died).startswith("The worker ended abruptly while running")
        assert death(task(returns_a_bomb).remote()).signal == 11
        assert death(task(dying.in_turn).remote(dying.KillsAsItLoads())).signal == 11
        model = actor(Model).remote()
        died = death(model.predict.remote(leaves))
        assert (died.exit_code, died.task) == (4, "Model.predict")

        server = actor(Server).remote()
        server.wait.remote()
        error = asyncio.run(awaited(server.answer.remote(dying.segfault)))
        assert_segfault(error.__cause__, "Server.answer")
        assert_segfault(death(task(dying.in_turn).remote(server.wait.remote())), "Server.answer")

        ray.kill(meant := actor(Model).remote())
        assert death(meant.predict.remote(dying.stuck)) is None
        assert ray.get(task(dying.task_of_a_nested_death).remote(), timeout=90) == "segfault"

        strict = safe_exc.entrypoint(lambda: dying.segfault(), policy=Policy(frames=False))
        died = death(task(strict).remote())
        assert (died.signal, died.__traceback__) == (signal.SIGSEGV, None)


def returns_a_bomb():
    return dying.KillsAsItIsSent()


@pytest.mark.slow
@isolated(engine=True, must_be_quiet=True)
def test_worker_on_another_node():
    import ray
    from ray.cluster_utils import Cluster

    safe_exc.install(crashes=True, policy=Policy(source="none"))
    cluster = Cluster(True, head_node_args={"num_cpus": 0, "include_dashboard": False, **SMALL})
    try:
        cluster.add_node(num_cpus=1, **SMALL)
        ray.init(cluster.address)
        folder, crash = journals.folder_of(cluster.head_node), ray.remote(max_retries=0)
        deaths.PATIENCE = 60  # A busy machine is slow to start the reader.
        died = caught(ray.get, crash(dying.segfault).remote()).__cause__
        assert (died.signal, "segfault" in lines_of(died)) == (signal.SIGSEGV, True)
        assert "line of the segfault" not in repr(safe_exc.to_dict(died))

        deaths.PATIENCE, deaths._dead_workers = 0.5, lambda _: time.sleep(600)
        ref = crash(dying.segfault).remote()
        for error in ref.future().exception(90), caught(ray.get, ref):
            assert (type(error), error.__cause__) == (ray.exceptions.WorkerCrashedError, None)
        assert os.listdir(folder)
    finally:
        ray.shutdown()
        cluster.shutdown()
    assert not os.path.exists(folder)


@pytest.mark.slow
@isolated(engine=True, must_be_quiet=True)
def test_worker_that_ray_ends_for_memory():
    import ray

    safe_exc.install(crashes=True)
    full = {"memory_usage_threshold": 0.001, "min_memory_free_bytes": -1}
    ray.init("local", num_cpus=1, include_dashboard=False, _system_config=full, **SMALL)
    try:
        error = caught(ray.get, ray.remote(max_retries=0)(dying.stuck).remote(), timeout=90)
    finally:
        ray.shutdown()
    assert type(error) is ray.exceptions.OutOfMemoryError
    assert str(error.__cause__).startswith("The worker was ended for lack of memory on its node")
    assert error.__cause__.task.endswith("stuck")
    assert f"pid={safe_exc.origin(error.__cause__).pid}," in str(error)


def test_only_journals_of_workers_that_are_long_dead_are_removed(tmp_path):
    def sweep_after(seconds):
        for path in tmp_path.iterdir():
            os.utime(path, (time.time() - seconds,) * 2)
        journals._sweep(tmp_path)
        return sorted(path.name for path in tmp_path.iterdir())

    alive, dead = (journals._create(tmp_path, name) for name in ("alive", "dead"))
    dead.close()
    assert sweep_after(9999) == ["alive", "dead"]  # Only now is it known to be dead.
    assert sweep_after(journals.KEPT_FOR - 10) == ["alive", "dead"]
    assert sweep_after(journals.KEPT_FOR + 10) == ["alive"]
    alive.close()
