"""What a program that was started here would have in force."""

import dataclasses
import importlib
import os
import sys

from .._hooks import registry
from .._installed import INSTALLED
from .._integrations import LATER
from .._switch import environment
from .._switch.environment import POLICY_VARIABLE, with_import
from .._switch.status import status
from .._util.attempt import Caught


def print_status(*, check: bool) -> int:
    """With `check`, it fails unless a job that was started here would be covered."""
    is_on, has_started = environment.is_on(), environment.START_MODULE in sys.modules
    outdated, remarks = _import_libraries() if check and is_on else ({}, [])
    found = status()
    found = dataclasses.replace(found, hooks=found.hooks | outdated)
    if not is_on:
        # So that a policy can be checked before it is switched on.
        given = with_import(environment.policy_setting())
        found = dataclasses.replace(found, problems=tuple(filter(None, [given.problem])))
        names = INSTALLED.variables.keys() & {
            POLICY_VARIABLE,
            environment.EXCLUDE,
            environment.HOOKS,
        }
        remarks += (
            f"{name} is set, but has no effect without SAFE_EXC=1." for name in sorted(names)
        )
    elif not has_started:
        advice = "Install the package into its site-packages, and do not use -S."
        if sys.version_info >= (3, 18):
            advice = "From 3.18, Python runs no code in such a file."
        remarks.append(
            "Only a program that imports safe_exc is covered, since this Python did not run "
            f"safe_exc_start.pth. {advice}"
        )
    print(found, *remarks, sep="\n")
    has_failed = any(state.startswith("failed") for state in found.hooks.values())
    return int(bool(found.problems) or (check and (has_failed or not is_on or not has_started)))


def _import_libraries() -> tuple[dict[str, str], list[str]]:
    """Import each module that has a hook, so that the hook runs.

    Returns the state of each library that has none of those modules any more, and a remark for each
    that does not import. A job could not use that one either.
    """
    os.environ["MPI4PY_RC_INITIALIZE"] = "0"  # Outside a job, starting MPI can abort the process.
    for name, module in LATER.items():  # Only then are the rest of its hooks known.
        if not registry.is_excluded(name):
            _error_from(module)
    outdated, remarks = {}, []
    for name, modules in {**registry.modules_by_name(), "cloudpickle": ["cloudpickle"]}.items():
        if registry.is_excluded(name):
            continue
        modules = [each for each in modules if each != LATER.get(name)] or modules
        errors = [error for error in map(_error_from, modules) if error is not None]
        missing = [str(error.name) for error in errors if type(error) is ModuleNotFoundError]
        # A missing package is the library itself, or an extra that this part of it needs.
        if len(errors) < len(modules) or any("." not in each for each in missing):
            continue
        if len(missing) == len(errors):
            outdated[name] = f"failed: this version has no module {missing[0]}"
        else:
            reason = Caught(errors[0]).reason
            remarks.append(f"{name} is not checked, since it does not import ({reason}).")
    return outdated, remarks


def _error_from(module: str) -> BaseException | None:
    try:
        importlib.import_module(module)
    except (Exception, SystemExit) as error:
        return error
    return None
