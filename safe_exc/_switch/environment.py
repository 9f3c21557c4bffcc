"""Hook the engines when one of the switches is set, as the other variables say.

This runs as the package is imported, which may be in the middle of the program's own imports.
The module that a policy names may be one of those, or not be on ``sys.path`` yet. So it is imported
when the policy is first needed, and until then the policy in force withholds all text.
"""

import dataclasses
import functools
import importlib
import os
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._hooks import registry
from .._installed import INSTALLED, Options
from .._log.failures import VARIABLE as LOG
from .._log.failures import names_a_place, place_for
from .._policy.policy import OFF_SWITCHES, Policy
from .._util.attempt import Caught, attempt, or_else, shorten, warn
from .._util.cpython import is_importing
from .._util.lazy import lazy_pattern
from .._util.lock import LOCK
from .install import FROM_ENVIRONMENT, activate

# The line in ``safe_exc_start.pth`` has the same values for "off".
OFF = "", "0", "false", "no", "off"
ON = "1", "true", "yes", "on"
EXCLUDE, HOOKS = "SAFE_EXC_EXCLUDE", "SAFE_EXC_HOOKS"
_SWITCHES = "SAFE_EXC", "SAFE_EXC_CRASHES"
START_MODULE = "_safe_exc_start"


# THE POLICY'S VARIABLE
#
# Read the text of ``SAFE_EXC_POLICY``. A mistake in it must never let more text leave.

POLICY_VARIABLE = "SAFE_EXC_POLICY"

_NAME = lazy_pattern(r"\w+(\.\w+)*:\w+(\.\w+)*")
_FIELDS = [field.name for field in dataclasses.fields(Policy)]
# See `redaction.withholds_all`.
_WITHHOLD = f"<withheld: see {POLICY_VARIABLE}>".format
# What stands for a value that we cannot read.
_STRICTEST = {**dict.fromkeys(OFF_SWITCHES, False), "source": "none"}
# These keep nothing back, and can conflict with the fields that do.
_LOOSENING = "public_names", "labels", "origin_note"


class Setting(NamedTuple):
    """What ``SAFE_EXC_POLICY`` says.

    While there is a `problem` or a `name`, the policy withholds all text.
    """

    policy: Policy | None
    problem: str | None = None
    # The ``module:name`` that has yet to be imported, and whether it is only the ``redact``.
    name: str | None = None
    names_redact: bool = False


def read_setting(text: str) -> Setting:
    """Parse the variable's text. This imports nothing that it names: `with_import` does that."""
    text = text.strip()
    if not text:
        return Setting(None)
    if _NAME.fullmatch(text):
        return Setting(Policy(redact=_WITHHOLD), name=text)
    given = attempt(_json_object, text)
    if isinstance(given, Caught):
        expected = "a JSON object or module:name"
        return _bad({}, f"it takes {expected}, but got {shorten(text, 40)!r} ({given.reason})")
    fields, problems = {}, []
    for name, value in given.items():
        if (problem := _problem_with(name, value)) is None:
            fields[name] = value
        else:
            problems.append(problem)
            if name in _STRICTEST:
                fields[name] = _STRICTEST[name]
    if problems:
        return _bad(fields, "; ".join(problems))
    redact = fields.get("redact")
    try:
        policy = Policy(**{**fields, "redact": redact and _WITHHOLD})
    except ValueError as error:
        return _bad(fields, str(error))
    return Setting(policy, name=redact, names_redact=True)


def _json_object(text: str) -> dict[str, Any]:
    import json  # Only now, since every worker waits for what we import.

    given = json.loads(text, object_pairs_hook=_each_name_once)
    if not isinstance(given, dict):
        raise TypeError("it is not an object")
    return {name: value for name, value in given.items() if value is not None}


def _each_name_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"{name!r} is there twice")
        fields[name] = value
    return fields


def _problem_with(name: str, value: Any) -> str | None:
    if name not in _FIELDS:
        return f"there is no field {name!r}, only {', '.join(_FIELDS)}"
    if name == "redact":
        is_name = isinstance(value, str) and _NAME.fullmatch(value)
        return None if is_name else f'redact takes "module:name", but got {value!r}'
    try:
        Policy(**{name: value})
    except (TypeError, ValueError) as error:
        return str(error)
    return None


