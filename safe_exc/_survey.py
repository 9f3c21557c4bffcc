"""Take apart each exception of a graph, and make its values safe for one pickler."""

from __future__ import annotations

import copyreg
import marshal
import sys
import types

from ._attempt import message_of, name_of, or_else, repr_of
from ._classes import is_importable, is_stand_in, real_class
from ._format import CLASS, GLOBAL, Call, step
from ._frames import reduce_traceback
from ._graph import Graph
from ._layout import has_builtin_str, import_module, layout_of
from ._outgoing import outgoing_parts
from ._parts import ATOMS
from ._picklers import PLAIN
from ._placeholder import Placeholder
from ._reducing import Singleton
from ._scan import CONTAINERS, WHOLE
from ._values import Salvage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ._parts import Parts
    from ._picklers import Dialect


# A message sent only in case a value fails to load must not repeat a large value.
MAX_SPARE_MESSAGE = 100_000
_PICKLING = ("__new__", "__reduce__", "__reduce_ex__", "__getstate__")


class Survey:
    """`routes` says whether the pickler will ask us to reduce an object of some class.

    `sealed` means that our own loader will read it, which can lose a value as it loads.
    `distrust` is a reason to send nothing but builtin data.
    """

    def __init__(
        self,
        root: BaseException,
        dialect: Dialect,
        routes: Callable[[type], bool],
        *,
        sealed: bool,
        distrust: str | None = None,
    ) -> None:
        self.graph = Graph(root)
        self.sealed = sealed
        self.parts: dict[int, Parts] = {}
        self.proxies: dict[int, Call] = {}
        # By id() of an exception that `sanitize` copied: the position of its copy.
        self.aliases: dict[int, int] = {}
        # For each position, the exceptions in its values, in its args, and in its recipe.
        self.refers: dict[int, list[int]] = {}
        self.quotes: dict[int, list[int]] = {}
        self.needs: dict[int, list[int]] = {}
        self.has_objects: set[int] = set()
        self.rewritten = False
        self.by_value: dict[int, bool] = {}  # By id() of a class or function.
        self._dialect, self._routes, self._distrust = dialect, routes, distrust
        self._met: list[int] = []
        # By id() of a value: the exceptions in it, and whether it is more than builtin data.
        self._scanned: dict[int, tuple[list[int], bool]] = {}
        self._messages: dict[str | None, str | None] = {}
        self._salvage = Salvage(dialect, self._stand_for)
        try:
            for position in self.graph.order:  # Grows as values lead to more exceptions.
                self._survey(position)
        finally:
            self._salvage.close()

    def handle(self, position: int) -> object:
        """What to pickle: the exception, or a proxy where the pickler would not ask us about it."""
        exc = self.graph.nodes[position].exc
        is_first = self.graph.index.get(id(exc)) == position
        if is_first and (position == 0 or self._routes(type(exc))):
            return exc
        return self.proxies.setdefault(position, Call(()))

    def has_exception_inside_a_value(self) -> bool:
        return any(met for met, _ in self._scanned.values())

    def keep_message(self, position: int) -> None:
        message = message_of(self.graph.nodes[position].exc)
        self.parts[position].message = self._messages.setdefault(message, message)

    def _stand_for(self, obj: Any) -> object:
        if type(obj) is types.TracebackType:
            return obj if self._routes(types.TracebackType) else Call(reduce_traceback(obj))
        position = self.graph.adopt(obj)
        self._met.append(position)
        if self.graph.nodes[position].exc is not obj and self._routes(type(obj)):
            self.aliases[id(obj)] = position
            return obj
        return self.handle(position)

    def _survey(self, position: int) -> None:
        exc = self.graph.nodes[position].exc
        parts = self.parts[position] = outgoing_parts(exc)
        if isinstance(parts, Singleton):
            if or_else(False, self._leads_back, exc, parts.reduction):
                return
            parts = self.parts[position] = parts.as_copy()
        if self._dialect is not PLAIN and not is_stand_in(parts.cls):
            self._goes_by_value(real_class(parts.cls))
        fragile = False
        if not _is_plain(parts):
            self.has_objects.add(position)
            fragile = self._carry_values(position, parts)
        if parts.lost or not has_builtin_str(parts.cls):
            self.keep_message(position)
        elif fragile:
            self.keep_message(position)
            if len(parts.message or "") > MAX_SPARE_MESSAGE:
                parts.message = None

    def _leads_back(self, exc: BaseException, reduction: Any) -> bool:
        """Whether a reference to `exc` still finds it once the reference has been pickled."""
        if isinstance(reduction, str):
            return is_importable(exc, exc.__module__, reduction)
        if self._distrust is not None:
            return False
        found = reduction[0](*import_module("copy").deepcopy(reduction[1]))
        return found is exc and self._salvage.visit(reduction).status == WHOLE

    def _carry_values(self, position: int, parts: Parts) -> bool:
        """Return whether a value that the builtin message shows might fail to load."""
        lost, self._met = dict.fromkeys(parts.lost), []
        fragile = False

        def carry(name: str, value: object, *, shown: bool = False) -> Any:
            nonlocal fragile
            carried, lossy, has_objects = self._carry(value, parts.cls)
            if lossy:
                lost[name] = None
            fragile |= shown and has_objects and self.sealed
            return carried

        if parts.recipe is not None:
            call = (parts.recipe[0], *parts.recipe[1])
            func, *args = (carry("recipe", self._by_name(obj, parts)) for obj in call)
            parts.recipe = func, tuple(args)
            self.needs[position] = self._met.copy()
        start = len(self._met)
        parts.args = tuple(carry("args", arg, shown=True) for arg in parts.args)
        self.quotes[position] = self._met[start:]
        if parts.fields:
            parts.fields = {k: carry(k, v, shown=True) for k, v in parts.fields.items()}
        if parts.attributes:
            parts.attributes = {
                carry("key", k): carry(k if type(k) is str else "key", v)
                for k, v in parts.attributes.items()
            }
        if parts.state is not None:
            state, items, pairs, setter = (carry("state", part) for part in parts.state)
            parts.state = state, items, pairs, setter
        parts.lost = tuple(lost)
        if self._met:
            self.refers[position] = self._met
        return fragile

    def _carry(self, value: object, cls: type) -> tuple[object, bool, bool]:
        if type(value) in ATOMS or type(value) in (Placeholder, Call):
            return value, False, False
        if self._distrust is not None and not _is_data_or_exception(value):
            return Placeholder(name_of(type(value)), repr_of(value), self._distrust), True, False
        if type(value) not in CONTAINERS and not self.by_value.get(id(cls)):
            name = None if self._dialect.persistent_id else or_else(None, _sentinel, value, cls)
            if name is not None:
                return Call(step(GLOBAL, *name)), False, False
        salvage = self._salvage
        start, objects = len(self._met), salvage.objects_met
        carried, lossy = salvage.carry(value)
        self.rewritten |= carried is not value
        # A value is scanned once, but each exception that holds it depends on what it holds.
        if id(value) in self._scanned:
            self._met += self._scanned[id(value)][0]
        elif id(value) in salvage.parts:
            self._scanned[id(value)] = self._met[start:], salvage.objects_met > objects
        return carried, lossy, self._scanned.get(id(value), ((), False))[1]

    def _goes_by_value(self, obj: Any) -> bool:
        """Whether this pickler would send a class or function itself, and not only its name."""
        if self._dialect is PLAIN:
            return False
        if id(obj) not in self.by_value:
            module = str(getattr(obj, "__module__", None))
            self.by_value[id(obj)] = (
                module == "__main__"
                or not is_importable(obj, module, obj.__qualname__)
                or or_else(None, self._dialect.reduce, obj) is not NotImplemented
            ) and self._salvage.visit(obj).status == WHOLE
        return self.by_value[id(obj)]

    def _by_name(self, obj: Any, parts: Parts) -> object:
        """Name a recipe's classes and functions, so that one which is missing breaks nothing."""
        is_method = type(obj) in (types.MethodType, types.BuiltinMethodType)
        owner = obj.__self__ if is_method and isinstance(obj.__self__, type) else obj
        if not issubclass(type(owner), (type, types.FunctionType, types.BuiltinFunctionType)):
            return obj
        if self._goes_by_value(owner):
            return obj
        if obj is parts.cls:
            return Call(step(CLASS, layout_of(obj).name))
        module, qualname = str(owner.__module__), owner.__qualname__
        if not is_importable(owner, module, qualname):
            return obj
        return Call(step(GLOBAL, module, qualname + ("" if owner is obj else f".{obj.__name__}")))


def _sentinel(value: object, cls: type) -> tuple[str, str] | None:
    """The name of a stateless marker in the exception's module, whose code tests it with ``is``."""
    kind = type(value)
    plain = all(getattr(kind, name, None) is getattr(object, name, None) for name in _PICKLING)
    if not plain or getattr(value, "__dict__", None):
        return None
    if value.__reduce_ex__(4)[:3] != (copyreg.__newobj__, (kind,), None):  # type: ignore[attr-defined]
        return None
    for module in dict.fromkeys(base.__module__ for base in cls.__mro__):
        if module not in ("builtins", "__main__") and module in sys.modules:
            for name, found in vars(sys.modules[module]).copy().items():
                if found is value:
                    return module, name
    return None


def _is_data_or_exception(value: Any) -> bool:
    return issubclass(type(value), BaseException) or or_else(None, marshal.dumps, value) is not None


def _is_plain(parts: Parts) -> bool:
    """Whether every value is one that any pickler can send and load."""
    attributes = parts.attributes or {}
    values = (*parts.args, *(parts.fields or {}).values(), *attributes, *attributes.values())
    return parts.recipe is None and parts.state is None and ATOMS.issuperset(map(type, values))
