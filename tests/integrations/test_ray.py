import asyncio
import io
import logging
import os
import pickle
import sys
import time

import pytest
from failures import QuotaError, awkward_constructor, frozen, os_error
from helpers import (
    caught,
    frame_names,
    isolated,
    printed,
    python,
    succeeds,
    through_dumps,
    through_json,
    through_pickle,
)
from library_failures import pydantic_invalid
from ray_cluster import local_ray

import safe_exc

pytestmark = pytest.mark.full
EVERY_MODE = pytest.mark.parametrize("mode", ["entrypoint", "install", "driver"])


def assert_classic(error):
    assert isinstance(error, LookupError)
    assert type(error.cause) is LookupError
    assert type(error.cause.__cause__) is type(error.__cause__) is ValueError
    assert frame_names(error.cause)[-1] == "classic"


@EVERY_MODE
@isolated(engine="ray")
def test_tasks_actors_and_generators(mode):
    with local_ray(mode) as (ray, work):
        task = ray.remote(lambda name: work.fail(name))
        for name in work.NAMES:
            error = caught(ray.get, task.remote(name))
            work.assert_whole(name, error.cause)
            assert isinstance(error, type(error.cause).__mro__[name == "unpicklable_values"]), name

        @ray.remote(num_cpus=0)
        @work.guard
        class Actor:
            def run(self):
                work.fail("classic")

        @ray.remote(num_cpus=0)
        @work.guard
        class AsyncActor:
            async def run(self):
                work.fail("classic")

            async def stream(self):
                yield 1
                work.fail("classic")

        @ray.remote
        @work.guard
        def stream():
            yield 1
            work.fail("classic")

        @ray.remote
        @work.guard
        def relay(refs):
            return ray.get(refs[0]) if isinstance(refs, list) else refs

        actor, async_actor, failed = Actor.remote(), AsyncActor.remote(), task.remote("classic")
        last = [list(each.remote())[-1] for each in (stream, async_actor.stream)]
        relayed = relay.remote(failed), relay.remote([failed])
        for ref in (actor.run.remote(), async_actor.run.remote(), *last, *relayed):
            assert_classic(caught(ray.get, ref))
        for each, name in ((actor, "Actor"), (async_actor, "AsyncActor")):
            labels = safe_exc.origin(caught(ray.get, each.run.remote())).labels
            assert (labels["actor"], labels["actor_id"]) == (name, each._actor_id.hex())
        first = safe_exc.origin(caught(ray.get, failed))
        assert safe_exc.origin(caught(ray.get, relayed[1])) == first


@pytest.mark.parametrize("mode", ["entrypoint", "driver"])
@isolated(engine="ray")
def test_control_flow_is_as_before(mode, tmp_path):
    with local_ray(mode) as (ray, work):

        @ray.remote(retry_exceptions=[QuotaError], max_retries=3)
        @work.guard
        def flaky():
            return work.count_call(tmp_path / "calls") == 3 or awkward_constructor()

        @ray.remote
        @work.guard
        def slow():
            work.count_call(tmp_path / "started")
            for _ in range(6000):
                time.sleep(0.01)

        @ray.remote(num_cpus=0)
        @work.guard
        class Leaver:
            def leave(self):
                ray.actor.exit_actor()

        @ray.remote(num_cpus=0)
        @work.guard
        class AsyncLeaver:
            async def leave(self):
                ray.actor.exit_actor()

        @ray.remote(num_cpus=0)
        @work.guard
        class Stillborn:
            def __init__(self):
                awkward_constructor()

            def leave(self):
                pass

        assert ray.get(flaky.remote()) is True
        running = slow.remote()
        while not (tmp_path / "started").exists():
            time.sleep(0.05)
        ray.cancel(running)
        assert isinstance(caught(ray.get, running), ray.exceptions.TaskCancelledError)
        for cls in (Leaver, AsyncLeaver, Stillborn):
            actor = cls.remote()
            error = caught(ray.get, actor.leave.remote())
            assert isinstance(error, ray.exceptions.RayActorError), repr(error)
        assert "team-a is over 5" in str(error)
        work.assert_whole("awkward_constructor", error.__cause__)
        assert printed(error).count("QuotaError: team-a is over 5") == 1


