"""Spell the way from an object to one of its parts as a programmer would write it."""

import functools
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._pickle.scan import INTERNAL, KEY, Part
from .._util.attempt import or_else, shorten
from .._util.text import repr_of

MAX_PATH = 400


class _Place(NamedTuple):
    text: str
    # Inside this object's reduction, until we reach something that it has a name for.
    owner: Any = None
    unnamed: str = ""


def name_for(root: object) -> str:
    """Return what a path calls the object that it starts from."""
    is_named = isinstance(root, (type, types.FunctionType))
    return str(getattr(root if is_named else type(root), "__name__", "object"))


def _any_key(key: object, _path: str) -> str:
    return shorten(repr_of(key), 60)


class Paths:
    """The paths from these named `roots`. `spell` is given a key, and the path to its holder."""

    def __init__(self, roots: dict[Part, str], spell: Callable[[Any, str], str] = _any_key) -> None:
        self._places = {id(root): _Place(name) for root, name in roots.items()}
        self._spell = spell
        self._names: dict[int, dict[int, str]] = {}

    def to(self, part: Part) -> str:
        pending = []
        while id(part) not in self._places:
            pending.append(part)
            part = part.holders[0][0]
        place = self._places[id(part)]
        for part in reversed(pending):
            place = self._places[id(part)] = self._step(place, part)
        return _join(place.text, place.unnamed)

    def _step(self, place: _Place, part: Part) -> _Place:
        holder, key = part.holders[0]
        text, owner, unnamed = place
        is_cell = type(holder.obj) is types.CellType and owner is not None
        if holder.reduction is not None and not is_cell:
            text, owner, unnamed = _join(text, unnamed), None, ""
            if key is INTERNAL:
                owner, unnamed = holder.obj, ".__reduce__()"
        step = self._item(holder.obj, key, text + unnamed)
        if owner is None:
            return _Place(_join(text, step))
        if id(owner) not in self._names:
            self._names[id(owner)] = or_else({}, lambda: {id(v): n for n, v in _named_parts(owner)})
        name = self._names[id(owner)].get(id(part.obj))
        if name is None:
            return _Place(text, owner, shorten(unnamed + step))
        return _Place(_join(text, name))

    def _item(self, holder: object, key: object, path: str) -> str:
        if key is INTERNAL:
            return ""
        if key is KEY:
            return "{a key}"
        if isinstance(holder, (set, frozenset)):
            return "{an item}"
        return f"[{key if type(holder) in (list, tuple) else self._spell(key, path)}]"


def _join(text: str, step: str) -> str:
    if step and (text.endswith("'") or step[0] not in ".[{"):
        step = f" -> {step}"
    text += step
    half = MAX_PATH // 2
    return text if len(text) <= MAX_PATH else f"{text[: half - 5]} ... {text[-half:]}"


def _named_parts(obj: Any) -> Iterator[tuple[str, object]]:
    """Where an object has two names, the later one is used."""
    for base in type(obj).__mro__:
        for name, descriptor in vars(base).items():
            if isinstance(descriptor, types.MemberDescriptorType) and not name.startswith("__"):
                yield f".{name}", or_else(None, descriptor.__get__, obj)
    for name, value in or_else({}, vars, obj).items():
        yield f".{name}", value
    if isinstance(obj, BaseException):
        yield from (
            (f".args[{n}]", arg) for n, arg in enumerate(obj.args) if not _in_vars(obj, arg)
        )
    elif isinstance(obj, functools.partial):
        yield ".args", obj.args
    elif isinstance(obj, (types.MethodType, types.BuiltinMethodType)):
        yield ".__self__", obj.__self__
        yield ".__func__", getattr(obj, "__func__", None)
    elif isinstance(obj, (staticmethod, classmethod)):
        yield ".__func__", obj.__func__
    elif isinstance(obj, types.FunctionType):
        yield from _function_parts(obj)


def _in_vars(obj: object, value: object) -> bool:
    return any(value is other for other in vars(obj).values())


def _function_parts(func: types.FunctionType) -> Iterator[tuple[str, object]]:
    code = func.__code__
    for name in _global_names(code):
        if name in func.__globals__:
            yield f"global {name!r}", func.__globals__[name]
    positional = reversed(code.co_varnames[: code.co_argcount])
    defaults = zip(positional, reversed(func.__defaults__ or ()), strict=False)
    for name, value in (*defaults, *(func.__kwdefaults__ or {}).items()):
        yield f"default {name!r}", value
    for name, cell in zip(code.co_freevars, func.__closure__ or (), strict=True):
        yield f"closure {name!r}", or_else(None, getattr, cell, "cell_contents")


def _global_names(code: types.CodeType) -> Iterator[str]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)
    yield from code.co_names
