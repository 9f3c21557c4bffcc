"""Find the pickler that is calling us. ``copyreg`` does not say, but the calling line names it."""

import contextvars
import dis
import functools
import inspect
import pickle
import sys
import types
from typing import Any, NamedTuple

from .._util.attempt import or_else
from .._util.cache import Cache
from .._util.cpython import PythonPickler, current_frame, peek_locals
from .._util.text import package_of
from .traits import PLAIN, UNKNOWN, PicklerTraits, traits_of_class

# By id() of its code: a function that tries plain pickle, and the class that it falls back on.
SECOND_TRIES: dict[int, type] = {}
# Modules that pickle in order to copy or to hash. They must get what they got without us.
BARE_CALLERS = {"copy"}
# Modules whose pickle of an exception is a whole message, in which it shares nothing.
SEALING_CALLERS: set[str] = set()
# Modules that only stand between such a caller and us.
PASS_THROUGH = {"pickle"}

# True while an engine's own path runs, which must get the pickles that it got without us.
UNHOOKED = contextvars.ContextVar("safe_exc.unhooked", default=False)

_PICKLERS = (pickle.Pickler, PythonPickler)
_METHODS = (types.MethodType, types.BuiltinMethodType)
_C_DUMP = pickle.Pickler.dump
_PYTHON_SAVE = PythonPickler.save.__code__


def calling_module(frame: types.FrameType | None) -> object:
    """The name of the module that asked for this pickle."""
    while frame is not None:
        module = frame.f_globals.get("__name__")
        if module not in PASS_THROUGH:
            return module
        frame = frame.f_back
    return None


def traits_of_caller(frame: types.FrameType | None = None) -> PicklerTraits:
    """The traits of the pickler that `frame` called, or that called into this package."""
    frame = frame or current_frame(1)
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    if frame is None:
        return PLAIN
    code = frame.f_code
    if code is _PYTHON_SAVE or code.co_name == "reducer_override":
        return _traits_of_self(frame)
    if id(code) in SECOND_TRIES:
        return traits_of_class(SECOND_TRIES[id(code)])
    names, dumping = _names_on_line(frame)
    if len(dumping) == 1 and _value_of(dumping[0], frame) is pickle.dumps:  # The usual case.
        return PLAIN
    return _identify(frame, names, dumping)


class _Name(NamedTuple):
    """A dotted name in the code. The root is None where an expression comes before the dots."""

    root: str | None
    is_global: bool
    attributes: tuple[str, ...]

    def last(self) -> str | None:
        return self.attributes[-1] if self.attributes else self.root


def _identify(frame: types.FrameType, names: list[_Name], dumping: list[_Name]) -> PicklerTraits:
    picklers, unexplained = {}, False
    for name in dumping or names:
        value = _value_of(name, frame)
        owner = _value_of(name._replace(attributes=name.attributes[:-1]), frame)
        # The line holds a pickler, its bound ``dump``, or a partial of that.
        method: Any = value.func if type(value) is functools.partial else value
        for held in (owner, method.__self__ if type(method) in _METHODS else None):
            if issubclass(type(held), _PICKLERS):
                picklers[id(held)] = held
                break
        else:
            unexplained |= name.last() == "dump" and not _is_function(value)
    if not unexplained:
        if len(picklers) > 1:
            return UNKNOWN
        return PicklerTraits(*picklers.values()) if picklers else PLAIN
    values = [_value_of(name, frame) for name in names]
    if any(name.root == "super" for name in names) or any(v is _C_DUMP for v in values):
        return _traits_of_self(frame)  # ``super().dump(obj)``, or ``Pickler.dump(self, obj)``.
    classes = [v for v in values if issubclass(type(v), type) and issubclass(v, _PICKLERS)]
    # ``ForkingPickler(file).dump(obj)``: we can make another, if that runs none of the user's code.
    if len(classes) == len(dumping) == 1 and _has_standard_constructor(classes[0]):
        return traits_of_class(classes[0])
    return UNKNOWN


def _has_standard_constructor(cls: type) -> bool:
    own = (base for base in cls.__mro__ if package_of(base) not in sys.stdlib_module_names)
    return all(vars(base).keys().isdisjoint(("__new__", "__init__", "__del__")) for base in own)


def _is_function(value: object) -> bool:
    return type(value) in (types.FunctionType, types.BuiltinFunctionType)


def _traits_of_self(frame: types.FrameType) -> PicklerTraits:
    first = peek_locals(frame).get(next(iter(frame.f_code.co_varnames), ""))
    return PicklerTraits(first) if issubclass(type(first), _PICKLERS) else UNKNOWN


def _value_of(name: _Name, frame: types.FrameType) -> Any:
    """What the name holds now, or None. Runs no property and no ``__getattr__``."""
    if name.root is None:
        return None
    value = None if name.is_global else peek_locals(frame).get(name.root)
    if value is None:
        value = frame.f_globals.get(name.root)
    for attribute in name.attributes:
        if type(value) is types.ModuleType:
            value = vars(value).get(attribute)
        else:
            found = inspect.getattr_static(value, attribute, None)
            is_slot = type(found) is types.MemberDescriptorType
            value = or_else(None, found.__get__, value) if is_slot else found
    return value


# Each entry keeps its code alive, because its key holds the code's id().
_lines: Cache[tuple[int, int], tuple[list[_Name], list[_Name], types.CodeType]] = Cache(256)


def _names_on_line(frame: types.FrameType) -> tuple[list[_Name], list[_Name]]:
    """The names that the running line reads, and those of them that end in dump or dumps."""
    code = frame.f_code
    known = _lines.get((id(code), frame.f_lasti))
    if known is None:
        names = _read_names(code, frame.f_lineno)
        dumping = [name for name in names if name.last() in ("dump", "dumps")]
        known = _lines.put((id(code), frame.f_lasti), (names, dumping, code))
    return known[:2]


def _read_names(code: types.CodeType, line: int) -> list[_Name]:
    spans = [range(start, end) for start, end, number in code.co_lines() if number == line]
    names: list[_Name] = []
    current = None
    for step in dis.get_instructions(code):
        opname, on_line = step.opname, any(step.offset in span for span in spans)
        if opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
            if current is None or step.is_jump_target or opname == "LOAD_SUPER_ATTR":
                current = _Name(None, False, ())
            elif names and names[-1] is current:
                names.pop()
            current = current._replace(attributes=(*current.attributes, step.argval))
        elif "LOAD_FAST" in opname or opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"):
            # From 3.13, one instruction can load two locals.
            *others, root = step.argval if type(step.argval) is tuple else (step.argval,)
            names += (_Name(other, False, ()) for other in others if on_line)
            current = _Name(root, opname == "LOAD_GLOBAL", ())
        else:
            current = current if opname == "EXTENDED_ARG" else None
            continue
        if on_line:
            names.append(current)
    return names
