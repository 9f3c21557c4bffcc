"""A task that went by value, to a worker which cannot read its source."""

import json
import linecache
import pickle
import traceback

import cloudpickle
import pytest
from helpers import caught, elsewhere, isolated, python, succeeds

import safe_exc
from safe_exc import Policy

CELL = "def score(row):\n    # above\n    return [{top} / weight for weight in row]\n"


def cell(name, top):
    """Define a function as a notebook does."""
    source, names = CELL.format(top=top), {"__name__": "__main__"}
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    exec(compile(source, name, "exec"), names)
    return names["score"]


def run(tasks, fields):
    errors, policy = [caught(pickle.loads(task), [0]) for task in tasks], Policy(**fields)
    return [
        (safe_exc.dumps(exc, policy=policy), json.dumps(safe_exc.to_dict(exc, policy=policy)))
        for exc in errors
    ]


def last_frames(tasks, **fields):
    """For each task, by pickle and then by JSON."""
    for data, text in elsewhere(run, tasks, fields):
        for got in safe_exc.loads(data), safe_exc.from_dict(json.loads(text)):
            last = traceback.extract_tb(got.__traceback__)[-1]
            yield last.filename, last.line


def test_functions_with_one_name_and_line_are_told_apart():
    with safe_exc.install():
        tasks = [cloudpickle.dumps(cell(f"<cell-{top}>", top)) for top in (11, 22)]
    expected = [(f"<cell-{n}>", f"return [{n} / weight for weight in row]") for n in (11, 22)]
    assert list(last_frames(tasks)) == [each for each in expected for _ in range(2)]


def test_the_pickle_of_a_function_does_not_change():
    bare = cloudpickle.dumps(score := cell("<cell-33>", 33))
    with safe_exc.install():
        assert cloudpickle.dumps(score) == bare


def test_code_that_this_process_never_sent_shows_nothing():
    task = cloudpickle.dumps(cell("<cell-44>", 44))
    assert list(last_frames([task])) == [("<dynamic-code>", "")] * 2


def test_source_none_holds():
    with safe_exc.install():
        task = cloudpickle.dumps(cell("<cell-55>", 55))
    assert [line for _, line in last_frames([task], source="none")] == ["", ""]


SCRIPT = """
import traceback, safe_exc
from joblib import Parallel, delayed

@safe_exc.entrypoint
def score(row):
    return 100 / row["weight"]

try:
    Parallel(2)([delayed(score)({"weight": 0})])
except ZeroDivisionError as error:
    last = traceback.extract_tb(error.__traceback__)[-1]
    print(last.filename.rpartition("/")[2], last.line)
"""


@pytest.mark.full
def test_script_on_joblib(tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    assert succeeds(python("job.py", cwd=tmp_path)) == 'job.py return 100 / row["weight"]\n'


@pytest.mark.full
@isolated(engine=True)
def test_ipython_cell_on_dask():
    from distributed import Client
    from IPython.core.interactiveshell import InteractiveShell

    safe_exc.install()
    shell = InteractiveShell.instance()
    shell.run_cell(CELL.format(top=100), store_history=True)
    score = shell.user_ns["score"]
    with Client(
        n_workers=1, memory_limit="1GB", host="127.0.0.1", dashboard_address=None
    ) as client:
        future = client.submit(score, [0])
        error = caught(future.result, 60)
    frames = traceback.extract_tb(error.__traceback__)
    assert (frames[-1].filename, frames[-1].line[:11]) == (
        score.__code__.co_filename,
        "return [100",
    )
    (mark,) = [frame.line for frame in frames if frame.name == "<worker>"]
    assert f"pid {safe_exc.origin(error).pid} (key={future.key}," in mark
