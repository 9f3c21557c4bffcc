"""An acyclic, shallow copy of an exception that any pickler can send."""

from collections.abc import Iterable
from typing import Any, TypeVar, overload

from .._model.classes import is_exception_class
from .._model.copying import copy_graph
from .._model.graph import ExceptionClasses
from .._pickle.embedded import register
from .._util.errors import require_exception

E = TypeVar("E", bound=BaseException)
Skip = type[BaseException] | Iterable[type[BaseException]]


@overload
def sanitize(exc: E, *, skip: tuple[()] = ()) -> E: ...
@overload
def sanitize(exc: BaseException, *, skip: Skip) -> BaseException: ...
def sanitize(exc: BaseException, *, skip: Skip = ()) -> BaseException:
    """Return an acyclic shallow copy of `exc` and its chain, which plain pickle can send.

    Each copy carries the traceback of its original, and `exc` is left unchanged. A wrapper of a
    class in `skip` is dropped in favour of its ``__cause__``. Only the copies pickle differently.
    """
    require_exception(exc, "sanitize")
    return sendable_copies(exc, () if skip == () else skip_classes(skip))[0]


def sendable_copies(exc: BaseException, skip: ExceptionClasses) -> list[BaseException]:
    copies = copy_graph(exc, skip)
    by_class = {id(type(copy)): copy for copy in copies}
    for copy in reversed(by_class.values()):  # The root's last, so that its entry stays longest.
        register(copy)
    return copies


def skip_classes(skip: Any) -> ExceptionClasses:
    several = isinstance(skip, Iterable) and not isinstance(skip, (type, str))
    classes = tuple(skip) if several else (skip,)
    for cls in classes:
        if not is_exception_class(cls):
            raise TypeError(f"skip takes exception classes, but got {cls!r}")
    return classes
