"""Recognise what belongs to an engine by its package, without importing or naming a class."""

from __future__ import annotations

_PACKAGES = frozenset({"ray", "distributed", "celery", "billiard", "joblib", "loky"})


def engine_of(cls: type) -> str | None:
    module = getattr(cls, "__module__", None)
    package = module.partition(".")[0] if isinstance(module, str) else None
    return package if package in _PACKAGES else None


def wrapped_cause(exc: BaseException) -> BaseException | None:
    """The task's own exception, when `exc` is an engine's wrapper that holds it as ``.cause``."""
    cause = vars(exc).get("cause") if engine_of(type(exc)) else None
    return cause if isinstance(cause, BaseException) else None


def task_body(obj: object) -> object | None:
    """The user's function or class, when `obj` is an engine's task or actor object."""
    kinds = type(obj).__mro__
    if isinstance(obj, type) or not any(
        engine_of(kind) or kind.__module__ == "dask.delayed" for kind in kinds
    ):
        return None
    names = {kind.__name__ for kind in kinds}
    for kind_name, path in _BODIES.items():
        if kind_name in names:
            for attribute in path:
                obj = getattr(obj, attribute, None)
            return obj
    return None


_BODIES = {
    "RemoteFunction": ("_function",),
    "ActorClass": ("__ray_metadata__", "modified_class"),
    "DelayedLeaf": ("_obj",),
    "Task": ("run",),
    "Proxy": ("run",),
}
