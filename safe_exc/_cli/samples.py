"""Guess arguments with which an exception class can be called."""

import inspect
from collections.abc import Iterator
from typing import Any

from .._util.attempt import Caught, attempt, or_else

_FILLERS: list[object] = [None, 1, [], {}, ValueError("inner"), [ValueError("inner")]]
_BY_ANNOTATION = {"int": 1, "float": 1.5, "bool": True, "bytes": b"x", "list": [], "dict": {}}


def sample_instance(cls: type[BaseException]) -> BaseException | Caught:
    """An instance, or why the likeliest call failed."""
    failures = []
    for args, kwargs in _calls(cls):
        made = attempt(lambda: cls(*args, **kwargs))  # noqa: B023
        if isinstance(made, BaseException):
            return made
        failures.append(made)
    return failures[0]


def _calls(cls: type[BaseException]) -> Iterator[tuple[tuple[Any, ...], dict[str, Any]]]:
    for method in (cls.__init__, cls.__new__):
        signature = or_else(None, inspect.signature, method) if inspect.isfunction(method) else None
        parameters = [] if signature is None else list(signature.parameters.values())[1:]
        needed = [
            p
            for p in parameters
            if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        ]
        for filler in _FILLERS if needed else ():
            values = {p.name: _guess(p, filler) for p in needed}
            keywords = {p.name: values.pop(p.name) for p in needed if p.kind is p.KEYWORD_ONLY}
            yield tuple(values.values()), keywords
    yield ("message",), {}
    yield (), {}
    # The builtins whose constructors are particular.
    yield ("message", [ValueError("inner")]), {}
    yield ("utf-8", b"x", 0, 1, "reason"), {}
    yield ("utf-8", "x", 0, 1, "reason"), {}
    yield ("x", 0, 1, "reason"), {}


def _guess(parameter: inspect.Parameter, filler: object) -> object:
    annotation = parameter.annotation
    name = annotation if isinstance(annotation, str) else getattr(annotation, "__name__", "")
    name = name.partition("[")[0].lower()
    if name in _BY_ANNOTATION:
        return _BY_ANNOTATION[name]
    is_text = name == "str" or parameter.name in ("message", "msg")
    return f"a {parameter.name}" if filler is None or is_text else filler
