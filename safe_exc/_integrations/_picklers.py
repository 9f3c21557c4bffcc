"""Picklers that can ask us about every exception, even of a class defined after ``install()``."""

from types import FunctionType
from typing import Any

from .._pickle.caller import PASS_THROUGH
from .._pickle.reducer import reducer_override
from .._pickle.traits import CONSTRUCTIBLE_PACKAGES, DISPLACED
from ..integrations import Patch, hook
from .streams import is_cloudpickle

CONSTRUCTIBLE_PACKAGES.update(["dill", "multiprocess"])
PASS_THROUGH.update(["cloudpickle.cloudpickle", "cloudpickle.cloudpickle_fast", "dill._dill"])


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
