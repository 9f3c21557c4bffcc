"""The recipes in docs/queues.rst, and those in programs that use a queue without our hooks.

They run on the real libraries. Redis must be on the path.
"""

import asyncio
import importlib
import logging
import multiprocessing
import os
import signal
import socket
import subprocess
import sys

import pytest
from failures import QuotaError, awkward_constructor
from helpers import ROOT, TESTS, caught, frame_names, isolated, raised, text_of
from pages import write_files
from servers import redis_server

import safe_exc
from safe_exc._model import capture

HOOKED = "hooked"
WORKS = pytest.mark.parametrize("works", [True, False], ids=["whole", "when ours raises"])


def heavy(test):
    ids = "whole", "when ours raises", "with the hooks too"
    ways = pytest.mark.parametrize("works", [True, False, HOOKED], ids=ids)
    return pytest.mark.heavy(ways(isolated(test, engine=True)))


def recipe(name, folder, works):
    write_files(ROOT / "docs" / "queues.rst", folder)
    sys.path += str(folder), str(TESTS / "integrations" / "recipes")
    if works == HOOKED:
        safe_exc.install()
    if not works:
        capture.read_state = None
    return importlib.import_module(f"{name}_recipe")


def is_whole(got):
    facts = isinstance(got, QuotaError), str(got), getattr(got, "limit", None), frame_names(got)[-1]
    return facts == (True, "team-a is over 5", 5, "awkward_constructor")


@heavy
def test_rq(works, tmp_path):
    import rq

    ours = recipe("rq", tmp_path, works)
    with redis_server(tmp_path) as (client, _):
        queue = rq.Queue(connection=client)
        job = queue.enqueue(awkward_constructor, on_failure=rq.Callback(ours.keep_failure))
        rq.Worker([queue], connection=client).work(burst=True)
        assert job.latest_result().exc_string.endswith(
            "team-a is over 5\n"
        )  # With no line of ours.
        if works:
            assert is_whole(caught(ours.result_of, job))
        else:
            assert ours.result_of(job) is None


def fail_and_then(ending):
    import rq

    if rq.get_current_job().retries_left:
        raise KeyError("first attempt")
    if ending == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    return awkward_constructor() if ending == "fail" else ending


@heavy
def test_rq_never_shows_an_earlier_attempts_error(works, tmp_path):
    import rq

    ours = recipe("rq", tmp_path, works)
    with redis_server(tmp_path) as (client, _):
        queue = rq.Queue(connection=client)
        options = {"on_failure": rq.Callback(ours.keep_failure), "retry": rq.Retry(1)}
        died, failed, passed = (
            queue.enqueue(fail_and_then, ending, **options) for ending in ("die", "fail", "pass")
        )
        rq.Worker([queue], connection=client).work(burst=True)
        assert (died.is_failed, ours.result_of(died), ours.result_of(passed)) == (
            True,
            None,
            "pass",
        )
        assert is_whole(caught(ours.result_of, failed)) if works else ours.result_of(failed) is None


def fail_with_the_queues_names():
    raise raised(LookupError("no such plan"), message="our own", metadata={"plan": 7})


@heavy
def test_dramatiq(works, tmp_path):
    import dramatiq
    from dramatiq.brokers.redis import RedisBroker
    from dramatiq.results import ResultFailure, Results

    ours = recipe("dramatiq", tmp_path, works)
    with redis_server(tmp_path) as (client, _):
        broker, backend = RedisBroker(client=client), ours.Backend(client=client)
        broker.add_middleware(Results(backend=backend))
        task = dramatiq.actor(awkward_constructor, broker=broker, store_results=True, max_retries=0)
        worker = dramatiq.Worker(broker, worker_threads=1)
        worker.start()
        got = caught(task.send().get_result, backend=backend, block=True, timeout=60_000)
        options = {"broker": broker, "store_results": True, "max_retries": 0}
        sent = dramatiq.actor(fail_with_the_queues_names, **options).send()
        clashing = caught(sent.get_result, backend=backend, block=True, timeout=60_000)
        worker.stop()
    assert clashing.orig_exc_type == "LookupError"
    assert ((str(clashing), clashing.message) == ("no such plan", "our own")) == bool(works)
    assert (isinstance(got, ResultFailure), got.orig_exc_type) == (True, "QuotaError")
    assert is_whole(got) == bool(works)


