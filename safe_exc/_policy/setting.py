"""Read the text of ``SAFE_EXC_POLICY``. A mistake in it must never let more text leave."""

import dataclasses
import functools
import importlib
import sys
from typing import Any, NamedTuple

from .._util.attempt import Caught, attempt, shorten
from .._util.lazy import lazy_pattern
from .policy import OFF_SWITCHES, Policy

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
    """While there is a `problem` or a `name`, the policy withholds all text."""

    policy: Policy | None
    problem: str | None = None
    # The ``module:name`` that has yet to be imported, and whether it is only the ``redact``.
    name: str | None = None
    names_redact: bool = False


def read_setting(text: str) -> Setting:
    """This imports nothing that the text names. `with_import` does that."""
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
    """`setting` with what it names, or else with the problem. Then it can be tried again.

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
