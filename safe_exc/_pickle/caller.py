"""Find out which pickler has called one of our reducers.

We must know, because picklers differ in what they can send: cloudpickle takes a lambda that plain
pickle refuses, and one with a ``persistent_id`` may take a lock. A ``reducer_override`` is a method
of its pickler. But a reducer in ``copyreg`` is given only the object, and the pickler in C has no
frame. So the frame above ours is the line that called the pickler:

.. code-block:: none

    self.pickler.dump(error)        LOAD_FAST    self
                                    LOAD_ATTR    pickler
                                    LOAD_METHOD  dump
                                    LOAD_FAST    error
                                    CALL         1        <- the frame stands here

We read the names on that line from its bytecode, here ``self.pickler.dump`` and ``error``, and look
up what they hold now. If exactly one leads to a pickler, that is the one. If there is any doubt,
the answer is `UNKNOWN`, and such a pickler is given the values untouched.
"""

import copyreg
import dis
import functools
import gc
import inspect
import pickle
import sys
import types
from typing import Any, NamedTuple

from .._installed import INSTALLED
from .._util.attempt import or_else
from .._util.containers import Cache
from .._util.cpython import PythonPickler, current_frame, peek_locals
from .._util.text import package_of
from .picklers import PLAIN, UNKNOWN, PicklerTraits, traits_of_class

_PICKLERS = (pickle.Pickler, PythonPickler)
_DUMPING = "dump", "dumps"
_CALLS = (types.MethodType, types.BuiltinMethodType, functools.partial, map)
# How many objects are searched for a pickler, behind one name.
MAX_PARTS = 40
_C_DUMP = pickle.Pickler.dump
_PYTHON_SAVE = PythonPickler.save.__code__


def treatment_for(frame: types.FrameType | None) -> str | None:
    """Return what the module that asked for this pickle gets, or None for the usual.

    See `Treatment`.
    """
    while frame is not None:
        treatment = INSTALLED.callers.get(frame.f_globals.get("__name__"))
        if treatment != "relay":
            return treatment
        frame = frame.f_back
    return None


def traits_of_caller(frame: types.FrameType | None = None) -> PicklerTraits:
    """Return the traits of the pickler that `frame` called, or that called into this package."""
    frame = frame or current_frame(1)
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    if frame is None:
        return UNKNOWN
    code = frame.f_code
    if code is _PYTHON_SAVE or code.co_name == "reducer_override":
        return _traits_of_self(frame)
    if id(code) in INSTALLED.second_tries:
        return traits_of_class(INSTALLED.second_tries[id(code)])
    call = _running_call(frame)
    if call.only_dump is not None and _value_of(call.only_dump, frame) is pickle.dumps:
        return PLAIN  # The usual case.
    return _identify(frame, call.names)


def has_looked_up(frame: types.FrameType | None, reducer: object) -> bool:
    """Whether `frame` is no pickler, but has found `reducer` in ``copyreg`` and called it.

    YAML does that. It can read a class's own reduction, and not ours.
    """
    if frame is None or "dispatch_table" not in frame.f_code.co_names:
        return False
    first = peek_locals(frame).get(next(iter(frame.f_code.co_varnames), ""))
    if issubclass(type(first), _PICKLERS):
        return False
    values = [_value_of(name, frame) for name in _running_call(frame).names]
    # Either ``copyreg.dispatch_table[cls](obj)``, or ``reducer(obj)``.
    return any(value is copyreg.dispatch_table or value is reducer for value in values)


class _Name(NamedTuple):
    """A dotted name in the code. The root is None where an expression comes before the dots."""

    root: str | None
    is_global: bool
    attributes: tuple[str, ...]

    def last(self) -> str | None:
        return self.attributes[-1] if self.attributes else self.root


