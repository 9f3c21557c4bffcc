"""tblib's ``install()`` overwrites ``copyreg`` entries, and Dask calls it on every failure."""

from __future__ import annotations

import copyreg
import types
from typing import TYPE_CHECKING, Any

from .._pickling import reducer_for
from .._registry import register_beneath

if TYPE_CHECKING:
    from ._patch import Patch


def yield_to_us(module: Any, patch: Patch) -> None:
    if module.copyreg is not copyreg:
        raise TypeError("it does not register through copyreg")
    patch.attribute(
        module, "copyreg", types.SimpleNamespace(**{**vars(copyreg), "pickle": _register})
    )


def _register(cls: type, reducer: Any) -> None:
    register_beneath(cls, reducer, reducer_for(cls))
