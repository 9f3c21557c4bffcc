import importlib
import os
import sys
import time

import pytest
from celery_worker import running_worker
from helpers import caught, isolated, python, succeeds, text_of
from modes import MODES, load_work

pytestmark = pytest.mark.full


def worker(folder, mode, serializer):
    folder.mkdir(exist_ok=True)
    os.environ.update(
        SAFE_EXC_FOLDER=str(folder), SAFE_EXC_SERIALIZER=serializer, SAFE_EXC_MODE=mode
    )
    return running_worker("celery_app")


def get(result):
    return result.get(60, interval=0.02)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@MODES
@pytest.mark.parametrize("serializer", ["json", "pickle"])
@isolated(engine=True)
def test_prefork_worker(mode, serializer, tmp_path):
    with worker(tmp_path, mode, serializer):
        work, tasks = load_work(mode), importlib.import_module("celery_app")
        names = [name for name in work.NAMES if name != "context_hidden"]  # A store drops that.
        for name, result in [(name, tasks.fail.delay(name)) for name in names]:
            work.assert_whole(name, caught(get, result))
        assert text_of(caught(get, result)).count("(task=fail") == 1
        work.assert_whole("awkward_constructor", caught(get, tasks.retries.delay()))
        assert (tmp_path / "retries").read_text() == "xx"
        assert get(tasks.retries_itself.delay()) is True
        ignored = tasks.ignored.delay()
        caught(get, tasks.fail.apply_async(["classic"], link_error=tasks.on_error.s()))
        eventually(lambda: (tmp_path / "errback").exists() and (tmp_path / "errback").read_text())
        assert (tmp_path / "errback").read_text() == "LookupError: no such shard"
        assert ignored.state == "SET_ASIDE"


BARE_CLIENT = """
import os, sys
os.environ["SAFE_EXC_MODE"] = "bare"
import celery_app
for name in sys.argv[1:]:
    result = celery_app.fail.delay(name).get(60, interval=0.02, propagate=False)
    print(type(result).__name__, result.args[:1])
"""


@isolated(engine=True)
def test_client_without_hooks_reads_json_as_it_did(tmp_path):
    names = [
        "classic",
        "awkward_constructor",
        "os_error",
        "local_class",
        "constructor_that_formats",
    ]
    seen = []
    for mode in ("bare", "install"):
        with worker(tmp_path / f"{tmp_path.name}-{mode}", mode, "json"):
            seen.append(succeeds(python("-c", BARE_CLIENT, *names)))
    assert seen[0] == seen[1]
    assert seen[0].startswith("LookupError ('no such shard',)")


@pytest.mark.parametrize("accepted", [["json"], ["json", "pickle"]])
@isolated(engine=True)
def test_result_imports_a_class_only_where_pickle_is_accepted(tmp_path, accepted):
    import celery

    import safe_exc

    safe_exc.install()
    (tmp_path / "lazy_errors.py").write_text("class Lazy(Exception): pass")
    sys.path.append(str(tmp_path))
    app = celery.Celery(backend=f"file://{tmp_path}", accept_content=accepted)
    stored = app.backend.prepare_exception(KeyError("k"))
    stored["safe_exc"]["exceptions"][0].update({"module": "lazy_errors", "class": "Lazy"})
    assert type(app.backend.exception_to_python(stored)).__name__ == "Lazy"
    assert ("lazy_errors" in sys.modules) == ("pickle" in accepted)
    stored["safe_exc"]["version"] = 99
    assert type(app.backend.exception_to_python(stored)) is KeyError