def _identify(frame: types.FrameType, names: list[_Name]) -> PicklerTraits:
    """Find the one pickler among `names`. A wrong guess would lose values, so we make none."""
    picklers: dict[int, object] = {}
    is_plain = is_unexplained = False
    values = [_value_of(name, frame) for name in names]
    for name, value in zip(names, values, strict=True):
        owner = _value_of(name._replace(attributes=name.attributes[:-1]), frame)
        parts = _parts_of_call([value, owner] if name.last() == "dump" else [value])
        found = {id(part): part for part in parts if issubclass(type(part), _PICKLERS)}
        picklers.update(found)
        is_plain |= any(part is pickle.dumps or part is pickle.dump for part in parts)
        # Any other ``dumps`` is written in Python, and would have a frame of its own.
        is_plain |= name.last() == "dumps" and value is None
        is_unexplained |= name.last() == "dump" and not found and not _is_function(value)
    if not is_unexplained:
        if len(picklers) + is_plain != 1:
            return UNKNOWN
        return PLAIN if is_plain else PicklerTraits(*picklers.values())
    if any(name.root == "super" for name in names) or any(v is _C_DUMP for v in values):
        return _traits_of_self(frame)  # ``super().dump(obj)``, or ``Pickler.dump(self, obj)``.
    classes = [v for v in values if issubclass(type(v), type) and issubclass(v, _PICKLERS)]
    dumping = [name for name in names if name.last() in _DUMPING]
    # ``ForkingPickler(file).dump(obj)``: we can make another, if that runs none of the user's code.
    if len(classes) == len(dumping) == 1 and _has_standard_constructor(classes[0]):
        return traits_of_class(classes[0])
    return UNKNOWN


def _parts_of_call(parts: list[Any]) -> list[Any]:
    """Return these values, and the contents of each prepared call among them, such as a partial."""
    for part in parts:
        is_small = type(part) in (tuple, dict) and len(part) <= MAX_PARTS
        if len(parts) <= MAX_PARTS and (is_small or type(part) in _CALLS):
            parts += gc.get_referents(part)
    return parts


def _has_standard_constructor(cls: type) -> bool:
    own = (base for base in cls.__mro__ if package_of(base) not in sys.stdlib_module_names)
    return all(vars(base).keys().isdisjoint(("__new__", "__init__", "__del__")) for base in own)


def _is_function(value: object) -> bool:
    return type(value) in (types.FunctionType, types.BuiltinFunctionType)


def _traits_of_self(frame: types.FrameType) -> PicklerTraits:
    first = peek_locals(frame).get(next(iter(frame.f_code.co_varnames), ""))
    return PicklerTraits(first) if issubclass(type(first), _PICKLERS) else UNKNOWN


def _value_of(name: _Name, frame: types.FrameType) -> Any:
    """Return what the name holds now, or None. Runs no property and no ``__getattr__``."""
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


class _Call(NamedTuple):
    """The code from the start of a line to the call that is running, which may end lines later."""

    names: list[_Name]
    # The one name that ends in dump or dumps, if no other call comes before the running one.
    only_dump: _Name | None
    # Kept alive, because the cache's key holds its id().
    code: types.CodeType


_calls: Cache[tuple[int, int], _Call] = Cache(256)


def _running_call(frame: types.FrameType) -> _Call:
    code, end = frame.f_code, frame.f_lasti
    known = _calls.get((id(code), end))
    if known is None:
        starts = (start for start, _, line in code.co_lines() if line == frame.f_lineno)
        start = min(starts, default=end)
        steps = [step for step in dis.get_instructions(code) if step.offset < end]
        names = _read_names(steps, start)
        dumping = [name for name in names if name.last() in _DUMPING]
        is_first = not any(step.opname[:4] == "CALL" for step in steps if step.offset >= start)
        only_dump = dumping[0] if is_first and len(dumping) == 1 else None
        known = _calls.put((id(code), end), _Call(names, only_dump, code))
    return known


def _read_names(steps: list[dis.Instruction], start: int) -> list[_Name]:
    """Return the names that are read from the offset `start` on.

    A dotted one can begin before that.
    """
    names: list[_Name] = []
    current = None
    for step in steps:
        opname, on_line = step.opname, step.offset >= start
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
