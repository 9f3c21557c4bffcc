"""Which pickler is calling us, what it can do beyond plain pickle, and how to make one like it.

A value that plain pickle refuses, such as a lambda, may be fine for cloudpickle. So a trial or an
inner pickle must use the caller's kind of pickler, or we would replace values that it could send.
"""

import contextvars
import copy
import copyreg
import dis
import functools
import gc
import inspect
import io
import pickle
import sys
import threading
import types
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .._installed import INSTALLED
from .._model.classes import is_importable
from .._model.layout import layout_of
from .._model.reducers import is_generic, library_reducer
from .._model.synthetic import is_stand_in, real_class
from .._util.attempt import Caught, attempt_with_room, or_else, warn
from .._util.cache import Cache
from .._util.cpython import PythonPickler, current_frame, peek_locals
from .._util.text import package_of
from .format import PROTOCOL

# True while an engine's own path runs, which must get the pickles that it got without us.
UNHOOKED = contextvars.ContextVar("safe_exc.unhooked", default=False)
# An attribute of our own ``reducer_override``: the one that it replaced, or None.
DISPLACED = "__safe_exc_displaced__"
# The exception about which we are asking a pickler's ``reducer_override``. That may call ours.
ASKING_ABOUT: contextvars.ContextVar[object] = contextvars.ContextVar(
    "safe_exc.asking", default=None
)

_RLOCK = type(threading.RLock())

Override = Callable[[Any], Any]


class Discard:
    def write(self, data: object) -> None:
        pass


class _Pickler(pickle.Pickler):
    """The pickler in C looks these two methods up as it starts, so they need a subclass."""

    __slots__ = ("reducer_override",)


class _PersistentPickler(_Pickler):
    identify: Override

    def persistent_id(self, obj: object) -> object:
        return self.identify(obj)


class PicklerTraits:
    """With no `model`, the traits of plain pickle."""

    # Says whether an object must stay out of the pickle. Only `for_sealing` sets it.
    keeps_out: Callable[[object], bool] | None = None
    # Its ``reducer_override`` and ``persistent_id``, and its class if that is written in Python.
    override: Override | None = None
    persistent_id: Override | None = None
    python_class: Any = None
    # Whether it asks us about every exception, even of a class that is not registered.
    asks_us = False
    # False for a pickler that we cannot imitate, so that a trial would prove nothing.
    known = True
    # Keeps the pickler alive, if we made it.
    model: object = None

    def __init__(self, model: Any = None) -> None:
        cls = self.cls = type(model)
        self.table: Mapping[type, Any] = getattr(model, "dispatch_table", copyreg.dispatch_table)
        if (override := getattr(model, "reducer_override", None)) is not None:
            self.asks_us = hasattr(override, DISPLACED)
            if self.asks_us:
                displaced = getattr(override, DISPLACED)
                override = displaced and displaced.__get__(model)
            self.override = _weakly_bound(override, model)
        if (method := getattr(model, "persistent_id", None)) is not None:
            self.persistent_id = (
                None if _is_inherited(method, model) else _weakly_bound(method, model)
            )
        if isinstance(model, PythonPickler):
            if package_of(cls) in INSTALLED.python_picklers:
                self.python_class = cls
            else:
                self.known = (
                    cls.save is PythonPickler.save and cls.dispatch is PythonPickler.dispatch
                )
        # Whether it may send a class or function itself, and not only its name.
        self.can_send_code = self.override is not None or self.python_class is not None

    def for_sealing(self, root: BaseException) -> "PicklerTraits":
        """For a whole message. Its pickler cannot refer to anything outside, by a persistent id or
        otherwise, so what this one would have written in such a way of its own stays behind.
        """
        if self.known and self.persistent_id is None and self.python_class is None:
            return self
        sealing = copy.copy(self if self.known else PLAIN)
        sealing.persistent_id = None
        sealing.keeps_out = self.writes_itself if self.known else functools.partial(_is_other, root)
        return sealing

    def sends_whole(self, code: Any) -> bool:
        """Whether a pickler that can send code does so for this class or function."""
        module = str(getattr(code, "__module__", None))
        return (
            module == "__main__"
            or not is_importable(code, module, code.__qualname__)
            or or_else(None, self.reduce, code) is not NotImplemented
        )

    def sends_class_whole(self, cls: type[BaseException]) -> bool:
        named = layout_of(cls).static or is_stand_in(cls)
        return not named and self.sends_whole(real_class(cls))

    def pickler(
        self, file: Any, override: Override, persistent_id: Override | None = None, **options: Any
    ) -> Any:
        """A pickler with these traits, but with `override` as its ``reducer_override``."""
        persistent_id = persistent_id or self.persistent_id
        pickler: Any = self.python_class and or_else(None, self.python_class, file)
        if pickler is not None:
            if persistent_id is not None:
                vars(pickler)["persistent_id"] = persistent_id
        elif persistent_id is None:
            pickler = _Pickler(file, PROTOCOL, **options)
        else:
            pickler = _PersistentPickler(file, PROTOCOL, **options)
            pickler.identify = persistent_id
        pickler.reducer_override = override
        if self.table is not copyreg.dispatch_table:
            pickler.dispatch_table = self.table
        return pickler

    def trial_pickler(
        self, override: Override, file: object = None, persistent_id: Override | None = None
    ) -> Any:
        """One that writes nowhere, and copies no large buffer."""
        file = file or Discard()
        return self.pickler(file, override, persistent_id, buffer_callback=lambda _: False)

    def reduce(self, obj: object) -> Any:
        if self.python_class is not None and type(obj) is _RLOCK:
            return _RLOCK, ()  # Such a pickler may send it as held, by a thread that is not there.
        return NotImplemented if self.override is None else self.override(obj)

    def reduce_in_trial(self, obj: object) -> Any:
        # Nobody would collect the duplicate that a trial made.
        return (tuple, ()) if self.hands_over(obj) else self.reduce(obj)

    def has_own_entry(self, cls: type) -> bool:
        """Whether its table says something else about `cls` than ``copyreg`` does."""
        if type(cls).__hash__ is None:
            return False
        in_python = self.python_class is not None and cls in self.python_class.dispatch
        return in_python or self.table.get(cls) is not copyreg.dispatch_table.get(cls)

    def has_reducer(self, value: object) -> bool:
        if or_else(None, self.reduce, value) is not NotImplemented:
            return True
        reducer = or_else(None, self.table.get, type(value))
        is_usual = reducer is None or is_generic(reducer)
        return not is_usual and package_of(reducer) not in sys.stdlib_module_names

    def own_reduction(self, exc: BaseException) -> Any:
        """What a reducer that only this pickler has gives for `exc`, or None."""
        if self.override is not None:
            token = ASKING_ABOUT.set(exc)
            try:
                reduction = attempt_with_room(self.override, exc)
            finally:
                ASKING_ABOUT.reset(token)
            if reduction is not NotImplemented and type(reduction) is not Caught:
                return reduction
        if self.table is copyreg.dispatch_table:
            return None
        cls = real_class(type(exc))
        reducer = None if type(cls).__hash__ is None else self.table.get(cls)
        if reducer is None or is_generic(reducer) or reducer is library_reducer(cls):
            return None
        reduction = attempt_with_room(reducer, exc)
        return None if type(reduction) is Caught else reduction

    def writes_itself(self, obj: object) -> bool:
        """Whether the pickler has its own way for `obj`, with no reduction for us to follow."""
        if self.persistent_id is not None and self.persistent_id(obj) is not None:
            return True
        is_failure = self.python_class is not None and issubclass(type(obj), BaseException)
        return is_failure and any(kind is type(obj) for kind in self.python_class.dispatch)

    def hands_over(self, obj: Any) -> bool:
        """Whether the pickler sends this socket, pipe or memory by duplicating its descriptor."""
        kind = type(obj)
        if kind not in self.table:
            return False
        if hasattr(kind, "fileno"):
            return not issubclass(kind, io.IOBase) and obj.fileno() >= 0
        names = (getattr(self.table[kind], name, None) for name in ("__module__", "__name__"))
        return tuple(names) in INSTALLED.sharing_reducers