@heavy
def test_huey(works, tmp_path):
    import huey

    ours = recipe("huey", tmp_path, works)
    queue = type("Huey", (ours.KeepsFailures, huey.SqliteHuey), {})(filename=str(tmp_path / "db"))
    handle = queue.task()(awkward_constructor)()
    queue.execute(queue.dequeue())
    got = caught(ours.result_of, handle)
    assert isinstance(got, huey.exceptions.TaskException)
    assert "team-a is over 5" in got.metadata["traceback"]
    assert is_whole(got) == bool(works)
    handle = queue.task()(fail_with_the_queues_names)()
    queue.execute(queue.dequeue())
    clashing = caught(ours.result_of, handle)
    assert ((str(clashing), clashing.metadata) == ("no such plan", {"plan": 7})) == bool(works)


@heavy
def test_taskiq(works, tmp_path):
    import taskiq

    ours = recipe("taskiq", tmp_path, works)
    broker = taskiq.InMemoryBroker().with_middlewares(ours.KeepsFailures())

    async def run():
        task = await broker.task(task_name="fail")(lambda: awkward_constructor()).kiq()
        return (await task.wait_result(timeout=60)).model_dump_json()  # As a backend stores it.

    got = caught(ours.value_of, taskiq.TaskiqResult.model_validate_json(asyncio.run(run())))
    assert "team-a is over 5" in str(got)
    assert is_whole(got) == bool(works)


@heavy
def test_arq(works, tmp_path):
    import arq

    ours = recipe("arq", tmp_path, works)

    async def fail(_context):
        awkward_constructor() if works else int("x")

    async def run(port):
        pool = await arq.create_pool(arq.connections.RedisSettings("127.0.0.1", port))
        job = await pool.enqueue_job("fail")
        options = {"redis_pool": pool, "burst": True, "job_serializer": ours.serialize}
        await arq.Worker([arq.func(fail, name="fail")], **options).main()
        await job.result(60)

    with redis_server(tmp_path) as (_, port):
        got = caught(asyncio.run, run(port))
    assert is_whole(got) == bool(works)
    assert works or type(got) is ValueError


def log_a_failure(handler):
    logger = logging.getLogger("job")
    logger.addHandler(handler)
    logger.error("row %d failed", 7, exc_info=caught(awkward_constructor))


@pytest.mark.posix("fork")
@WORKS
@isolated
def test_queue_handler(works, tmp_path):
    ours, records = recipe("logging", tmp_path, works), []
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    worker = context.Process(target=log_a_failure, args=[ours.Handler(queue)])
    worker.start()
    worker.join()
    listener = ours.Listener(queue, type("Keep", (logging.Handler,), {"emit": records.append})())
    listener.start()
    listener.stop()
    (record,) = records
    assert (record.process != os.getpid(), record.getMessage()[:12]) == (True, "row 7 failed")
    assert logging.Formatter().format(record).count("QuotaError: team-a is over 5") == 1
    assert is_whole(record.exc_info[1]) if works else record.exc_info is None


SERVICE = """
import sys, fastapi, uvicorn, fastapi_recipe
from failures import awkward_constructor

app = fastapi.FastAPI()
fastapi_recipe.add_to(app)

@app.get("/charge")
def charge():
    try:
        awkward_constructor()
    except Exception as error:
        error.api_key, error.body = "k" + "1", "x" * 10**6
        raise

uvicorn.run(app, fd=int(sys.argv[1]), log_level="critical")
"""


@pytest.mark.full
@isolated(engine=True)
def test_fastapi_and_httpx(tmp_path):
    import httpx

    hooks = {"response": [recipe("httpx", tmp_path, True).raise_the_failure]}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-c", SERVICE, str(listener.fileno())]
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with (
            subprocess.Popen(command, cwd=tmp_path, pass_fds=[listener.fileno()]) as server,
            httpx.Client(base_url=url, event_hooks=hooks, timeout=60, trust_env=False) as client,
        ):
            try:
                got, absent = caught(client.get, "/charge"), httpx.get(f"{url}/x", trust_env=False)
                size = len(httpx.get(f"{url}/charge", trust_env=False).content)
                hooks["response"][0](absent)
            finally:
                server.terminate()
    assert (is_whole(got), got.api_key, size < 50_000) == (True, "<masked>", True)
    assert f"pid {server.pid} (task=charge)" in text_of(got)
    assert absent.status_code == 404
