"""A loguru logger drags its sinks along, and a file or a queue cannot travel."""

from __future__ import annotations

import importlib
import operator
import pickle
import sys
from typing import TYPE_CHECKING, Any

from .._format import Call
from .._picklers import Dialect, Discard, dialect_of_caller
from .._registry import table
from .._values import Salvage

if TYPE_CHECKING:
    from ._patch import Patch


def fall_back(module: Any, patch: Patch) -> None:
    logger = module.logger

    def reduce_logger(obj: Any) -> Any:
        dialect = dialect_of_caller(sys._getframe(0).f_back)
        # Only for cloudpickle: deepcopy, and pickling for a new process, need the sinks themselves.
        if not _is_cloudpickle(dialect) or _travels(obj._core, dialect):
            return obj.__reduce_ex__(4)
        return _own_logger(obj, dialect) if obj is not logger else _lookup("logger")

    patch.item(table, type(logger), reduce_logger)
    # See the fallback work before it is reported.
    rebuilt = pickle.loads(pickle.dumps(Call(_own_logger(logger.bind(check=1), Dialect()))))
    if rebuilt._core is not logger._core or rebuilt._options[-1].get("check") != 1:
        raise RuntimeError("a logger cannot be rebuilt with its context")


def _is_cloudpickle(dialect: Dialect) -> bool:
    return "cloudpickle" in str(getattr(dialect.override, "__module__", ""))


def _travels(obj: object, dialect: Dialect) -> bool:
    try:
        dialect.pickler(Discard(), dialect.reduce).dump(obj)
    except Exception:  # ``diagnose`` says why; here the receiver's own sinks take over.
        return False
    return True


def _lookup(path: str) -> tuple[Any, ...]:
    return operator.attrgetter(path), (Call((importlib.import_module, ("loguru",))),)


def _own_logger(obj: Any, dialect: Dialect) -> tuple[Any, ...]:
    """Names only loguru and the standard library, unless a bound value needs a placeholder."""
    salvage = Salvage(dialect, None)
    options = salvage.carry(obj._options)[0]
    salvage.close()
    state = {**vars(obj), "_core": Call(_lookup("logger._core")), "_options": options}
    return object.__new__, (type(obj),), state
