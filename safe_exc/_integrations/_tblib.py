"""tblib's ``install()`` overwrites ``copyreg`` entries, and Dask calls it on every failure."""

import copyreg
import types
from typing import Any

from .._model.reducers import GENERIC_PACKAGES
from .._pickle.reducer import register_beneath
from ..integrations import Patch, hook

GENERIC_PACKAGES.add("tblib")


@hook("tblib", "tblib.pickling_support")
def yield_to_us(module: Any, patch: Patch) -> None:
    if module.copyreg is not copyreg:
        raise TypeError("it does not register through copyreg")
    beneath = types.SimpleNamespace(**{**vars(copyreg), "pickle": register_beneath})
    patch.attribute(module, "copyreg", beneath)
