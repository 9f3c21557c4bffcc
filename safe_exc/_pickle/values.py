"""Get the values of a record ready for a pickler.

Most go as they are. A sentinel, or a class or function in a recipe, goes by name. A part that will
not pickle is replaced, which `salvage` does.
"""

import copyreg
import enum
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from .._model.classes import is_exception_class, is_importable, named_by
from .._model.layout import layout_of
from .._model.native import ATOMS
from .._model.placeholder import Placeholder
from .._model.record import Record, has_plain_values
from .._model.reducers import has_own_reducer
from .._model.synthetic import is_stand_in, real_class
from .._policy.gate import Gate
from .._util.attempt import Caught, attempt, or_else
from . import steps
from .picklers import PicklerTraits
from .salvage import Salvage
from .steps import Call, Prepared, Style

T = TypeVar("T")

# How deep exceptions may lie inside each other's values. Each level uses the pickler's stack.
MAX_NESTING = 12
# How many of the exceptions inside one value a message is taken to quote.
MAX_QUOTED = 100
_PICKLING = ("__reduce__", "__reduce_ex__", "__getstate__")


class Pass(enum.Enum):
    """How far we trust the values. Where we run the pickler, we try these in order."""

    # Hand them to the pickler, and see whether the dump works.
    FAST = enum.auto()
    # Give each one a trial first, and replace the parts that fail.
    TRY_EACH_VALUE = enum.auto()
    # Replace all but builtin data. This is for a value that passes its trial and then fails.
    BUILTINS_ONLY = enum.auto()


def in_passes(write: Callable[[Pass, str], T]) -> T:
    """Return the result of the first pass that works. `write` is also told why the last failed."""
    written = attempt(write, Pass.FAST, "")
    if isinstance(written, Caught):
        written = attempt(write, Pass.TRY_EACH_VALUE, written.reason)
    return write(Pass.BUILTINS_ONLY, written.reason) if isinstance(written, Caught) else written


