"""A loguru logger drags its sinks along, and a file or a queue cannot travel."""

import copyreg
import importlib
import operator
import pickle
from typing import Any

from .._pickle.caller import traits_of_caller
from .._pickle.picklers import PLAIN, PicklerTraits
from .._pickle.salvage import Salvage
from .._pickle.steps import Call, portable
from .._util.attempt import Caught, attempt
from .._util.cpython import current_frame
from ..integrations import Patch, hook


@hook("loguru", "loguru")
def fall_back(module: Any, patch: Patch) -> None:
    logger = module.logger

    def reduce_logger(obj: Any) -> Any:
        traits = traits_of_caller(current_frame().f_back)
        # Only for cloudpickle: deepcopy, and pickling for a new process, need the sinks themselves.
        if not _is_cloudpickle(traits) or _travels(obj._core, traits):
            return obj.__reduce_ex__(4)
        return _own_logger(obj, traits) if obj is not logger else _lookup("logger")

    patch.item(copyreg.dispatch_table, type(logger), reduce_logger)
    # See the fallback work before it is reported.
    rebuilt = pickle.loads(pickle.dumps(Call(_own_logger(logger.bind(check=1), PLAIN))))
    if rebuilt._core is not logger._core or rebuilt._options[-1].get("check") != 1:
        raise RuntimeError("a logger cannot be rebuilt with its context")


def _is_cloudpickle(traits: PicklerTraits) -> bool:
    return any("cloudpickle" in base.__module__ for base in traits.cls.__mro__)


def _travels(obj: object, traits: PicklerTraits) -> bool:
    return not isinstance(attempt(traits.trial_pickler(traits.reduce).dump, obj), Caught)


def _lookup(path: str) -> tuple[Any, ...]:
    return operator.attrgetter(path), (Call((importlib.import_module, ("loguru",))),)


def _own_logger(obj: Any, traits: PicklerTraits) -> tuple[Any, ...]:
    """Names only loguru and the standard library, unless a bound value needs a placeholder."""
    salvage = Salvage(traits, portable)
    options = salvage.carry(obj._options)[0]
    salvage.close()
    state = {**vars(obj), "_core": Call(_lookup("logger._core")), "_options": options}
    return object.__new__, (type(obj),), state
