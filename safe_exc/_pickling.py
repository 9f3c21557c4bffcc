"""The reducers that run inside other people's pickles."""

from __future__ import annotations

import sys
from types import TracebackType

from . import _registry
from ._classes import Made
from ._frames import reduce_traceback
from ._picklers import dialect_of_caller, identity_of_caller
from ._reducing import own_reduction
from ._shipment import Shipment
from ._simple import reduce_simple
from ._survey import Survey

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from ._format import Reduction

# For each dump that is part way through a graph: the answers for that graph's exceptions.
_in_progress: dict[int, dict[int, Any]] = {}


class _Window:
    """Pickled last in a graph. Until then, or until the dump is abandoned, its answers hold."""

    __slots__ = ("caller", "outer")

    def __init__(self) -> None:
        self.caller: int | None = None

    def open(self, caller: int, reductions: dict[int, Any]) -> None:
        self.caller, self.outer = caller, _in_progress.get(caller)
        _in_progress[caller] = reductions

    def close(self) -> None:
        if self.caller is not None:
            if self.outer is None or self.caller not in _in_progress:
                _in_progress.pop(self.caller, None)
            else:
                _in_progress[self.caller] = self.outer
            self.caller = self.outer = None

    __del__ = close

    def __reduce_ex__(self, protocol: object) -> Reduction:
        self.close()
        return tuple, ()


def reduce_exception(exc: BaseException) -> Any:
    try:
        caller = sys._getframe(1)
    except ValueError:  # Called from C, with no Python beneath.
        caller = None
    return reduce_for(exc, caller)


def reduce_for(exc: BaseException, caller: FrameType | None) -> Any:
    if _in_progress:
        planned = _in_progress.get(identity_of_caller(caller))
        if planned is not None and id(exc) in planned:
            return planned[id(exc)]
    if caller is not None and caller.f_globals.get("__name__") == "copy":
        # ``copy`` reads the same table, and must get what it got before.
        return (_registry.displaced_reducer(type(exc)) or own_reduction)(exc)
    reduction = reduce_simple(exc, caller, reduce_exception)
    return _reduce_graph(exc, caller) if reduction is None else reduction


def _reduce_graph(exc: BaseException, caller: FrameType | None) -> Any:
    dialect = dialect_of_caller(caller)

    def routes(cls: type) -> bool:
        reducer = dialect.table.get(cls)
        if reducer is None:
            return cls.__reduce_ex__ is Made.__reduce_ex__  # type: ignore[comparison-overlap]
        return reducer is reduce_exception or reducer is reduce_traceback

    shipment = Shipment(Survey(exc, dialect, routes, sealed=False))
    if shipment.is_safe_as_it_is():
        return own_reduction(exc)
    window = _Window()
    reduction = shipment.reduction(window)
    if shipment.reductions:
        window.open(identity_of_caller(caller), shipment.reductions)
    return reduction


def register(cls: type, *, lasting: bool) -> None:
    _registry.claim(cls, reducer_for(cls), lasting=lasting)


def reducer_for(cls: type) -> Any:
    return reduce_traceback if cls is TracebackType else reduce_exception


def register_every_exception() -> None:
    seen: set[int] = set()
    pending: list[type] = [BaseException]
    while pending:
        cls = pending.pop()
        if id(cls) not in seen:
            seen.add(id(cls))
            pending += type.__subclasses__(cls)
            # Our own classes need no entry, which would keep them alive, unless tblib made one.
            if Made not in cls.__mro__ or cls in _registry.table:
                register(cls, lasting=False)