@isolated(engine="ray")
def test_the_error_that_the_caller_catches():
    import pydantic

    with local_ray("driver") as (ray, _):
        run = ray.remote(lambda func: func())
        error = caught(ray.get, run.remote(os_error))
        assert isinstance(error, FileNotFoundError)
        assert (error.errno, error.filename, error.filename2) == (2, "missing/a", "missing/b")
        assert safe_exc.origin(error).pid != os.getpid()
        document = safe_exc.to_dict(error)
        for copy in (
            safe_exc.sanitize(error),
            safe_exc.from_dict(document),
            safe_exc.loads(safe_exc.dumps(error)),
        ):
            assert isinstance(copy, FileNotFoundError)
            assert isinstance(copy, ray.exceptions.RayTaskError)
            assert (str(copy), copy.errno, copy.cause.errno) == (str(error), 2, 2)
            assert safe_exc.origin(copy) == safe_exc.origin(error)
        assert caught(ray.get, run.remote(frozen)).field == "age"
        invalid = caught(ray.get, run.remote(pydantic_invalid))
        assert isinstance(invalid, pydantic.ValidationError)
        assert invalid.error_count() == 1


DRIVER = """
import os, threading
import safe_exc
safe_exc.install()
import ray

class Shortfall(Exception):
    def __init__(self, *, ref):
        self.ref, self.lock = ref, threading.Lock()

@ray.remote
def task():
    raise Shortfall(ref=ray.put("resolved"))

@ray.remote
class Actor:
    def run(self):
        raise Shortfall(ref=ray.put("resolved"))

ray.init(os.environ["SAFE_EXC_TEST_RAY"])
actor = Actor.remote()
for ref in (task.remote(), actor.run.remote()):
    try:
        ray.get(ref)
    except Shortfall as error:
        print(type(error.cause) is Shortfall, ray.get(error.ref))
"""


def test_class_and_tasks_in_the_drivers_main(tmp_path):
    (tmp_path / "driver.py").write_text(DRIVER)
    assert succeeds(python(tmp_path / "driver.py", engine="ray")).count("True resolved") == 2


@pytest.mark.slow
@isolated(engine=True)
def test_worker_that_lacks_safe_exc_runs_as_before(tmp_path):
    (tmp_path / "safe_exc.py").write_text("raise ModuleNotFoundError('safe_exc')")
    safe_exc.install()
    os.environ["PYTHONPATH"] = str(tmp_path)
    import ray

    ray.init(address="local", num_cpus=1, include_dashboard=False, object_store_memory=10**8)
    task = ray.remote(lambda text: (int(text), "safe_exc" in sys.modules))
    assert ray.get(task.remote("4")) == (4, False)
    error = caught(ray.get, task.remote("x"))
    assert (isinstance(error, ValueError), safe_exc.origin(error)) == (True, None)
    ray.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["entrypoint", "driver"])
@isolated(engine="ray")
def test_ray_data_map(mode):
    with local_ray(mode) as (ray, work):
        import ray.data

        error = caught(
            ray.data.range(2).map(work.guard(lambda row: awkward_constructor())).take_all
        )
        assert (type(error.__cause__), error.__cause__.limit) == (QuotaError, 5)
        assert frame_names(error.__cause__)[-1] == "awkward_constructor"


@pytest.mark.slow
@isolated(engine="ray")
def test_2000_mixed_tasks():
    with local_ray("entrypoint") as (ray, work):
        task, outcomes = ray.remote(max_retries=0)(work.mixed), []
        for ref in [task.remote(number) for number in range(2000)]:
            try:
                outcomes.append(ray.get(ref))
            except ray.exceptions.RayTaskError as error:
                outcomes.append(error.cause)
        work.assert_all_accounted_for(outcomes, workers=2)


class Tee:
    def __init__(self, stream):
        self.stream = stream

    def __getattr__(self, name):
        return getattr(self.stream, name)


@isolated(engine="ray")
def test_logger_and_streams_after_a_tee(tmp_path):
    from loguru import logger

    with local_ray() as (ray, _):
        log, old, stream = logger.bind(job=7), sys.stderr, logging.StreamHandler().stream
        sys.stdout, sys.stderr = Tee(sys.stdout), Tee(sys.stderr)

        def train():
            records = []
            log.add(lambda message: records.append(message.record["extra"]))
            log.info("training")
            return records

        holders = train, lambda: old is sys.stderr, lambda: stream is sys.stderr
        for func in holders:
            assert "not opened for reading" in str(caught(ray.remote(func).remote))
            (culprit,) = safe_exc.diagnose(func, pickler=ray.cloudpickle)
            assert culprit.type is type(old)
        path = safe_exc.diagnose(train, pickler=ray.cloudpickle)[0].path
        assert path == "train -> closure 'log' -> ._core.handlers[0]._sink._stream"
        assert safe_exc.install().hooks["streams in ray.cloudpickle"] == "hooked"
        assert ray.get([ray.remote(func).remote() for func in holders]) == [
            [{"job": 7}],
            True,
            True,
        ]
        logger.add(tmp_path / "log")
        assert ray.get(ray.remote(train).remote()) == [{"job": 7}]