def _is_other(root: BaseException, obj: object) -> bool:
    """We cannot ask an unknown pickler whether it has a reducer for another exception."""
    is_other = issubclass(type(obj), BaseException) and obj is not root
    if is_other:
        warn(
            f"safe_exc withheld a {type(obj).__name__} inside a failure, since a policy is in "
            "force and it cannot tell which pickler is calling. Call it as pickler.dump(obj)"
        )
    return is_other


def _is_inherited(method: Any, model: object) -> bool:
    """From Python 3.13 every pickler has a ``persistent_id``, and that one does nothing."""
    is_native = type(method) is types.BuiltinMethodType and method.__self__ is model
    return is_native or getattr(method, "__func__", None) is PythonPickler.persistent_id


def _weakly_bound(method: Any, model: object) -> Override | None:
    """The pickler's memo keeps these traits alive, so they must not keep the pickler alive."""
    func = getattr(method, "__func__", None)
    pickler = func and method.__self__ is model and or_else(None, weakref.ref, model)
    return (lambda obj: func(pickler(), obj)) if pickler else method  # type: ignore[misc]


PLAIN = PicklerTraits()
UNKNOWN = PicklerTraits()
UNKNOWN.known = False


def traits_of_class(cls: Any) -> PicklerTraits:
    """Only for a class that is known to take a file, and to do nothing else when constructed."""
    model = or_else(None, cls, Discard())
    if model is None:
        return PLAIN
    traits = PicklerTraits(model)
    traits.model = model
    if isinstance(model, PythonPickler):
        traits.python_class, traits.known, traits.can_send_code = cls, True, True
    return traits


# WHO IS CALLING
#
# A ``reducer_override`` is a method of the pickler, but a reducer in ``copyreg`` is given only the
# object. The pickler in C has no frame, so the frame above ours is the line that called it, such as
# ``pickle.dumps(x)`` or ``self.pickler.dump(x)``. We read the names on that line from its bytecode,
# and look up what they hold now. If that leaves any doubt, the pickler is UNKNOWN.

_PICKLERS = (pickle.Pickler, PythonPickler)
_DUMPING = "dump", "dumps"
_CALLS = (types.MethodType, types.BuiltinMethodType, functools.partial, map)
# How many objects are searched for a pickler, behind one name.
MAX_PARTS = 40
_C_DUMP = pickle.Pickler.dump
_PYTHON_SAVE = PythonPickler.save.__code__


def treatment_for(frame: types.FrameType | None) -> str | None:
    """What the module that asked for this pickle gets, or None for the usual. See `Treatment`."""
    while frame is not None:
        treatment = INSTALLED.callers.get(frame.f_globals.get("__name__"))
        if treatment != "relay":
            return treatment
        frame = frame.f_back
    return None


def traits_of_caller(frame: types.FrameType | None = None) -> PicklerTraits:
    """The traits of the pickler that `frame` called, or that called into this package."""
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
    """Taking another pickler for the plain one would lose values, so any doubt gives UNKNOWN."""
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
    """These values, and what is inside those that are a call made ready, such as a partial."""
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
    """The names that are read from the offset `start` on. A dotted one can begin before that."""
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
