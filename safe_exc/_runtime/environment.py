"""Install when ``SAFE_EXC`` or ``SAFE_EXC_CRASHES`` is set, with the policy of ``SAFE_EXC_POLICY``.

This runs as the package is imported, which may be in the middle of the program's first imports.
The module that a policy names may be one of those, or not be on ``sys.path`` yet. So it is imported
when the policy is first needed, and until then the policy in force withholds all text.
"""

import os
import sys

from .._installed import INSTALLED
from .._policy import setting
from .._util.attempt import warn
from .._util.cpython import is_importing
from .._util.lock import LOCK
from .install import FROM_ENVIRONMENT, activate

# The line in ``safe_exc_start.pth`` has the same values for "off".
OFF = "", "0", "false", "no", "off"
ON = "1", "true", "yes", "on"


def _value_of(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()


def is_on() -> bool:
    """``SAFE_EXC_CRASHES`` is enough by itself, but ``SAFE_EXC=0`` switches all of it off."""
    return (_value_of("SAFE_EXC") or _value_of("SAFE_EXC_CRASHES")) not in OFF


def policy_setting() -> setting.Setting:
    return setting.read(os.environ.get(setting.VARIABLE, ""))


def install_if_asked() -> None:
    if not is_on():
        return
    for variable in "SAFE_EXC", "SAFE_EXC_CRASHES":
        if _value_of(variable) not in (*ON, *OFF):  # It counts as on: a policy may depend on that.
            warn(f"safe_exc is on, but {variable} takes 1 or 0, and got {os.environ[variable]!r}")
    given = policy_setting()
    _put_in_force(given, crashes=_value_of("SAFE_EXC_CRASHES") not in OFF)
    if given.name is not None:
        INSTALLED.complete_policy = _NamedPolicy(given).complete


def _put_in_force(given: setting.Setting, *, crashes: bool = False) -> None:
    with LOCK:
        crashes = crashes or FROM_ENVIRONMENT in INSTALLED.crashes
        is_new = given.problem not in (None, INSTALLED.problems.get(FROM_ENVIRONMENT))
        activate(FROM_ENVIRONMENT, given.policy, given.problem, crashes=crashes)
    if is_new:
        warn(f"safe_exc withholds all text, since {given.problem}")


class _NamedPolicy:
    def __init__(self, given: setting.Setting) -> None:
        self.given, self.module = given, str(given.name).partition(":")[0]
        self.has_begun = False
        self.failed_with_path: list[str] | None = None

    def complete(self) -> None:
        """Import what the policy names. This must not hold `LOCK`, which an import may need."""
        is_there = self.module in sys.modules
        if not is_there and sys.path == self.failed_with_path:
            return  # It would only run the module's code again, and fail again.
        # We wait for an import of our own on another thread. One that the program began may
        # itself be waiting for this failure.
        self.has_begun = self.has_begun or not is_there
        found = setting.with_import(self.given, may_wait=self.has_begun)
        if found.problem is None:
            _put_in_force(found)
            INSTALLED.complete_policy = None
        elif not is_importing(sys.modules.get(self.module)) and INSTALLED.complete_policy:
            self.failed_with_path = list(sys.path)
            _put_in_force(found)
