"""What the integrations have told the core about their libraries. Nothing here imports one."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .._util.attempt import or_else
from .._util.text import package_of
from .native import mro_of

# Packages and modules whose exceptions are transport or control flow, and not a task's failure.
ENGINE_PACKAGES: set[str] = set()
# By package and class name: the attributes that lead from a task object to the user's code.
TASK_BODIES: dict[tuple[str, str], tuple[str, ...]] = {}
# By package: a function that names the attributes of an exception which its library hides.
HIDING: dict[str, Callable[[Any], Iterable[str]]] = {}


def is_engines_own(cls: type) -> bool:
    return package_of(cls) in ENGINE_PACKAGES or cls.__module__ in ENGINE_PACKAGES


def wrapped_cause(exc: BaseException) -> BaseException | None:
    """The task's own exception, when `exc` is an engine's wrapper that holds it as ``.cause``."""
    cause = vars(exc).get("cause") if is_engines_own(type(exc)) else None
    return cause if isinstance(cause, BaseException) else None


def task_body(obj: object) -> object | None:
    """The user's function or class, when `obj` is an engine's task or actor object."""
    for kind in type(obj).__mro__:
        path = TASK_BODIES.get((package_of(kind), kind.__name__))
        if path is not None:
            return functools.reduce(lambda held, name: getattr(held, name, None), path, obj)
    return None


def hidden_attributes(exc: BaseException) -> Iterator[str]:
    """Those that its library has been told to keep out of logs, and so out of JSON."""
    for package in HIDING.keys() & map(package_of, mro_of(type(exc))):
        yield from or_else((), HIDING[package], exc)
