"""What a pickler can do beyond plain pickle, and how to make another like it.

A value that plain pickle refuses, such as a lambda, may be fine for cloudpickle. So a trial or an
inner pickle must use the caller's kind of pickler, or we would replace values that it could send.
"""

import contextvars
import copy
import copyreg
import functools
import io
import pickle
import sys
import threading
import types
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from .._installed import INSTALLED
from .._model.classes import is_importable
from .._model.copyreg_entries import is_generic, library_reducer
from .._model.layout import layout_of
from .._model.synthetic import is_stand_in, real_class
from .._util.attempt import Caught, attempt_with_room, or_else, warn
from .._util.cpython import PythonPickler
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
    """What the pickler `model` can do. With no model, these are the traits of plain pickle."""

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
    # The id() of the pickler that is calling us, if we have found that very object.
    pickler_id: int | None = None

    def __init__(self, model: Any = None) -> None:
        cls = self.cls = type(model)
        self.pickler_id = None if model is None else id(model)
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
        """Return these traits for a sealed message, which can refer to nothing outside itself.

        What this pickler would have written by a persistent id, or in some other way of its own,
        stays behind.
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
        """Return a pickler with these traits, but with `override` as its ``reducer_override``."""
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
        """Return a pickler that writes nowhere, and copies no large buffer."""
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
        """Return what a reducer that only this pickler has gives for `exc`, or None."""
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
    """Whether `obj` is an exception other than `root`, and so stays behind with a warning.

    We cannot ask an unknown pickler whether it has a reducer for another exception.
    """
    is_other = issubclass(type(obj), BaseException) and obj is not root
    if is_other:
        warn(
            f"safe_exc withheld a {type(obj).__name__} inside a failure, since a policy is in "
            "force and it cannot tell which pickler is calling. Call it as pickler.dump(obj)"
        )
    return is_other


def _is_inherited(method: Any, model: object) -> bool:
    """Whether this ``persistent_id`` is the one that every pickler has from Python 3.13."""
    is_native = type(method) is types.BuiltinMethodType and method.__self__ is model
    return is_native or getattr(method, "__func__", None) is PythonPickler.persistent_id


def _weakly_bound(method: Any, model: object) -> Override | None:
    """Bind `method` without keeping its pickler alive.

    The pickler's memo keeps these traits alive, so they must not keep the pickler alive.
    """
    func = getattr(method, "__func__", None)
    pickler = func and method.__self__ is model and or_else(None, weakref.ref, model)
    return (lambda obj: func(pickler(), obj)) if pickler else method  # type: ignore[misc]


PLAIN = PicklerTraits()
UNKNOWN = PicklerTraits()
UNKNOWN.known = False


def traits_of_class(cls: Any) -> PicklerTraits:
    """Return the traits of a new `cls`, whose constructor must take a file and do no harm."""
    model = or_else(None, cls, Discard())
    if model is None:
        return PLAIN
    traits = PicklerTraits(model)
    traits.model, traits.pickler_id = model, None
    if isinstance(model, PythonPickler):
        traits.python_class, traits.known, traits.can_send_code = cls, True, True
    return traits
