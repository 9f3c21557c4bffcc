"""What Celery's own tracer stores, and what its client reads back."""

import collections
import contextlib
import json
import logging
import sqlite3
import warnings

import pytest
from failures import QuotaError, awkward_constructor
from helpers import caught, frame_names, isolated, raised, without_safe_exc

import safe_exc
from safe_exc._model import capture

pytestmark = pytest.mark.full
SERIALIZERS = pytest.mark.parametrize("serializer", ["json", "pickle"])
SECRET = "hunter" + "2x9"


def run(body, serializer="json", backend="cache+memory://", prepare=None, policy=None):
    """Run a task as a worker does, and give its result."""
    import celery.app.trace

    safe_exc.install(policy=policy)
    logging.disable()
    warnings.simplefilter("ignore")
    warnings.filterwarnings("always", "safe_exc")
    app = celery.Celery(broker="memory://", backend=backend)
    app.conf.update(result_serializer=serializer, result_accept_content=[serializer])

    @app.task(name="job", bind=True, shared=False)
    def task(self):
        return body(self)

    if prepare is not None:
        prepare(app)
    request = {"id": "7", "called_directly": False, "delivery_info": {}}
    celery.app.trace.build_tracer("job", task, app=app)("7", (), {}, request)
    return app.AsyncResult("7")


def fail(exc):
    def body(_task):
        raise exc

    return body


def stored(result):
    data = result.backend.get(result.backend.get_key_for_task(result.id))
    return data if isinstance(data, bytes) else data.encode()


@pytest.mark.floor
@SERIALIZERS
@isolated(engine=True)
def test_failure_is_whole_and_labelled(serializer):
    got = caught(run(lambda _: awkward_constructor(), serializer).get)
    assert (type(got), got.limit, frame_names(got)[-1]) == (QuotaError, 5, "awkward_constructor")
    assert safe_exc.origin(got).labels.items() >= {"task": "job", "task_id": "7"}.items()
    assert safe_exc.install().hooks["celery"] == "hooked"


@SERIALIZERS
@isolated(engine=True)
def test_celerys_own_path_runs_when_ours_raises(serializer):
    capture.read_state = None
    result = run(lambda _: int("x"), serializer)
    assert (type(result.result), b"safe_exc._" in stored(result)) == (ValueError, False)


@SERIALIZERS
@isolated(engine=True)
def test_error_outside_the_task(serializer):
    def refuse_successes(app):
        store = app.backend._store_result

        def flaky(task_id, result, state, *args, **options):
            if state == "SUCCESS":
                raise ConnectionError("the store is down")
            return store(task_id, result, state, *args, **options)

        app.backend._store_result = flaky

    result = run(lambda _: 1, serializer, prepare=refuse_successes)
    assert (result.state, type(result.result)) == ("FAILURE", ConnectionError)


@SERIALIZERS
@pytest.mark.parametrize("refusal", ["abort, 'too long'", "ignore"])
@isolated(engine=True)
def test_store_that_refuses_gets_a_smaller_document(serializer, refusal):
    def limit(app):
        assert app.AsyncResult("makes the table").state == "PENDING"
        with sqlite3.connect("results.db") as db:
            db.execute(
                "create trigger size before update on celery_taskmeta "
                f"when length(new.result) > 65535 begin select raise({refusal}); end"
            )

    exc = raised(ValueError("502"), body="x" * 100_000, status=502)
    got = run(fail(exc), serializer, "db+sqlite:///results.db", limit).result
    assert (type(got), got.status, type(got.body)) == (ValueError, 502, safe_exc.Placeholder)


@SERIALIZERS
@isolated(engine=True)
def test_store_that_refuses_that_too_gets_celerys_own_fields(serializer):
    def refuse_ours(app):
        store = app.backend.set

        def choosy(key, value, *args, **options):
            if (b"safe_exc._wire" if type(value) is bytes else '"safe_exc": {') in value:
                raise OSError("refused")
            return store(key, value, *args, **options)

        app.backend.set = choosy

    result = run(lambda _: int("x"), serializer, prepare=refuse_ours)
    assert (type(result.result), safe_exc.origin(result.result)) == (ValueError, None)


