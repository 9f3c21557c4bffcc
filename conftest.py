"""Every test starts with no hook in place, whatever ran before it."""

import sys

import pytest

from safe_exc._model import reducers
from safe_exc._pickle import reducer
from safe_exc._policy import rules
from safe_exc._runtime import install, registry


@pytest.fixture(autouse=True)
def _no_hooks_left_behind():
    """Some hooks last for the life of a process, so there is no public way to remove them."""
    yield
    install._active.clear()
    install._policy_time = install._drivers_time = 0
    rules.set_installed_policy(None)
    registry._listening = False
    registry.set_installed(False)
    reducers._installed.update(reducers._lasting)
    reducers._lasting.clear()
    reducer.set_installed(False)


@pytest.fixture(autouse=True)
def _tracer_stays():
    """pdb removes the trace function as it quits, which would end the measuring of coverage."""
    tracer = sys.gettrace()
    yield
    sys.settrace(tracer)