class Values:
    """Prepares records for one pickler, and judges each value once.

    `record_of` gives the record of an exception that lies inside a value, and `stand_for` gives
    what the pickler must see in its place. `reason` is why the pass before this one failed.
    """

    def __init__(
        self,
        gate: Gate,
        traits: PicklerTraits,
        style: Style,
        record_of: Callable[[BaseException], Record],
        stand_for: Callable[[Any], object] = lambda obj: obj,
        trust: Pass = Pass.TRY_EACH_VALUE,
        reason: str = "",
    ) -> None:
        self.gate, self.style, self.trust = gate, style, trust
        self._traits, self.record_of, self.stand_for = traits, record_of, stand_for
        self._reason = reason
        self.salvage: Salvage | None = None
        self._prepared: dict[Record, Prepared] = {}
        # By id(): whether a class or function goes whole, and the exceptions inside a value.
        self._goes_whole: dict[int, bool] = {}
        self._held: dict[int, list[BaseException]] = {}
        # Those that trials have found since someone last emptied this list.
        self.newly_met: list[BaseException] = []

    def prepare(self, record: Record, depth: int = 0) -> Prepared:
        prepared = self._prepared.get(record)
        if prepared is None:
            is_plain = has_plain_values(record)
            prepared = self._prepared[record] = Prepared(record, is_plain)
            if self.sends_class_whole(record.cls):
                prepared.by_value, prepared.is_plain = real_class(record.cls), False
            if not is_plain and (self.trust is not Pass.FAST or _has_parts_to_name(record)):
                self._replace_values(prepared, depth)
        return prepared

    def sends_class_whole(self, cls: type[BaseException]) -> bool:
        if not self._traits.can_send_code or layout_of(cls).static or is_stand_in(cls):
            return False
        return self._sends_whole(real_class(cls))

    def _replace_values(self, prepared: Prepared, depth: int) -> None:
        """Give `prepared` a copy of its record, with what the pickler must see for each value."""
        record = prepared.record = prepared.record.copy()
        cls, lost, untouched = record.cls, dict[str, None](), self._in_the_bare_pickle(record)
        # The exceptions that its message may quote.
        quoted: list[BaseException] = []

        def carry(name: str, value: object, *, shown: bool = False) -> Any:
            if type(value) in ATOMS or type(value) is Call:
                return value
            if type(value) is Placeholder:
                return Call(steps.reduce_placeholder(value, self.style))
            if id(value) in untouched:
                prepared.may_hold_exceptions = True
                return value
            if prepared.by_value is None:
                sentinel = or_else(None, _sentinel_name, value, cls)
                if sentinel is not None and not self._traits.writes_itself(value):
                    return Call(steps.reduce_global(*sentinel, self.style))
            if self.trust is Pass.FAST:
                return value
            salvage = self._judge()
            held = salvage.exceptions_met = self._held.setdefault(id(value), [])
            known = len(held)
            carried, is_lossy = salvage.carry(value)
            if is_lossy:
                lost[name] = None
            if held:
                prepared.may_hold_exceptions = True
                self.newly_met += held[known:]
                quoted.extend(held[:MAX_QUOTED] if shown or not layout_of(cls).builtin_str else ())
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
        if quoted and depth < MAX_NESTING:  # If one of them prints differently, so will this one.
            others = (self.prepare(self.record_of(exc), depth + 1) for exc in quoted)
            if any(other.record.lost for other in others):
                lost["args"] = None
        if lost:
            record.message = self.gate.message(record)
            record.lost = tuple(dict.fromkeys((*record.lost, *lost)))

    def _in_the_bare_pickle(self, record: Record) -> set[int]:
        """Return the id() of each value that must go to the pickler without a trial.

        A trial proves nothing about a pickler that we cannot imitate. So it gets the values that
        the bare pickle would have given it, as they are.
        """
        if self._traits.known:
            return set()
        values = [*record.args, *(record.state or ()), *(record.recipe or (None, ()))[1]]
        if not has_own_reducer(real_class(record.cls)):
            values += (record.attributes or {}).values()
        return set(map(id, values))

    def _judge(self) -> Salvage:
        if self.salvage is None:
            refusal = None
            if self.trust is Pass.BUILTINS_ONLY:
                refusal = f"a value passed its trial and then failed ({self._reason})"
            self.salvage = Salvage(self._traits, self.style, self.stand_for, refusal)
            # The repr of a container would quote the exceptions in it, which are not yet redacted.
            self.salvage.takes_reprs = not (self.gate.redacts() or self.gate.rules.mask_messages)
        return self.salvage

    def _sends_whole(self, code: Any) -> bool:
        """Whether the pickler will send this class or function itself, and not only its name."""
        if not self._traits.can_send_code or self.trust is Pass.BUILTINS_ONLY:
            return False
        if id(code) not in self._goes_whole:
            self._goes_whole[id(code)] = self._traits.sends_whole(code) and (
                self.trust is Pass.FAST or self._judge().carry(code)[0] is code
            )
        return self._goes_whole[id(code)]

    def _by_name(self, obj: Any) -> object:
        """Name a recipe's classes and functions, so that one which is missing breaks nothing."""
        owner = named_by(obj)
        if owner is None or self._sends_whole(owner):
            return obj
        if is_exception_class(obj):
            return Call(steps.reduce_class(obj, self.style))
        module, qualname = str(owner.__module__), owner.__qualname__
        if not is_importable(owner, module, qualname):
            return obj
        qualname += f".{obj.__name__}" if owner is not obj else ""
        return Call(steps.reduce_global(module, qualname, self.style))


def _has_parts_to_name(record: Record) -> bool:
    """Whether it has a recipe, a placeholder, or a value that may be a sentinel."""
    values = record.values()
    has_steps = record.recipe is not None or Placeholder in map(type, values)
    return has_steps or any(map(_may_be_sentinel, values))


def _may_be_sentinel(value: object) -> bool:
    """Whether it has no attributes, and its class no say in how it is made or pickled."""
    kind = type(value)
    if kind.__new__ is not object.__new__:
        return False
    if kind.__dictoffset__ and or_else(1, object.__getattribute__, value, "__dict__"):
        return False
    return all(getattr(kind, name, None) is getattr(object, name, None) for name in _PICKLING)


def _sentinel_name(value: object, cls: type) -> tuple[str, str] | None:
    """Name a stateless marker in the exception's module, such as ``UNSET = object()``.

    The class's code tests it with ``is``, and pickle would make a copy that fails that test.
    """
    kind = type(value)
    if not _may_be_sentinel(value):
        return None
    if value.__reduce_ex__(4)[:3] != (copyreg.__newobj__, (kind,), None):  # type: ignore[attr-defined]
        return None
    for module in dict.fromkeys(base.__module__ for base in cls.__mro__):
        if module not in ("builtins", "__main__") and module in sys.modules:
            for name, found in vars(sys.modules[module]).copy().items():
                if found is value:
                    return module, name
    return None
