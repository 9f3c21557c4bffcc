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
_CLOUDPICKLES = "cloudpickle", "ray.cloudpickle", "joblib.externals.cloudpickle"
_RELAYS = "dill._dill", *(f"{x}.cloudpickle{end}" for x in _CLOUDPICKLES for end in ("", "_fast"))
INSTALLED.callers.update(dict.fromkeys(_RELAYS, "relay"))

# All that cloudpickle's own ``reducer_override`` names. It then only reduces classes and functions.
_USUAL_NAMES = {
    *("type", "issubclass", "isinstance", "types", "FunctionType", "TypeError", "NotImplemented"),
    *("_class_reduce", "_function_reduce"),
}


def _ask_us(pickler: type, patch: Patch) -> None:
    displaced = getattr(pickler, "reducer_override", None)
    if hasattr(displaced, DISPLACED):  # It inherits ours.
        patch.needless()
        return
    cares_for: tuple[type, ...] = () if displaced is None else (object,)
    # Sparing it the other objects saves a call for each. But a fork, such as Beam's, may need them.
    if type(displaced) is FunctionType and set(displaced.__code__.co_names) == _USUAL_NAMES:
        cares_for = type, FunctionType
    patch.attribute(pickler, "reducer_override", reducer_override(displaced, cares_for))


@hook("multiprocessing queues", "multiprocessing.reduction")
@hook("billiard", "billiard.reduction")
def forking_pickler(module: Any, patch: Patch) -> None:
    _ask_us(module.ForkingPickler, patch)


@hook("classes in {module}", "*cloudpickle")
def cloudpickle(module: Any, patch: Patch) -> None:
    if not is_cloudpickle(module):
        patch.needless()
        return
    _ask_us(module.CloudPickler, patch)


@hook("source in {module}", "*cloudpickle", side="caller")
def remember_code(module: Any, patch: Patch) -> None:
    """So that a task from a script or a notebook arrives with its source. No pickle changes."""
    table = module.CloudPickler._dispatch_table if is_cloudpickle(module) else {}
    if (original := table.get(CodeType)) is None:  # A fork may reduce code in some other way.
        patch.needless()
        return

    def reduce_code(code: CodeType) -> Any:
        or_else(None, remember, code)
        return original(code)

    patch.item(table, CodeType, reduce_code)


@hook("dill", "dill")
def dill(module: Any, patch: Patch) -> None:
    _ask_us(module.Pickler, patch)