@SERIALIZERS
@isolated(engine=True)
def test_retry_keeps_the_error(serializer):
    def body(task):
        global Late

        class Late(QuotaError): ...

        raise task.retry(exc=Late("ann", limit=5))

    result = run(body, serializer)
    assert (result.state, type(result.result), result.result.limit) == ("RETRY", Late, 5)


Point = collections.namedtuple("Point", "x y")


class Client:
    def __init__(self, name):
        self.name = name


class Declined(Exception):
    def __init__(self, token, x):
        super().__init__(token, x)
        self.token, self.point, self.client, self.tries = token, Point(x, 0), Client("shop"), 0


class Halt(BaseException):
    pass


@isolated(engine=True)
def test_json_has_what_the_constructor_builds():
    exc = Declined("t-1", 4)
    exc.tries = 3
    got = run(fail(exc)).result
    assert (got.token, got.point.x, got.client.name, got.tries) == ("t-1", 4, "shop", 3)
    backend = run(lambda _: 1).backend
    got = backend.exception_to_python(backend.prepare_exception(raised(Halt("now"), step=2)))
    assert (type(got), got.step, frame_names(got)[-1]) == (Halt, 2, "throw")


def hide_the_login(_task):
    try:
        raise ConnectionError(f"login {SECRET} refused")
    except ConnectionError:
        raise RuntimeError("the database is unavailable") from None


@SERIALIZERS
@isolated(engine=True)
def test_suppressed_context_is_stored_only_on_request(serializer):
    assert SECRET.encode() not in stored(run(hide_the_login, serializer))
    asked = run(hide_the_login, serializer, policy=safe_exc.Policy(suppressed=True))
    assert type(asked.result.__context__) is ConnectionError


@isolated(engine=True)
def test_hidden_sql_parameters_are_not_stored():
    import sqlalchemy

    def insert(_task):
        with sqlalchemy.create_engine("sqlite://", hide_parameters=True).begin() as db:
            db.exec_driver_sql("create table users (name unique, word)")
            db.exec_driver_sql("insert into users values (?, ?)", [("ann", SECRET)] * 2)

    result = run(insert)
    assert isinstance(result.result, sqlalchemy.exc.IntegrityError)
    assert SECRET.encode() not in stored(result)


@SERIALIZERS
@isolated(engine=True)
def test_redact_reaches_celerys_own_fields(serializer):
    policy = safe_exc.Policy(redact=lambda text: text.replace(SECRET, "[gone]"))
    data = stored(run(fail(KeyError(SECRET, Client(SECRET))), serializer, policy=policy))
    assert SECRET.encode() not in data
    meta = json.loads(data) if serializer == "json" else without_safe_exc(data)
    assert "[gone]" in meta["traceback"]
    assert "[gone]" in repr(meta["result"])


@SERIALIZERS
@isolated(engine=True)
def test_store_that_is_down_is_tried_no_more_often_than_bare(serializer):
    tries = []

    def refuse(*_):
        tries.append(None)
        raise ConnectionError("the store is down")

    def count_tries():
        tries.clear()
        with contextlib.suppress(ConnectionError):
            run(
                fail(KeyError()),
                serializer,
                prepare=lambda app: setattr(app.backend, "set", refuse),
            )
        return len(tries)

    with safe_exc.integrations.unhooked():
        bare = count_tries()
    assert count_tries() == bare > 0


@SERIALIZERS
@pytest.mark.parametrize("newer", ["STARTED", "SUCCESS", "REVOKED"])
@isolated(engine=True)
def test_state_that_came_after_a_large_failure_is_not_overwritten(serializer, newer):
    def race(app):
        store = app.backend._store_result

        def then_another_worker(task_id, result, state, *args, **options):
            stored = store(task_id, result, state, *args, **options)
            app.backend._store_result = store
            store(task_id, None, newer)
            return stored

        app.backend._store_result = then_another_worker

    assert run(fail(ValueError("x" * 100_000)), serializer, prepare=race).state == newer


@isolated(engine=True)
def test_exception_prepared_for_pickle_is_an_exception():
    backend = run(lambda _: 1, "pickle").backend
    assert type(backend.prepare_exception(raised(KeyError()))) is KeyError
