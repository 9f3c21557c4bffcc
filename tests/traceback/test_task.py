"""A task's own name and fingerprint, and the tools that are told of them."""

import io
import json
import socket
import threading
from concurrent.futures import ProcessPoolExecutor

import pytest
from dying import QUICK
from helpers import caught, isolated, raised, text_of, through_dumps, through_json, through_pickle

import safe_exc
from safe_exc import Policy, fingerprint


def resize(row=0):
    return {}[row]


def crop():
    return resize()


class Model:
    def predict(self):
        resize()


def by_executor(task):
    with ProcessPoolExecutor(1, QUICK) as pool:
        return pool.submit(task).result(60)


def by_pool(task):
    with QUICK.Pool(1) as pool:
        return pool.starmap(task, [()])


def by_two_pools():
    return by_executor(resize)


@isolated
def test_one_bug_has_one_fingerprint_by_any_route():
    bare = caught(by_executor, resize)
    safe_exc.install()
    live = [caught(by_executor, resize), caught(by_pool, resize), caught(by_executor, by_two_pools)]
    assert len({*map(fingerprint, live)}) == 3
    routes = through_dumps, through_json, lambda error: safe_exc.from_text(text_of(error))
    copies = [route(error) for error in live[:2] for route in routes]
    recipe = safe_exc.from_text(
        'Traceback (most recent call last):\n  File "test_task.py", line 1, in resize\nKeyError'
    )
    ours = {fingerprint(error, task_only=True) for error in (bare, *live, *copies)}
    assert ours == {fingerprint(recipe)}
    assert {safe_exc.origin(error).task for error in (*live, *copies)} == {"resize"}
    assert fingerprint(caught(by_pool, crop), task_only=True) not in ours


@pytest.mark.parametrize(
    ("file", "is_the_tasks"),
    [
        ("/venv/lib/python3.12/site-packages/celery/app/trace.py", False),
        ("C:\\Python312\\Lib\\concurrent\\futures\\process.py", False),
        ("/opt/spark/python/lib/pyspark.zip/pyspark/worker.py", False),
        ("python/ray/_raylet.pyx", False),
        ("/usr/lib64/python3.13t/asyncio/tasks.py", False),
        ("/home/ray/app.py", True),
        ("/srv/app/celery.py", True),
        ("/venv/lib/python3.12/site-packages/torch/nn/module.py", True),
        ("/venv/lib/python3.12/site-packages/rayon/io.py", True),
    ],
)
def test_which_files_are_an_engines(file, is_the_tasks):
    def of(*files):
        frames = "".join(f'  File "{each}", line 1, in run\n' for each in files)
        text = f"Traceback (most recent call last):\n{frames}KeyError"
        return fingerprint(safe_exc.from_text(text), task_only=True)

    assert (of(file, "job.py") != of("job.py")) == is_the_tasks


@isolated
def test_the_tasks_name():
    safe_exc.install()
    where = safe_exc.origin(caught(by_executor, Model().predict))
    assert (where.task.endswith("predict"), where.labels) == (True, {})
    assert f"task={where.task!r}" in repr(where)
    assert safe_exc.loads(safe_exc.dumps(raised(KeyError(), at=where))).at.task == where.task
    assert safe_exc.origin(caught(by_executor, json.loads)).task is None  # It never began.
    assert safe_exc.origin(through_pickle(caught(resize))).task is None
    with safe_exc.install(policy=Policy(labels={"task": "nightly"})):
        assert safe_exc.origin(caught(by_executor, resize)).task == "nightly"


@pytest.mark.parametrize("width", [None, 40, 120])
@isolated
def test_text_names_the_worker_by_its_frame(width):
    import rich.console
    import rich.traceback

    safe_exc.install(policy=Policy(labels={"key": "('resize-5f', 0)", "task": "resize"}))
    error, file = caught(by_executor, resize), io.StringIO()
    drawn = rich.traceback.Traceback.from_exception(KeyError, error, error.__traceback__)
    rich.console.Console(file=file, width=width).print(drawn)
    got, sent = map(
        safe_exc.origin, (safe_exc.from_text(file.getvalue() if width else text_of(error)), error)
    )
    assert (got, got.labels, got.task) == (sent, sent.labels, "resize")


def expected_for(error):
    return {
        "worker.host": socket.gethostname(),
        "worker.pid": safe_exc.origin(error).pid,
        "worker.task": "resize",
        "worker.fingerprint": fingerprint(error, task_only=True),
    }


@pytest.mark.parametrize("is_first", [True, False])
@isolated(must_be_quiet=True)
def test_sentry(is_first):
    ours = is_first and safe_exc.install()
    import sentry_sdk

    events = []
    sentry_sdk.init("http://key@127.0.0.1:9/1", before_send=lambda event, _: events.append(event))
    ours = ours or safe_exc.install()
    error, wrapper = caught(by_executor, resize), raised(RuntimeError())
    wrapper.__cause__ = error
    for each in error, wrapper, raised(ValueError()):
        sentry_sdk.capture_exception(each)
    sentry_sdk.capture_message("no failure")
    sentry_sdk.capture_exception(caught(by_pool, resize), tags={"worker.task": "mine"})
    late = caught(by_pool, resize)
    ours.uninstall()
    sentry_sdk.capture_exception(late)
    tags = {name: str(value) for name, value in expected_for(error).items()}
    *found, own, after = (event.get("tags", {}) for event in events)
    assert (found, own["worker.task"], after) == ([tags, tags, {}, {}], "mine", {})
    assert not any("fingerprint" in event for event in events)


@isolated(must_be_quiet=True)
def test_opentelemetry():
    from opentelemetry.sdk.trace import TracerProvider

    safe_exc.install()
    error, tracer = caught(by_executor, resize), TracerProvider().get_tracer("app")
    with pytest.raises(KeyError), tracer.start_as_current_span("job") as span:  # noqa: PT012
        span.record_exception(raised(ValueError(threading.Lock())))
        span.record_exception(exception=error, attributes={"worker.task": "mine"})
        raise error
    found = [{k: v for k, v in e.attributes.items() if "worker" in k} for e in span.events]
    assert found == [{}, expected_for(error) | {"worker.task": "mine"}, expected_for(error)]


@pytest.mark.parametrize(
    ("library", "is_engines"),
    [(r"C:\Python310\lib", True), (r"C:\Python313\Lib", True), ("/srv/app/lib", False)],
)
def test_standard_library_is_known_however_windows_spells_it(library, is_engines):
    def printed_under(*files):
        frames = "".join(f'  File "{file}", line 1, in run\n' for file in files)
        failure = safe_exc.from_text(f"Traceback (most recent call last):\n{frames}KeyError: 1\n")
        return fingerprint(failure, task_only=True)

    in_a_pool = printed_under(rf"{library}\multiprocessing\pool.py", "job.py")
    assert (in_a_pool == printed_under("job.py")) == is_engines
