"""Hook the engines when ``SAFE_EXC`` or ``SAFE_EXC_CRASHES`` is set, as the other variables say.

This runs as the package is imported, which may be in the middle of the program's own imports.
The module that a policy names may be one of those, or not be on ``sys.path`` yet. So it is imported
when the policy is first needed, and until then the policy in force withholds all text.
"""

import importlib
import os
import sys
from collections.abc import Mapping

from .._installed import INSTALLED, Options
from .._policy import setting
from .._util.attempt import Caught, warn
from .._util.cpython import is_importing
from .._util.lock import LOCK
from . import registry
from .install import FROM_ENVIRONMENT, activate

# The line in ``safe_exc_start.pth`` has the same values for "off".
OFF = "", "0", "false", "no", "off"
ON = "1", "true", "yes", "on"
EXCLUDE, HOOKS = "SAFE_EXC_EXCLUDE", "SAFE_EXC_HOOKS"
_SWITCHES = "SAFE_EXC", "SAFE_EXC_CRASHES"
START_MODULE = "_safe_exc_start"


def _ours_among(variables: Mapping[str, str]) -> dict[str, str]:
    names = *_SWITCHES, setting.POLICY_VARIABLE, EXCLUDE, HOOKS
    return {name: value for name in names if (value := variables.get(name, "").strip())}


def _value_of(variable: str) -> str:
    return INSTALLED.variables.get(variable, "").lower()


def _names_in(variable: str) -> list[str]:
    return [*filter(None, map(str.strip, INSTALLED.variables.get(variable, "").split(",")))]


def is_on() -> bool:
    """``SAFE_EXC_CRASHES`` is enough by itself, but ``SAFE_EXC=0`` switches all of it off."""
    return (_value_of("SAFE_EXC") or _value_of("SAFE_EXC_CRASHES")) not in OFF


def policy_setting() -> setting.Setting:
    return setting.read_setting(INSTALLED.variables.get(setting.POLICY_VARIABLE, ""))


def install_if_asked() -> None:
    """What a variable said as Python started holds, whatever the program has done to it since."""
    at_start = getattr(sys.modules.get(START_MODULE), "VARIABLES", {})
    INSTALLED.variables = _ours_among(os.environ) | _ours_among(at_start)
    _obey()


def follow_variables(parents: dict[str, str]) -> None:
    """Run by a child's pickle. It takes each of its parent's variables that it lacks itself."""
    variables = _ours_among(parents) | INSTALLED.variables
    if variables != INSTALLED.variables:
        INSTALLED.variables = variables
        _obey()


follow_variables.__module__ = "safe_exc._entrypoint"


def _obey() -> None:
    if not is_on():
        return
    for variable in _SWITCHES:
        if _value_of(variable) not in (*ON, *OFF):  # It counts as on: a policy may depend on that.
            given = INSTALLED.variables[variable]
            warn(f"safe_exc is on, but {variable} takes 1 or 0, and got {given!r}")
    policy = policy_setting()
    _put_in_force(policy)
    INSTALLED.complete_policy = None if policy.name is None else _NamedPolicy(policy).complete
    for module in _names_in(HOOKS):
        try:
            importlib.import_module(module)
        except (Exception, SystemExit) as error:  # A script may exit as it is imported.
            _note_mistake(
                f"{HOOKS} names {module!r}, which does not import ({Caught(error).reason})"
            )
    for name in registry.unknown_among(_names_in(EXCLUDE)):
        _note_mistake(f"{EXCLUDE} names {name!r}, but status() lists no such library")


def _note_mistake(mistake: str) -> None:
    if mistake not in INSTALLED.mistakes:
        INSTALLED.mistakes.append(mistake)
        warn(f"safe_exc is on, but {mistake}")


def _put_in_force(given: setting.Setting) -> None:
    crashes = _value_of("SAFE_EXC_CRASHES") not in OFF
    options = Options(crashes=crashes, excluded=frozenset(_names_in(EXCLUDE)))
    with LOCK:
        is_new = given.problem not in (None, INSTALLED.problems.get(FROM_ENVIRONMENT))
        activate(FROM_ENVIRONMENT, options, given.policy, given.problem)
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
