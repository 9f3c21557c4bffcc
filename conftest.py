"""Every test starts with no hook in place, whatever ran before it."""

import sys

import pytest

from safe_exc._hooks import registry
from safe_exc._installed import INSTALLED, Options
from safe_exc._model.copyreg_entries import release_installed

# These need the libraries of the ``test`` extra, but start no cluster and no broker's worker.
LIGHT = (
    "test_round_trip",
    "test_sweep",
    "test_typing",
    "test_pools",
    "test_jobs",
    "test_hooks_apply",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        # ``-m "not full"`` replaces the default ``-m``, and must leave these out too.
        if item.get_closest_marker("heavy") or item.get_closest_marker("slow"):
            item.add_marker("full")
        # All that may start an engine share one process, so that only one works at a time.
        if item.get_closest_marker("full") and item.path.stem not in LIGHT:
            item.add_marker(pytest.mark.xdist_group("engines"))
        if sys.platform == "win32" and (lacking := _lacking_on_windows(item)):
            item.add_marker(pytest.mark.skip(reason=f"Windows has no {lacking}"))


def _lacking_on_windows(item):
    if mark := item.get_closest_marker("posix"):
        return mark.args[0]
    values = getattr(getattr(item, "callspec", None), "params", {}).values()
    return next((v for v in values if type(v) is str and v in ("fork", "forkserver")), None)


@pytest.fixture(autouse=True)
def _no_hooks_left_behind():
    """Some hooks last for the life of a process, so there is no public way to remove them."""
    yield
    INSTALLED.installations.clear()
    INSTALLED.problems.clear()
    INSTALLED.options_of.clear()
    INSTALLED.options = Options()
    INSTALLED.policy, INSTALLED.policy_time, INSTALLED.drivers_time = None, 0, 0
    INSTALLED.is_listening = INSTALLED.has_worker_frames = False
    INSTALLED.lasting.clear()
    registry.bring_up_to_date()
    release_installed()


@pytest.fixture(autouse=True)
def _tracer_stays():
    """pdb removes the trace function as it quits, which would end the measuring of coverage."""
    tracer = sys.gettrace()
    yield
    sys.settrace(tracer)
