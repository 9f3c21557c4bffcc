"""One switch covers each engine's workers, whose tasks know nothing of safe_exc."""

import functools
import json
import os
import pickle
import sys

import pytest
import unaware
from celery_worker import running_worker
from helpers import isolated, python, succeeds
from ray_cluster import local_ray
from unaware import SECRET, assert_whole, outcome

import safe_exc
from safe_exc import Policy

pytestmark = pytest.mark.full

HIDING = Policy(redact=unaware.hide)
SWITCH = {"SAFE_EXC": "1", "SAFE_EXC_POLICY": json.dumps({"redact": "unaware:hide"})}


def in_joblib(task):
    from joblib import Parallel, delayed

    return outcome(lambda: Parallel(n_jobs=2)([delayed(task)()])[0])


def joblib_workers():
    from joblib.externals.loky import reusable_executor

    return set(reusable_executor._executor._processes)


@pytest.mark.floor
@isolated(engine=True)
def test_joblibs_reused_workers_follow_the_parent():
    assert not in_joblib(unaware.is_covered)
    workers = joblib_workers()
    with safe_exc.install():
        assert not in_joblib(safe_exc.status).policy
        with safe_exc.install(policy=HIDING):
            assert in_joblib(safe_exc.status).policy == HIDING
        assert not in_joblib(safe_exc.status).policy
    assert not in_joblib(unaware.is_covered)
    with safe_exc.install(policy=HIDING):
        assert joblib_workers() == workers  # Only until a task fails: joblib then starts new ones.
        assert_whole(in_joblib(unaware.log_in))
        assert_whole(in_joblib(functools.partial(unaware.in_process, "loky", unaware.log_in)))


def in_dask(task):
    from distributed import Client

    with Client(n_workers=1, host="127.0.0.1", dashboard_address=None) as client:
        first = outcome(lambda: client.submit(task).result(60))
        client.restart()
        return first, outcome(lambda: client.submit(task).result(60))


@isolated(engine=True)
def test_local_dask_cluster_follows_install():
    with safe_exc.install(policy=HIDING):
        for error in in_dask(unaware.log_in):
            assert_whole(error)


@pytest.mark.parametrize(
    "name", ["billiard", pytest.param("multiprocess", marks=pytest.mark.heavy)]
)
@isolated
def test_copies_of_multiprocessing_follow_install(name):
    library = __import__(name)
    assert not unaware.in_process("spawn", unaware.is_covered, library)
    safe_exc.install(policy=HIDING)
    assert_whole(unaware.in_process("spawn", unaware.log_in, library))


@pytest.mark.parametrize(
    ("module", "name"),
    [("ray", "ray"), ("distributed", "dask"), ("celery.app.trace", "celery"), ("joblib", "joblib")],
)
def test_engine_that_loads_the_package_is_hooked(module, name):
    source = f"import {module}, safe_exc; print(safe_exc.status().hooks[{name!r}])"
    variables = {"SAFE_EXC": "1", "COVERAGE_PROCESS_CONFIG": ""}
    result = python("-c", source, variables=variables, engine=True)
    assert (succeeds(result), result.stderr) == ("hooked\n", "")


@isolated(engine=True, variables=SWITCH, must_be_quiet=True)
def test_variable_covers_joblib_and_dask():
    for error in in_joblib(unaware.log_in), *in_dask(unaware.log_in):
        assert_whole(error)


@isolated(engine=True, variables=SWITCH, must_be_quiet=True)
def test_variable_covers_ray():
    with local_ray(cpus=1) as (ray, _):
        assert_whole(outcome(lambda: ray.get(ray.remote(unaware.log_in).remote(), timeout=90)))


@isolated(engine="ray", must_be_quiet=True)
def test_rays_runtime_env_covers_workers_whose_driver_is_not_switched_on():
    with local_ray(cpus=1) as (ray, _):
        task = ray.remote(unaware.log_in)
        bare = outcome(lambda: ray.get(task.remote(), timeout=90))
        covered = task.options(runtime_env={"env_vars": SWITCH})
        assert_whole(outcome(lambda: ray.get(covered.remote(), timeout=90)))
    assert (isinstance(bare, unaware.LoginError), SECRET in str(bare)) == (False, True)


APP = """
import celery, unaware
app = celery.Celery()
app.config_from_object("celeryconfig")
log_in = app.task(unaware.log_in)
"""


@pytest.mark.parametrize("serializer", ["json", "pickle"])
@isolated(engine=True, variables=SWITCH, must_be_quiet=True)
def test_variable_covers_celery(serializer, tmp_path):
    (tmp_path / "plain_app.py").write_text(APP)
    sys.path.append(str(tmp_path))
    os.environ.update(SAFE_EXC_FOLDER=str(tmp_path), SAFE_EXC_SERIALIZER=serializer)
    import plain_app

    with running_worker("plain_app", cwd=tmp_path):
        assert_whole(outcome(lambda: plain_app.log_in.delay().get(timeout=90)))


@isolated(engine=True, variables=SWITCH, must_be_quiet=True)
def test_variable_covers_a_failure_that_dask_carries_as_a_value():
    for error in in_dask(functools.partial(outcome, unaware.plain_failure)):
        assert str(error) == "bad password [password]"


def has_frames_after_plain_pickle():
    return pickle.loads(pickle.dumps(outcome(unaware.plain_failure))).__traceback__ is not None


@isolated(engine="ray", variables=SWITCH, must_be_quiet=True)
def test_variable_in_rays_driver_leaves_its_workers_plain_pickle_alone():
    with local_ray() as (ray, _):
        assert_whole(outcome(lambda: ray.get(ray.remote(unaware.log_in).remote(), timeout=90)))
        assert_whole(ray.get(ray.remote(outcome).remote(unaware.log_in)))
        task = ray.remote(has_frames_after_plain_pickle)
        assert not ray.get(task.remote())
        safe_exc.install()
        assert ray.get(task.remote())
