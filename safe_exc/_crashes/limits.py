"""The policies of a worker, in a form that outlives it.

The parent makes the ``WorkerDied``, and may not have the policies that the worker had: one that was
installed only there, or an entrypoint's. So the worker writes down what each of them keeps back.
"""

from collections import Counter
from collections.abc import Iterable, Set
from typing import Any

from .._installed import INSTALLED
from .._policy.policy import SOURCES, Policy, each_of, named_fields
from .names import name_of_task

# Plain data. With "functions", it holds only for a death within a function of one of those names.
Limit = dict[str, Any]

_SWITCHES = ("attributes", "frames", "origin")
# For when we cannot tell what the worker's policies were.
STRICTEST: Limit = {"frames": False, "origin": False}


def limit_of(policy: Policy | None) -> Limit:
    if policy is None:
        return {}
    fields = named_fields(policy)
    limit = {k: fields[k] for k in (*_SWITCHES, "source", "max_bytes", "labels") if k in fields}
    redact = [name_of_task(function) for function in each_of(policy.redact)]
    return limit | ({"redact": redact} if redact else {})


def limits_in_force() -> list[Limit]:
    """Entrypoints whose limits are equal share one, since a worker may have hundreds."""
    shared: dict[str, Limit] = {}
    for key, limit, function in INSTALLED.entrypoints.copy().values():
        if key not in shared:
            shared[key] = limit | {"functions": []}
        shared[key]["functions"].append(function)
    for limit in shared.values():
        if None in limit["functions"]:
            del limit["functions"]
    return [limit_of(INSTALLED.policy), *shared.values()]


def limits_that_apply(limits: Iterable[Limit], functions: Set[str] | None) -> list[Limit]:
    """This process's own, and those for a death within `functions`. None stands for any."""
    return [
        limit
        for limit in (limit_of(INSTALLED.policy), *limits)
        if functions is None or "functions" not in limit or functions & {*limit["functions"]}
    ]


def limits_as_policy(limits: list[Limit]) -> Policy:
    """Keeps back all that any of them does."""
    fields: dict[str, Any] = {
        name: False for name in _SWITCHES if any(limit.get(name) is False for limit in limits)
    }
    sources = [limit["source"] for limit in limits if "source" in limit]
    # We cannot run a ``redact`` that only the worker had, so the lines that it would see stay here.
    ours = Counter[str](limit_of(INSTALLED.policy).get("redact"))
    if any(Counter[str](limit.get("redact")) - ours for limit in limits):
        sources.append("none")
    sizes = [limit["max_bytes"] for limit in limits if "max_bytes" in limit]
    source = min(sources, key=SOURCES.index, default=None)
    return Policy(**fields, source=source, max_bytes=min(sizes, default=None))
