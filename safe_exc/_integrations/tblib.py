"""tblib's ``install()`` overwrites ``copyreg`` entries, and Dask calls it on every failure."""

import copyreg
import types
from typing import Any

from .._installed import INSTALLED
from .._model.copyreg_entries import displaced_reducer
from .._model.placeholder import Placeholder
from .._pickle.embedded import register_for_later
from .._pickle.steps import first_loadable
from .._policy.locals import Chooser
from .._util.attempt import Caught, attempt
from .._util.text import name_of
from ..integrations import Patch, hook

INSTALLED.generic_reducers.add("tblib")


@hook("tblib", "tblib.pickling_support")
def yield_to_us(module: Any, patch: Patch) -> None:
    if module.copyreg is not copyreg:
        raise TypeError("it does not register through copyreg")
    beneath = types.SimpleNamespace(**{**vars(copyreg), "pickle": register_for_later})
    patch.attribute(module, "copyreg", beneath)


@hook("tblib", "tblib.pickling_support")
def honour_get_locals(_module: Any, patch: Patch) -> None:
    patch.item(INSTALLED.choosers, "tblib", _chooser)


def _chooser() -> Chooser | None:
    """``install(get_locals=...)`` registers a partial, which now lies beneath our reducer."""
    keywords = getattr(displaced_reducer(types.TracebackType), "keywords", {})
    get_locals = keywords.get("get_locals")
    return get_locals and Chooser(get_locals, _sealed)


def _sealed(value: object) -> object:
    kind = name_of(type(value))
    sealed = attempt(first_loadable, value, Placeholder(kind, None, "it failed to load"))
    return Placeholder(kind, None, sealed.reason) if isinstance(sealed, Caught) else sealed