@pytest.mark.floor
@pytest.mark.parametrize("mode", ["broken", "driver"])
@isolated(engine="ray")
def test_task_and_constructor(mode):
    with local_ray(mode) as (ray, work):

        @ray.remote(num_cpus=0)
        class Starter:
            def __init__(self, name):
                work.fail(name)

            def ready(self): ...

        task = ray.remote(lambda name: work.fail(name))
        for name in ["os_error"] if mode == "broken" else ["classic", "frozen", "fails_to_load"]:
            error = caught(ray.get, task.remote(name))
            assert isinstance(error, type(error.cause))
            work.assert_as_the_mode_says(name, error.cause, "FileNotFoundError")
            actor = Starter.remote(name)
            died = caught(ray.get, actor.ready.remote())
            assert isinstance(died, ray.exceptions.ActorDiedError)
            assert (
                died.__cause__ is None
                if mode == "broken"
                else died.__cause__.args == error.cause.args
            )


@isolated(engine="ray")
def test_caught_error_travels_onward_with_its_labels():
    with local_ray("driver") as (ray, work):
        ref = ray.remote(lambda: work.fail("awkward_constructor")).remote()
        error = caught(ray.get, ref)
        returned = ray.get(ray.remote(lambda refs: [caught(ray.get, refs[0])]).remote([ref]))
        for got in (*ray.get(ray.put([error])), *returned, pickle.loads(pickle.dumps(error))):
            assert (isinstance(got, QuotaError), got.limit, str(got)) == (True, 5, str(error))
        labels = safe_exc.origin(error).labels
        assert (labels["task_id"], "lambda" in labels["task"]) == (ref.task_id().hex(), True)

        def fail():
            raise ValueError("caf\udce9.csv")

        assert caught(ray.get, ray.remote(max_retries=0)(fail).remote()).cause.args == (
            "caf\udce9.csv",
        )


UNCAUGHT = """
import os, ray, safe_exc
safe_exc.install(policy=safe_exc.Policy(origin_note=True))
ray.init(os.environ["SAFE_EXC_TEST_RAY"])

@ray.remote
def inner():
    raise {}("row " + "refused") from KeyError("first " + "cause")

try:
    ray.get(ray.remote(lambda: ray.get(inner.remote())).remote())
except Exception as error:
    assert "first " + "cause" in str(error)
    raise
"""


@pytest.mark.parametrize("cls", ["ValueError", "Exception"])
def test_uncaught_failure_prints_each_cause_once(tmp_path, cls):
    (tmp_path / "driver.py").write_text(UNCAUGHT.format(cls))
    text = python(tmp_path / "driver.py", engine="ray").stderr
    assert [text.count(x) for x in ("first cause", "row refused", "Raised on")] == [1, 1, 1], text


@isolated(engine="ray")
def test_drivers_policy_reaches_its_workers():
    policy = safe_exc.Policy(
        redact=lambda text: text.replace("team-a", "[team]"), labels={"run": 7}
    )
    safe_exc.install(policy=policy)
    with local_ray() as (ray, _):
        error = caught(ray.get, ray.remote(awkward_constructor).remote())
        assert (error.user, safe_exc.origin(error).labels["run"]) == ("[team]", 7)
        assert "team-a" not in printed(error) + str(error) + repr(error.cause)


def because_of(cause):
    raise RuntimeError("the job failed") from cause


@pytest.mark.parametrize("mode", ["entrypoint", "driver"])
@isolated(engine="ray")
def test_caught_error_keeps_its_fields_wherever_it_goes_next(mode):
    with local_ray(mode) as (ray, work):
        task = ray.remote(num_cpus=0)(lambda name: work.fail(name))

        @ray.remote
        @work.guard
        def relay(name, wraps):
            try:
                ray.get(task.remote(name))
            except Exception as error:
                if wraps:
                    because_of(error)
                raise

        def through_the_store(error):
            return ray.get(ray.put([error]))[0]

        for name, field, value in ("awkward_constructor", "limit", 5), ("os_error", "errno", 2):
            error = caught(ray.get, task.remote(name))
            error.attempt = 3
            outer = caught(because_of, error)
            if mode == "entrypoint":  # This process has not installed, so Ray would drop any cause.
                outer = safe_exc.sanitize(outer)
            for send in (through_dumps, through_pickle, through_json, through_the_store):
                for got in (send(send(error)), send(outer).__cause__):
                    assert isinstance(got, type(error.cause)), send
                    assert (getattr(got, field), got.attempt) == (value, 3), send
            assert not hasattr(error.cause, "attempt")
            assert getattr(caught(ray.get, relay.remote(name, False)), field) == value
            assert getattr(caught(ray.get, relay.remote(name, True)).__cause__, field) == value


