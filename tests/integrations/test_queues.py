"""The queues by the variable alone, with real workers. Redis must be on the path."""

import contextlib
import json
import os
import pickle
import subprocess
import sys

import pytest
import queue_programs
from helpers import caught, elsewhere, frame_names, isolated, logged
from jobs import LACKING, OURS, POLICY, TEAM, OverQuota, facts_of, is_whole, job
from servers import redis_server, running

import safe_exc
from safe_exc import Policy

pytestmark = pytest.mark.heavy
USUAL = "healthy", "plain", "awkward"
# Where the engine has an error of its own.
CAUGHT_AS = {"rq": "RuntimeError", "dramatiq": "ResultFailure", "huey": "TaskException"}


@pytest.mark.parametrize("name", queue_programs.QUEUES)
@isolated(engine=True, must_be_quiet=True)
def test_queue(name, tmp_path):
    @contextlib.contextmanager
    def worker(variables, database):
        os.environ["TEST_REDIS"] = f"redis://127.0.0.1:{port}/{database}"
        code = f"import queue_programs; queue_programs.serve({name!r})"
        with running(sys.executable, "-c", code, env=os.environ | variables):
            yield

    def call(variables, kinds=USUAL):
        options = {"variables": variables, "must_be_quiet": True}
        return elsewhere(queue_programs.call, name, kinds, **options)

    with redis_server(tmp_path) as (_, port):
        with worker(LACKING, 1):
            bare, only_caller = call(LACKING), call(OURS)
        with worker(OURS | {"SAFE_EXC_LOG": str(tmp_path / "log")}, 2):
            ours, only_worker = call(OURS, (*USUAL, "cycle", "unprintable", "huge")), call(LACKING)
        with worker(POLICY, 3):
            hidden = call(OURS)

    for each in bare, only_caller, ours, only_worker, hidden:
        assert each["healthy"]["value"] == 42
        assert [each[kind]["attempts"] for kind in USUAL] == [1, 2, 2]
    assert bare["awkward"].get("limit") is None
    for each in only_caller, only_worker:
        last_lines = (run["plain"]["printed"].splitlines()[-1] for run in (each, bare))
        assert len(set(last_lines)) == 1
    assert only_caller["awkward"]["caught"] == bare["awkward"]["caught"]

    got = ours["awkward"]
    assert is_whole(got)
    assert got["caught"] == CAUGHT_AS.get(name, "OverQuota")
    assert (got["labels"]["task"].rpartition(".")[2], got["labels"]["job"]) == ("job", got["id"])
    assert b"k123" not in got["stored"]
    tries = 1 if name == "arq" else 2  # There the job itself catches the first.
    kinds = {"LookupError": 2, "OverQuota": 4, "Unprintable": 1}
    assert logged(tmp_path / "log") == {(kind, "job"): n * tries for kind, n in kinds.items()}
    assert (ours["cycle"]["class"], ours["cycle"]["cause"]) == ("OverQuota", "RuntimeError")
    assert ours["unprintable"]["class"] == "Unprintable"
    assert (ours["huge"]["limit"], len(ours["huge"]["stored"]) < 110_000) == (5, True)

    assert is_whole(hidden["awkward"], "[team]")
    assert TEAM.encode() in bare["plain"]["stored"]
    assert TEAM.encode() not in hidden["plain"]["stored"] + hidden["awkward"]["stored"]


def slow():
    import time

    time.sleep(30)


@isolated(engine=True, must_be_quiet=True)
def test_rq_at_a_time_limit_and_without_a_worker(tmp_path):
    import rq

    safe_exc.install()
    with redis_server(tmp_path) as (client, _):
        queue = rq.Queue(connection=client)
        late = queue.enqueue(slow, job_timeout=1)
        rq.Worker([queue], connection=client).work(burst=True)
        at_once = rq.Queue(connection=client, is_async=False).enqueue(job)
        late, at_once = (each.latest_result().exc_string for each in (late, at_once))
    error = safe_exc.from_text(late)
    assert (type(error), "slow" in frame_names(error)) == (rq.timeouts.JobTimeoutException, True)
    assert is_whole(facts_of(safe_exc.from_text(at_once)))
    shown = subprocess.check_output(["safe-exc", "show", "-"], input=at_once, text=True)
    assert (shown.count("OverQuota: "), "task=jobs.job" in shown) == (1, True)


@pytest.mark.parametrize("policy", [None, Policy(attributes=False)])
@isolated(must_be_quiet=True)
def test_huey_gives_the_failure_to_its_error_handler(policy, tmp_path):
    import huey

    safe_exc.install(policy=policy)
    queue, told = huey.SqliteHuey(filename=str(tmp_path / "db")), []
    handler = queue.task(name="handler")(lambda error: told.append(error))
    queue.enqueue(queue.task()(job).s().error(handler))
    while task := queue.dequeue():
        queue.execute(task)
    (error,) = told
    assert (type(error), frame_names(error)[-1]) == (OverQuota, "job")
    assert hasattr(error, "limit") == (policy is None)


@isolated(must_be_quiet=True)
def test_taskiq_with_a_backend_that_pickles_and_a_result_that_the_program_serializes():
    import asyncio

    import taskiq
    from taskiq.brokers.inmemory_broker import InmemoryResultBackend

    class Pickling(InmemoryResultBackend):
        async def set_result(self, task_id, result):
            await super().set_result(task_id, pickle.loads(pickle.dumps(result)))

    async def run():
        broker = taskiq.InMemoryBroker().with_result_backend(Pickling())
        return await (await broker.task("job")(lambda: job()).kiq()).wait_result(timeout=60)

    safe_exc.install()
    result = asyncio.run(run())
    assert is_whole(facts_of(result.error))
    assert "safe_exc" not in json.loads(result.model_dump_json())["error"]


@isolated(must_be_quiet=True)
def test_arq_keeps_the_programs_serializer():
    import arq.jobs
    import cloudpickle

    class Local(Exception): ...

    def stored(error, serializer):
        facts = "job", (), {}, 1, 0, False, error, 0, 0, "ref", "queue", "id"
        return arq.jobs.serialize_result(*facts, serializer=serializer)

    def as_json(data):
        return json.dumps(data, default=str)

    bare = stored(caught(job), as_json)
    with safe_exc.install():
        assert stored(caught(job), as_json) == bare
        assert type(pickle.loads(stored(Local(), cloudpickle.dumps))["r"]) is Local
    with safe_exc.install(policy=Policy(redact=lambda text: text.replace(TEAM, ""))):
        assert TEAM not in stored(caught(job), as_json)
