"""Every hook finds what it patches, on the oldest version of each engine and on the newest."""

import importlib
import warnings

import pytest
from helpers import isolated

import safe_exc

pytestmark = pytest.mark.full

# The modules to import, and the hooks that must then be in place.
ENGINES = {
    "ray": (["ray", "ray.util.multiprocessing"], ["ray", "ray.util.multiprocessing"]),
    "dask": (["distributed", "dask.multiprocessing"], ["dask", "tblib"]),
    "celery": (
        ["celery.app.trace", "celery.backends.rpc", "celery.result", "billiard.reduction"],
        ["celery", "billiard"],
    ),
    "joblib": (["joblib"], ["joblib", "multiprocessing", "concurrent.futures"]),
}
RAY_LIBRARIES = (
    ["ray.tune", "ray.train.trainer", "ray.serve._private.replica", "ray.util.client.worker"],
    ["ray.tune", "ray.train", "ray.serve", "ray.util.client"],
)
QUEUES = (
    ["rq", "dramatiq.results", "huey", "taskiq.receiver", "arq", "temporalio.worker"],
    ["rq", "dramatiq", "huey", "taskiq", "arq", "temporalio"],
)
CASES = [
    *(pytest.param(*each, marks=pytest.mark.floor, id=name) for name, each in ENGINES.items()),
    pytest.param(*RAY_LIBRARIES, marks=[pytest.mark.heavy, pytest.mark.floor], id="ray libraries"),
    pytest.param(*QUEUES, marks=pytest.mark.heavy, id="queues"),
]


@pytest.mark.parametrize("install_first", [True, False])
@pytest.mark.parametrize(("modules", "names"), CASES)
@isolated(engine=True, must_be_quiet=True)
def test_no_hook_warns(modules, names, install_first):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        if install_first:
            safe_exc.install(crashes=True)
        for module in modules:
            importlib.import_module(module)
        hooks = safe_exc.install(crashes=True).hooks
    assert [str(each.message) for each in warned if "safe_exc" in str(each.message)] == []
    assert hooks == dict.fromkeys([*hooks, *names], "hooked"), hooks