def _bad(fields: dict[str, Any], problem: str) -> Setting:
    kept = {name: value for name, value in fields.items() if name not in _LOOSENING}
    return Setting(Policy(**{**kept, "redact": _WITHHOLD}), f"{POLICY_VARIABLE} is bad: {problem}")


def with_import(setting: Setting, *, may_wait: bool = True) -> Setting:
    """Return `setting` with what it names, or else with the problem. It can then be tried again.

    Without `may_wait`, a module that another thread is still importing is taken as it is.
    """
    if setting.name is None or setting.policy is None:
        return setting
    module_name, _, path = setting.name.partition(":")
    try:
        module = None if may_wait else sys.modules.get(module_name)
        module = module or importlib.import_module(module_name)
        found: Any = functools.reduce(getattr, path.split("."), module)
        if setting.names_redact and callable(found):
            return Setting(dataclasses.replace(setting.policy, redact=found))
        if not setting.names_redact and isinstance(found, Policy):
            return Setting(found)
        expected = "a function" if setting.names_redact else "a safe_exc.Policy"
        reason = f"is not {expected}, but a {type(found).__name__}"
    except (RecursionError, MemoryError):
        raise  # It says nothing about the name.
    except (Exception, SystemExit) as error:  # A script may exit as it is imported.
        reason = f"does not import ({Caught(error).reason})"
    subject = f"redact {setting.name!r}" if setting.names_redact else repr(setting.name)
    return setting._replace(problem=f"{POLICY_VARIABLE} is bad: {subject} {reason}")


# OBEYING THE VARIABLES


def _ours_among(variables: Mapping[str, str]) -> dict[str, str]:
    names = *_SWITCHES, POLICY_VARIABLE, EXCLUDE, HOOKS, LOG
    return {name: value for name in names if (value := variables.get(name, "").strip())}


def _value_of(variable: str) -> str:
    return INSTALLED.variables.get(variable, "").lower()


def _names_in(variable: str) -> list[str]:
    return [*filter(None, map(str.strip, INSTALLED.variables.get(variable, "").split(",")))]


def is_on() -> bool:
    """Whether the switch is on. Asking for crashes or a log is enough, unless ``SAFE_EXC=0``."""
    switches = ("SAFE_EXC",) if _value_of("SAFE_EXC") else ("SAFE_EXC_CRASHES", LOG)
    return any(_value_of(each) not in OFF for each in switches)


def _has_a_log() -> bool:
    return _value_of(LOG) not in OFF and names_a_place(_value_of(LOG))


def policy_setting() -> Setting:
    return read_setting(INSTALLED.variables.get(POLICY_VARIABLE, ""))


def install_if_asked() -> None:
    """Obey the variables as Python found them, whatever the program has done to them since."""
    start = sys.modules.get(START_MODULE)
    INSTALLED.variables = _ours_among(os.environ) | _ours_among(getattr(start, "VARIABLES", {}))
    if is_on() and _has_a_log():
        given, folder = INSTALLED.variables[LOG], getattr(start, "FOLDER", "")
        place = INSTALLED.variables[LOG] = or_else(given, place_for, given, folder)
        if place != given == os.environ.get(LOG, "").strip():
            os.environ[LOG] = place  # A worker may start in another folder.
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
    if _value_of(LOG) not in OFF and not _has_a_log():
        _note_mistake(f"{LOG} takes a folder or stderr, and got {INSTALLED.variables[LOG]!r}")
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


def _put_in_force(given: Setting) -> None:
    crashes = _value_of("SAFE_EXC_CRASHES") not in OFF
    logs = frozenset([INSTALLED.variables[LOG]] if _has_a_log() else [])
    options = Options(crashes=crashes, excluded=frozenset(_names_in(EXCLUDE)), logs=logs)
    with LOCK:
        is_new = given.problem not in (None, INSTALLED.problems.get(FROM_ENVIRONMENT))
        activate(FROM_ENVIRONMENT, options, given.policy, given.problem)
    if is_new:
        warn(f"safe_exc withholds all text, since {given.problem}")


class _NamedPolicy:
    def __init__(self, given: Setting) -> None:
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
        found = with_import(self.given, may_wait=self.has_begun)
        if found.problem is None:
            _put_in_force(found)
            INSTALLED.complete_policy = None
        elif not is_importing(sys.modules.get(self.module)) and INSTALLED.complete_policy:
            self.failed_with_path = list(sys.path)
            _put_in_force(found)
