"""Every test starts with no hook in place, whatever ran before it."""

import sys

import pytest

from safe_exc._installed import INSTALLED
from safe_exc._model import reducers
from safe_exc._runtime import registry


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """``-m "not full"`` replaces the default ``-m "not heavy"``, and must leave those out too."""
    for item in items:
        if item.get_closest_marker("heavy"):
            item.add_marker("full")


@pytest.fixture(autouse=True)
def _no_hooks_left_behind():
    """Some hooks last for the life of a process, so there is no public way to remove them."""
    yield
    INSTALLED.installations.clear()
    INSTALLED.problems.clear()
    INSTALLED.crashes.clear()
    INSTALLED.policy, INSTALLED.policy_time, INSTALLED.drivers_time = None, 0, 0
    INSTALLED.is_listening = INSTALLED.has_marks = False
    INSTALLED.lasting.clear()
    registry.bring_up_to_date()
    reducers.release_installed()


@pytest.fixture(autouse=True)
def _tracer_stays():
    """pdb removes the trace function as it quits, which would end the measuring of coverage."""
    tracer = sys.gettrace()
    yield
    sys.settrace(tracer)
