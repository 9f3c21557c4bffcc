"""The libraries on Ray, and Ray Client."""

import os
import socket
import subprocess
import sys

import pytest
from failures import awkward_constructor, classic
from helpers import caught, isolated, printed
from ray_cluster import local_ray

import safe_exc

pytestmark = pytest.mark.heavy
MODES = pytest.mark.parametrize("mode", ["broken", "entrypoint", "driver"])


def names_for(mode):
    return ["os_error"] if mode == "broken" else ["classic", "awkward_constructor"]


@MODES
@isolated(engine="ray")
def test_tune(mode, tmp_path):
    with local_ray(mode) as (_, work):
        from ray import tune

        config = tune.RunConfig(storage_path=str(tmp_path), verbose=0)
        space = {"name": tune.grid_search(names_for(mode))}
        tuner = tune.Tuner(lambda c: work.fail(c["name"]), param_space=space, run_config=config)
        for result in tuner.fit():
            got = result.error.cause
            work.assert_as_the_mode_says(result.config["name"], got, "FileNotFoundError")
            assert "StartTraceback" not in printed(got)


@MODES
@isolated(engine="ray")
def test_train(mode, tmp_path):
    with local_ray(mode) as (_, work):
        from ray import train
        from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

        name = names_for(mode)[-1]
        trainer = DataParallelTrainer(
            lambda: work.fail(name),
            scaling_config=train.ScalingConfig(num_workers=1),
            run_config=train.RunConfig(storage_path=str(tmp_path)),
        )
        got = caught(trainer.fit).worker_failures[0]
        work.assert_as_the_mode_says(name, got, "FileNotFoundError")
        assert mode == "broken" or safe_exc.origin(got).labels == {"rank": 0}


@MODES
@isolated(engine="ray")
def test_serve_handle(mode):
    with local_ray(mode) as (_, work):
        from ray import serve

        @serve.deployment
        class Model:
            def __call__(self, name):
                work.fail(name)

        serve.start(proxy_location="Disabled")
        handle = serve.run(Model.bind(), route_prefix=None)
        for name in names_for(mode):
            error = caught(handle.remote(name).result)
            assert isinstance(error, type(error.cause))
            work.assert_as_the_mode_says(name, error.cause, "FileNotFoundError")
            assert error.__cause__ is error.cause.__cause__
        serve.shutdown()


@pytest.mark.parametrize("mode", ["entrypoint", "driver"])
@isolated(engine="ray")
def test_serve_streams_from_a_deployment_that_travels_by_value(mode):
    with local_ray(mode) as (_, work):
        from ray import serve

        @serve.deployment
        @work.guard
        class Model:
            def stream(self, fail):
                yield 1
                fail()

            async def async_stream(self, fail):
                yield 1
                fail()

        serve.start(proxy_location="Disabled")
        handle = serve.run(Model.bind(), route_prefix=None)
        failures = [classic, awkward_constructor]
        if mode == "entrypoint":  # Its hooks come too late for the cause of the first failure.
            failures.reverse()
        for method in ("stream", "async_stream"):
            for fail in failures:
                replies = handle.options(stream=True, method_name=method).remote(fail)
                assert next(replies) == 1
                work.assert_whole(fail.__name__, caught(next, replies).cause)
        serve.shutdown()


@MODES
@isolated(engine="ray")
def test_multiprocessing_pool(mode):
    with local_ray(mode) as (_, work):
        from ray.util.multiprocessing import Pool

        pool = Pool(1)
        for name in names_for(mode) + ["fails_to_load"] * (mode != "broken"):
            got = caught(pool.map, work.fail, [name])
            work.assert_as_the_mode_says(name, got, "FileNotFoundError")


@pytest.mark.parametrize("mode", ["install", "driver"])
@isolated(engine=True)
def test_ray_client(mode):
    with local_ray("install" if mode == "install" else None) as (ray, _):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        address = ray.get_runtime_context().gcs_address
        serve = ["-m", "ray.util.client.server", "--host", "127.0.0.1", "--port", str(port)]
        command = [sys.executable, *serve, "--mode", "legacy", "--address", address]
        with subprocess.Popen(command) as server:
            try:
                client = f"import {__name__} as test; test.use_client({port}, {mode!r})"
                subprocess.run([sys.executable, "-c", client], check=True, timeout=150)
            finally:
                server.terminate()


def use_client(port, mode):
    import ray
    import work

    if mode == "driver":
        safe_exc.install()
    ray.init(f"ray://127.0.0.1:{port}")
    for name in ("classic", "awkward_constructor", "unpicklable_values"):
        error = caught(ray.get, ray.remote(lambda name: work.fail(name)).remote(name))
        assert isinstance(error, type(error.cause))
        work.assert_whole(name, error.cause)
    if mode == "driver":
        safe_exc.install(policy=safe_exc.Policy(redact=lambda text: text.replace("team-a", "[x]")))
        assert caught(ray.get, ray.remote(awkward_constructor).remote()).user == "[x]"
    os._exit(0)
