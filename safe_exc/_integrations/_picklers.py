"""Picklers that can ask us about every exception, even of a class defined after ``install()``."""

from types import FunctionType
from typing import Any

from .._installed import INSTALLED
from .._pickle.embedded import reducer_override
from .._pickle.picklers import DISPLACED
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


@hook("dill", "dill")
def dill(module: Any, patch: Patch) -> None:
    _ask_us(module.Pickler, patch)
