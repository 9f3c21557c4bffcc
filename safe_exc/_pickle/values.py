"""Turn one record's class and values into what a pickler can be given."""

import copyreg
import dataclasses
import sys
import types
from collections.abc import Callable
from typing import Any

from .._model.classes import is_exception_class, is_importable, named_by
from .._model.layout import layout_of
from .._model.native import ATOMS
from .._model.own_pickling import has_own_reducer
from .._model.placeholder import Placeholder
from .._model.record import Record
from .._model.synthetic import is_stand_in, real_class
from .._policy.gate import Outgoing
from .._util.attempt import or_else
from .rows import has_plain_values
from .salvage import Salvage
from .scan import CONTAINERS
from .steps import Call
from .styles import Style, reduce_class, reduce_global, reduce_placeholder
from .traits import PicklerTraits

MAX_QUOTING_DEPTH = 12
_PICKLING = ("__new__", "__reduce__", "__reduce_ex__", "__getstate__")
_DATA = ATOMS | CONTAINERS
_attribute = object.__getattribute__


@dataclasses.dataclass(slots=True)
class Prepared:
    """A record whose values are ready for the pickler."""

    record: Record
    # The class itself, where the pickler sends it whole.
    by_value: type | None = None
    # Nothing in it can fail to load, or lead to another exception.
    plain: bool = True
    # A trial has seen, or could not rule out, exceptions inside its values.
    holds_exceptions: bool = False


