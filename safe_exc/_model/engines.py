"""What the integrations have told the core about their libraries. Nothing here imports one."""

import functools
from collections.abc import Iterator

from .._installed import INSTALLED
from .._util.attempt import or_else
from .._util.text import package_of
from .native import mro_of


def is_engines_own(cls: type) -> bool:
    return package_of(cls) in INSTALLED.engines or cls.__module__ in INSTALLED.engines


def wrapped_cause(exc: BaseException) -> BaseException | None:
    """Return the task's own exception, if `exc` is an engine's wrapper with a ``.cause``."""
    cause = vars(exc).get("cause") if is_engines_own(type(exc)) else None
    return cause if isinstance(cause, BaseException) else None


def task_body(obj: object) -> object | None:
    """Return the user's function or class, when `obj` is an engine's task or actor object."""
    for kind in type(obj).__mro__:
        path = INSTALLED.task_bodies.get((package_of(kind), kind.__name__))
        if path is not None:
            return functools.reduce(lambda held, name: getattr(held, name, None), path, obj)
    return None


def hidden_attributes(exc: BaseException) -> Iterator[str]:
    """Name the attributes that its library keeps out of logs, and so we keep out of JSON."""
    for package in INSTALLED.hiding.keys() & map(package_of, mro_of(type(exc))):
        yield from or_else((), INSTALLED.hiding[package], exc)