@pytest.mark.floor
@isolated(engine="ray")
def test_install_and_policy_that_come_after_the_first_call():
    with local_ray() as (ray, _):
        task = ray.remote(awkward_constructor)

        @ray.remote(num_cpus=0)
        class Actor:
            def run(self):
                awkward_constructor()

        def texts():
            actor = Actor.remote()
            errors = [caught(ray.get, ref) for ref in (task.remote(), actor.run.remote())]
            return [getattr(error, "user", None) for error in errors]

        assert texts() == [None, None]
        safe_exc.install()
        assert texts() == ["team-a", "team-a"]
        policy = safe_exc.Policy(redact=lambda text: text.replace("team-a", "[team]"))
        with safe_exc.install(policy=policy):
            assert texts() == ["[team]", "[team]"]
        assert texts() == ["team-a", "team-a"]


@isolated(engine="ray")
def test_async_actor_never_gives_another_tasks_id():
    with local_ray("driver") as (ray, _):

        @ray.remote
        class Parser:
            waiting = 0

            async def parse(self):
                self.waiting += 1
                while self.waiting < 3:
                    await asyncio.sleep(0.01)
                raise KeyError

        parser = Parser.remote()
        for ref in [parser.parse.remote() for _ in range(3)]:
            labels = safe_exc.origin(caught(ray.get, ref)).labels
            assert (labels["actor"], labels.get("task_id")) == ("Parser", None)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["entrypoint", "driver"])
@isolated(engine="ray")
def test_compiled_graph(mode):
    with local_ray(mode) as (ray, work):
        from ray.dag import InputNode

        @ray.remote(num_cpus=0)
        @work.guard
        class Stage:
            def run(self, name):
                return name and work.fail(name)

        first, second = Stage.remote(), Stage.remote()
        ray.get([stage.run.remote(None) for stage in (first, second)])
        with InputNode() as given:
            graph = second.run.bind(first.run.bind(given)).experimental_compile()
        for name in ("classic", "awkward_constructor", "unpicklable_values", "os_error"):
            error = caught(ray.get, graph.execute(name), timeout=60)
            work.assert_whole(name, error.cause)
            assert error.__cause__ is error.cause.__cause__
        assert (error.errno, error.filename) == (2, "missing/a")
        graph.teardown()


def every_printers_text(error):
    from IPython.core.ultratb import VerboseTB
    from rich.console import Console
    from rich.traceback import Traceback
    from sentry_sdk.utils import event_from_exception

    info = type(error), error, error.__traceback__
    console = Console(file=io.StringIO(), width=300)
    console.print(Traceback.from_exception(*info, width=300, extra_lines=0))
    return [
        printed(error),
        VerboseTB(theme_name="nocolor", include_vars=False).text(*info),
        console.file.getvalue(),
        str(pytest.ExceptionInfo.from_exception(error).getrepr(style="short")),
        str(event_from_exception(error)[0]["exception"]["values"][-1]["value"]),
    ]


@isolated(engine="ray")
def test_error_has_the_tasks_frames_and_prints_them_once():
    with local_ray("driver") as (ray, _):

        @ray.remote
        def parse_row(pid=None):
            error = ValueError("bad " + "row")
            vars(error).update({"pid": pid} if pid else {})
            raise error from KeyError("the " + "cause")

        @ray.remote
        def load():
            return ray.get(parse_row.remote())

        error, nested = caught(ray.get, parse_row.remote()), caught(ray.get, load.remote())
        assert frame_names(error)[-3:] == ["get_objects", "<worker>", "parse_row"]
        assert frame_names(nested)[-4:] == ["<worker>", "load", "<worker>", "parse_row"]
        for each in error, nested:
            for text in every_printers_text(each):
                assert text.count("bad row") == 1, text
                assert max(map(text.count, ["the cause", "raise error from"])) <= 1, text
            assert safe_exc.fingerprint(each) == safe_exc.fingerprint(
                safe_exc.from_text(printed(each))
            )
        assert pytest.ExceptionInfo.from_exception(error).match("in parse_row")
        assert "in parse_row" in printed(error.with_traceback(None))

        assert (error.pid, error.function_name[-9:]) == (safe_exc.origin(error).pid, "parse_row")
        assert caught(ray.get, parse_row.remote("the task's own")).pid == "the task's own"
        assert "traceback_str" not in vars(through_dumps(error).cause)