class Values:
    """`get_traits` is called only when a value or class needs them.

    With `stand_for`, every value is judged first, and it gives what the pickler must see for an
    exception or a traceback inside one. Without it, values go to the pickler as they are.
    """

    def __init__(
        self,
        graph: Outgoing,
        get_traits: Callable[[], PicklerTraits],
        style: Style,
        stand_for: Callable[[Any], object] | None = None,
        distrust: str | None = None,
    ) -> None:
        self._graph, self._get_traits, self._style = graph, get_traits, style
        self._stand_for, self._distrust = stand_for, distrust
        self._prepared: dict[int, Prepared] = {}
        self._by_value: dict[int, bool] = {}
        self.salvage: Salvage | None = None
        # The exceptions inside each value, by its id(), and those inside the value being judged.
        self._held: dict[int, list[BaseException]] = {}
        self._met: list[BaseException] = []

    def prepare(self, index: int, depth: int = 0) -> Prepared:
        prepared = self._prepared.get(index)
        if prepared is None:
            record = self._graph.records[index]
            prepared = self._prepared[index] = Prepared(record)
            if self.class_goes_by_value(record.cls):
                prepared.by_value, prepared.plain = real_class(record.cls), False
            if not has_plain_values(record):
                prepared.plain = False
                if self._stand_for is not None or _has_parts_to_name(record):
                    prepared.record = record.copy()
                    self._carry_values(prepared, depth)
        return prepared

    def class_goes_by_value(self, cls: type[BaseException]) -> bool:
        if layout_of(cls).static or not self._get_traits().can_send_code:
            return False
        return not is_stand_in(cls) and self._goes_by_value(real_class(cls))

    def _carry_values(self, prepared: Prepared, depth: int) -> None:
        record = prepared.record
        cls, lost = record.cls, dict[str, None]()
        untouched = self._in_the_bare_pickle(record)
        # The exceptions that its message may quote.
        quoted: list[BaseException] = []

        def carry(name: str, value: object, *, shown: bool = False) -> Any:
            if type(value) in ATOMS or type(value) is Call:
                return value
            if type(value) is Placeholder:
                return Call(reduce_placeholder(value, self._style))
            if id(value) in untouched:
                prepared.holds_exceptions = True
                return value
            if (sentinel := self._sentinel_name(value, prepared)) is not None:
                return Call(reduce_global(*sentinel, self._style))
            if self._stand_for is None:
                return value
            self._met = self._held.setdefault(id(value), [])
            carried, lossy = self._judge().carry(value)
            if lossy:
                lost[name] = None
            if self._met:
                prepared.holds_exceptions = True
                if shown or not layout_of(cls).builtin_str:
                    quoted.extend(self._met)
            return carried

        if record.recipe is not None:
            func, args = record.recipe
            if func is not cls and func is not real_class(cls):
                func = carry("recipe", self._by_name(func))
            record.recipe = func, tuple([carry("recipe", self._by_name(arg)) for arg in args])
        record.args = tuple([carry("args", arg, shown=True) for arg in record.args])
        if record.fields:
            record.fields = {k: carry(k, v, shown=True) for k, v in record.fields.items()}
        if record.attributes:
            record.attributes = {
                k if type(k) is str else carry("key", k): carry(k if type(k) is str else "key", v)
                for k, v in record.attributes.items()
            }
        if record.state is not None:
            state, items, pairs, setter = (carry("state", part) for part in record.state)
            record.state = state, items, pairs, setter
        if quoted and depth < MAX_QUOTING_DEPTH:
            others = (self.prepare(self._graph.adopt(exc), depth + 1) for exc in quoted)
            if any(other.record.lost for other in others):
                lost["args"] = None
        if lost:
            record.message = self._graph.gate.message(record)
            record.lost = tuple(dict.fromkeys((*record.lost, *lost)))

    def _in_the_bare_pickle(self, record: Record) -> set[int]:
        """For a pickler that we cannot imitate: the values that it would be given without us."""
        if self._stand_for is None or self._get_traits().known:
            return set()
        values = [*record.args, *(record.state or ()), *(record.recipe or (None, ()))[1]]
        if not has_own_reducer(real_class(record.cls)):
            values += (record.attributes or {}).values()
        return set(map(id, values))

    def _judge(self) -> Salvage:
        if self.salvage is None:
            self.salvage = Salvage(self._get_traits(), self._style, self._meet, self._distrust)
            # The repr of a container would quote the exceptions in it, which are not yet redacted.
            self.salvage.takes_reprs = not self._graph.gate.redacts()
        return self.salvage

    def _meet(self, obj: Any) -> object:
        if type(obj) is not types.TracebackType:
            self._met.append(obj)
        return self._stand_for(obj)  # type: ignore[misc]

    def _goes_by_value(self, obj: Any) -> bool:
        """Whether the pickler would send a class or function itself, and not only its name."""
        traits = self._get_traits()
        if not traits.can_send_code or self._distrust is not None:
            return False
        if id(obj) not in self._by_value:
            self._by_value[id(obj)] = traits.sends_whole(obj) and (
                self._stand_for is None or self._judge().carry(obj)[0] is obj
            )
        return self._by_value[id(obj)]

    def _by_name(self, obj: Any) -> object:
        """Name a recipe's classes and functions, so that one which is missing breaks nothing."""
        owner = named_by(obj)
        if owner is None or self._goes_by_value(owner):
            return obj
        if is_exception_class(obj):
            return Call(reduce_class(obj, self._style))
        module, qualname = str(owner.__module__), owner.__qualname__
        if not is_importable(owner, module, qualname):
            return obj
        qualname += f".{obj.__name__}" if owner is not obj else ""
        return Call(reduce_global(module, qualname, self._style))

    def _sentinel_name(self, value: object, prepared: Prepared) -> tuple[str, str] | None:
        if type(value) in CONTAINERS or prepared.by_value is not None:
            return None
        name = or_else(None, _sentinel_name, value, prepared.record.cls)
        return name if name is not None and not self._get_traits().persistent_id else None

    def close(self) -> None:
        """Break our own cycles, so that the failure's frames are freed at once."""
        if self.salvage is not None:
            self.salvage.close()
            self.salvage = None


def _has_parts_to_name(record: Record) -> bool:
    """Whether it has a recipe, or a value that may be a sentinel."""
    values = [value for value in record.values() if type(value) not in _DATA]
    return record.recipe is not None or not all(map(_has_attributes, values))


def _has_attributes(value: object) -> bool:
    return bool(type(value).__dictoffset__ and or_else(1, _attribute, value, "__dict__"))


def _sentinel_name(value: object, cls: type) -> tuple[str, str] | None:
    """The name of a stateless marker in the exception's module, whose code tests it with ``is``."""
    kind = type(value)
    if _has_attributes(value):
        return None
    if any(getattr(kind, name, None) is not getattr(object, name, None) for name in _PICKLING):
        return None
    if value.__reduce_ex__(4)[:3] != (copyreg.__newobj__, (kind,), None):  # type: ignore[attr-defined]
        return None
    for module in dict.fromkeys(base.__module__ for base in cls.__mro__):
        if module not in ("builtins", "__main__") and module in sys.modules:
            for name, found in vars(sys.modules[module]).copy().items():
                if found is value:
                    return module, name
    return None
