"""Picklers that can ask us about every exception, even of a class defined after ``install()``."""

from types import CodeType, FunctionType
from typing import Any

from .._installed import INSTALLED
from .._pickle.embedded import reducer_override
from .._pickle.picklers import DISPLACED
from .._traceback.sent import remember
from .._util.attempt import or_else
from ..integrations import Patch, hook
from .streams import is_cloudpickle

INSTALLED.python_picklers.update(["dill", "multiprocess"])
_RELAYS = "cloudpickle.cloudpickle", "cloudpickle.cloudpickle_fast", "dill._dill"
INSTALLED.callers.update(dict.fromkeys(_RELAYS, "relay"))


def _ask_us(pickler: type, patch: Patch) -> None:
    displaced = getattr(pickler, "reducer_override", None)
    if not hasattr(displaced, DISPLACED):
        cares_for: tuple[type, ...] = () if displaced is None else (object,)
        if getattr(displaced, "__module__", "").endswith("cloudpickle.cloudpickle"):
            cares_for = type, FunctionType
        patch.attribute(pickler, "reducer_override", reducer_override(displaced, cares_for))


@hook("multiprocessing queues", "multiprocessing.reduction")
@hook("billiard", "billiard.reduction")
def forking_pickler(module: Any, patch: Patch) -> None:
    _ask_us(module.ForkingPickler, patch)


@hook("classes in {module}", "*cloudpickle")
def cloudpickle(module: Any, patch: Patch) -> None:
    if is_cloudpickle(module):
        _ask_us(module.CloudPickler, patch)


@hook("source in {module}", "*cloudpickle", side="caller")
def remember_code(module: Any, patch: Patch) -> None:
    """So that a task from a script or a notebook arrives with its source. No pickle changes."""
    if is_cloudpickle(module):
        table = module.CloudPickler._dispatch_table
        original = table[CodeType]

        def reduce_code(code: CodeType) -> Any:
            or_else(None, remember, code)
            return original(code)

        patch.item(table, CodeType, reduce_code)


@hook("dill", "dill")
def dill(module: Any, patch: Patch) -> None:
    _ask_us(module.Pickler, patch)
