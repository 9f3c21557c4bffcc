"""What one pickler can do that plain pickle cannot, and how to make another that does the same."""

import copyreg
import io
import pickle
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from .._model.classes import is_importable
from .._model.layout import layout_of
from .._model.synthetic import is_stand_in, real_class
from .._util.attempt import or_else
from .._util.cpython import PythonPickler
from .._util.text import package_of

PROTOCOL = 5
# Packages whose picklers handle objects in Python code of their own, and are safe to construct.
CONSTRUCTIBLE_PACKAGES: set[str] = set()
# An attribute of our own ``reducer_override``: the one that it replaced, or None.
DISPLACED = "__safe_exc_displaced__"

_RLOCK = type(threading.RLock())

Override = Callable[[Any], Any]


class Discard:
    def write(self, data: object) -> None:
        pass


class _Pickler(pickle.Pickler):
    __slots__ = ("reducer_override",)


class _PersistentPickler(_Pickler):
    identify: Override

    def persistent_id(self, obj: object) -> object:
        return self.identify(obj)


class PicklerTraits:
    """With no `model`, the traits of plain pickle."""

    def __init__(self, model: Any = None) -> None:
        self.cls: type = type(model)
        self.table: Mapping[type, Any] = getattr(model, "dispatch_table", copyreg.dispatch_table)
        override = getattr(model, "reducer_override", None)
        # Whether the pickler asks us about every exception, even of a class that is not registered.
        self.asks_us = hasattr(override, DISPLACED)
        if self.asks_us:
            displaced = getattr(override, DISPLACED)
            override = displaced and displaced.__get__(model)
        self.override = _weakly_bound(override, model)
        self.persistent_id = _weakly_bound(_own_persistent_id(model), model)
        self.python_class: Any = None
        # False for a pickler that we cannot imitate, so that a trial would prove nothing.
        self.known = True
        self.model: object = None
        if isinstance(model, PythonPickler):
            cls = type(model)
            if package_of(cls) in CONSTRUCTIBLE_PACKAGES:
                self.python_class = cls
            else:
                self.known = (
                    cls.save is PythonPickler.save and cls.dispatch is PythonPickler.dispatch
                )
        # Whether it may send a class or function itself, and not only its name.
        self.can_send_code = self.override is not None or self.python_class is not None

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

    def trial_pickler(self, override: Override, file: object = None) -> Any:
        """One that writes nowhere, and copies no large buffer."""
        return self.pickler(file or Discard(), override, buffer_callback=lambda _: False)

    def reduce(self, obj: object) -> Any:
        if self.python_class is not None and type(obj) is _RLOCK:
            return _RLOCK, ()  # Such a pickler may send it as held, by a thread that is not there.
        return NotImplemented if self.override is None else self.override(obj)

    def hands_over(self, obj: Any) -> bool:
        """Whether the pickler sends this socket or pipe by duplicating its descriptor."""
        kind = type(obj)
        return (
            kind in self.table
            and hasattr(kind, "fileno")
            and not issubclass(kind, io.IOBase)
            and obj.fileno() >= 0
        )


def _own_persistent_id(model: object) -> Any:
    method = getattr(model, "persistent_id", None)
    name, module = (getattr(method, key, None) for key in ("__qualname__", "__module__"))
    inherited = name in ("Pickler.persistent_id", "_Pickler.persistent_id")
    return None if inherited and module in (None, "pickle") else method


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
