"""Plan how a whole graph goes through one pickler.

Each exception is pickled as an object of its own, so the pickler's memo keeps identity and sharing.
They are listed with their dependencies first and linked afterwards, so nothing recurses on a chain.
"""

from __future__ import annotations

import marshal
import operator
import types

from ._attempt import message_of, name_of, or_else, repr_of
from ._classes import is_importable, is_stand_in, real_class
from ._format import CLASS, EXCEPTION, FILL, GLOBAL, GRAPH, SHELL, TRACEBACK, Call, step
from ._frames import pack_traceback
from ._graph import Graph, cause_of, context_of, post_order, suppresses, traceback_of
from ._layout import has_builtin_str, layout_of
from ._meta import NO_META, here, meta_of
from ._outgoing import outgoing_parts, packed_frames
from ._parts import ATOMS
from ._picklers import PLAIN
from ._placeholder import Placeholder
from ._reducing import Singleton, pickles_faithfully
from ._scan import WHOLE
from ._values import Salvage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ._format import Reduction
    from ._parts import Parts
    from ._picklers import Dialect

# Plain pickle recurses, so only a small graph is left to it.
MAX_LEFT_ALONE = 20


def reduce_traceback(tb: types.TracebackType) -> Reduction:
    return step(TRACEBACK, pack_traceback(tb))


class Shipment:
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
        with_locals: bool = False,
        distrust: str | None = None,
    ) -> None:
        self.graph = Graph(root)
        self._distrust = distrust
        self.dialect, self.routes, self.sealed, self.with_locals = (
            dialect,
            routes,
            sealed,
            with_locals,
        )
        # By id(): the answer for each exception that the pickler will ask about.
        self.reductions: dict[int, Any] = {}
        self.parts: dict[int, Parts] = {}
        self._proxies: dict[int, Call] = {}
        self._aliases: dict[int, int] = {}
        # The exceptions that each one's values refer to, and those that its recipe does.
        self._refers: dict[int, list[int]] = {}
        self._needs: dict[int, list[int]] = {}
        self._met: list[int] = []
        self._met_in: dict[int, tuple[list[int], bool]] = {}
        self._complex: set[int] = set()
        self._rewritten = False
        self._salvage: Salvage | None = None
        self._messages: dict[str | None, str | None] = {}
        self._by_value: dict[object, bool] = {}
        try:
            for position in self.graph.order:  # Grows as values lead to more exceptions.
                self._survey(position)
        finally:
            if self._salvage is not None:
                self._salvage.close()

    # What the pickler is given for each exception.

    def _handle(self, position: int) -> object:
        """The exception itself, or a proxy where the pickler would not ask us about it."""
        exc = self.graph.nodes[position].exc
        if self.graph.index.get(id(exc)) == position and (position == 0 or self.routes(type(exc))):
            return exc
        return self._proxies.setdefault(position, Call(()))

    def _stand_for(self, obj: Any) -> object:
        if type(obj) is types.TracebackType:
            return obj if self.routes(types.TracebackType) else Call(reduce_traceback(obj))
        position = self.graph.adopt(obj)
        self._met.append(position)
        if self.graph.nodes[position].exc is not obj and self.routes(type(obj)):
            self._aliases[id(obj)] = position
            return obj
        return self._handle(position)

    # First pass: take each exception apart, and make its values safe.

    def _survey(self, position: int) -> None:
        exc = self.graph.nodes[position].exc
        parts = self.parts[position] = outgoing_parts(exc)
        if isinstance(parts, Singleton):
            return
        might_change = not has_builtin_str(parts.cls)
        if not is_simple(parts):
            self._complex.add(position)
            might_change |= self._carry_values(position, parts)
        if self.dialect is not PLAIN and not is_stand_in(parts.cls):
            self._goes_by_value(real_class(parts.cls))
        if might_change or parts.lost:
            message = message_of(exc)
            parts.message = self._messages.setdefault(message, message)

    def _carry_values(self, position: int, parts: Parts) -> bool:
        """Return whether the builtin message might differ on arrival."""
        lost, self._met = list(parts.lost), []
        fragile = False

        def carry(name: str, value: object, *, shown: bool = False) -> Any:
            nonlocal fragile
            carried, lossy, has_objects = self._carry(value)
            if lossy and name not in lost:
                lost.append(name)
            fragile |= shown and has_objects and self.sealed
            return carried

        if parts.recipe is not None:
            func, args = parts.recipe
            func = carry("recipe", self._by_name(func, parts))
            parts.recipe = func, tuple(carry("recipe", self._by_name(arg, parts)) for arg in args)
            if self._met:
                self._needs[position] = list(self._met)
        parts.args = tuple(carry("args", arg, shown=True) for arg in parts.args)
        if parts.fields:
            parts.fields = {k: carry(k, v, shown=True) for k, v in parts.fields.items()}
        if parts.attributes:
            items = parts.attributes.items()
            parts.attributes = {
                carry("key", k): carry(k if type(k) is str else "key", v) for k, v in items
            }
        if parts.state is not None:
            state, items, pairs, setter = parts.state
            parts.state = (
                carry("state", state),
                carry("state", items),
                carry("state", pairs),
                carry("state", setter),
            )
        parts.lost = tuple(lost)
        if self._met:
            self._refers[position] = self._met
        return fragile

    def _carry(self, value: object) -> tuple[object, bool, bool]:
        if type(value) in ATOMS or type(value) in (Placeholder, Call):
            return value, False, False
        if self._distrust is not None and not _is_data_or_exception(value):
            return Placeholder(name_of(type(value)), repr_of(value), self._distrust), True, False
        salvage = self._salvager()
        start, objects = len(self._met), salvage.objects_met
        carried, lossy = salvage.carry(value)
        self._rewritten |= carried is not value
        # A value is scanned once, but each exception that holds it depends on what it holds.
        if id(value) in self._met_in:
            self._met += self._met_in[id(value)][0]
        elif id(value) in salvage.parts:
            self._met_in[id(value)] = self._met[start:], salvage.objects_met > objects
        return carried, lossy, self._met_in.get(id(value), ((), False))[1]

    def _salvager(self) -> Salvage:
        if self._salvage is None:
            self._salvage = Salvage(self.dialect, self._stand_for)
        return self._salvage

    def _goes_by_value(self, obj: Any) -> bool:
        """Whether this pickler would send a class or function itself, and not only its name."""
        if self.dialect is PLAIN:
            return False
        if obj not in self._by_value:
            module = str(getattr(obj, "__module__", None))
            self._by_value[obj] = (
                module == "__main__"
                or not is_importable(obj, module, obj.__qualname__)
                or or_else(None, self.dialect.reduce, obj) is not NotImplemented
            ) and self._salvager().visit(obj).status == WHOLE
        return self._by_value[obj]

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
        return Call(
            step(GLOBAL, module, qualname if owner is obj else f"{qualname}.{obj.__name__}")
        )

    # Second pass: order the exceptions, and write the steps.

    def is_safe_as_it_is(self) -> bool:
        """Whether nothing was ever raised, and the classes' own pickling loses nothing."""
        nodes = self.graph.nodes
        if self._rewritten or len(nodes) > MAX_LEFT_ALONE:
            return False
        if not all(is_untouched(node.exc) for node in nodes) or self._order()[1]:
            return False
        for position, node in enumerate(nodes):
            cls = type(node.exc)
            if isinstance(self.parts[position], Singleton):
                continue
            if not (
                self._by_value.get(cls) or is_importable(cls, cls.__module__, cls.__qualname__)
            ):
                return False
            if not or_else(False, pickles_faithfully, node.exc, outgoing_parts(node.exc)):
                return False
        return True

    def _order(self) -> tuple[list[int], bool]:
        """Dependencies first, and whether any of them form a cycle."""
        if not self._refers:
            return self.graph.order, False
        nodes = self.graph.nodes
        order, backward = post_order(
            self.graph.order, lambda i: (*nodes[i].members, *self._refers.get(i, ()))
        )
        return order, bool(backward)

    def reduction(self, *closing: object) -> Any:
        """The root's reduction. `closing` is pickled after everything else."""
        nodes = self.graph.nodes
        order, cyclic = self._order()
        if cyclic and post_order(order, lambda i: (*nodes[i].members, *self._needs.get(i, ())))[1]:
            for position in self._needs:  # No constructor can be given its own result.
                self.parts[position].recipe = None
        # A trial does not look twice into a shared value, so any holder may be part of a cycle.
        in_two_steps = cyclic or any(met for met, _ in self._met_in.values())
        if self._refers and any(parts.lost for parts in self.parts.values()):
            for position in self._refers:  # Its message may quote an exception that lost a part.
                self.parts[position].message = message_of(nodes[position].exc)
                self.parts[position].lost += ("reference",)
        steps = [self._plan(i, in_two_steps and i in self._complex) for i in order]
        if len(steps) == 1 and steps[0] is nodes[0].exc and not suppresses(nodes[0].exc):
            return self.reductions.pop(id(nodes[0].exc))
        for alias, position in self._aliases.items():
            self.reductions[alias] = operator.getitem, ((self._handle(position),), 0)
        place: dict[int | None, int | None] = {position: n for n, position in enumerate(order)}
        place[None] = None
        links = [
            None
            if isinstance(self.parts[i], Singleton)
            else (place[nodes[i].cause], place[nodes[i].context], suppresses(nodes[i].exc))
            for i in order
        ]
        return step(GRAPH, steps, links, place[0], *closing)

    def _plan(self, position: int, in_two_steps: bool) -> object:
        node, parts, handle = (
            self.graph.nodes[position],
            self.parts[position],
            self._handle(position),
        )
        result = handle
        if isinstance(parts, Singleton):
            if isinstance(parts.reduction, str) and handle is not node.exc:
                parts.reduction = operator.getitem, ((node.exc,), 0)
            reduction = parts.reduction
        else:
            real = real_class(parts.cls) if self._by_value else None
            head = (
                layout_of(parts.cls).name,
                real if self._by_value.get(real) else None,
                parts.group,
                parts.group and [self._handle(member) for member in node.members],
                parts.recipe,
            )
            body = (
                parts.args,
                parts.fields,
                parts.attributes,
                parts.state,
                parts.message,
                parts.lost,
                packed_frames(node.exc, self.with_locals),
                self._origin(node.exc),
            )
            if in_two_steps:
                # A builtin instance cannot change its class once others hold it, so decide now.
                pin_now = "args" in parts.lost and has_builtin_str(real_class(parts.cls))
                reduction = step(SHELL, *head, pin_now)
                result = Call(step(FILL, handle, parts.group, parts.recipe, *body))
            else:
                reduction = step(EXCEPTION, *head, *body)
        if handle is node.exc:
            self.reductions[id(handle)] = reduction
        else:
            self._proxies[position].reduction = reduction
        return result

    def _origin(self, exc: BaseException) -> tuple[str, int] | None:
        if not self.sealed and is_untouched(self.graph.nodes[0].exc):
            return meta_of(exc).origin  # Mere data, whose pickle people hash: keep our pid out.
        return meta_of(exc).origin or here()


def _is_data_or_exception(value: Any) -> bool:
    return issubclass(type(value), BaseException) or or_else(None, marshal.dumps, value) is not None


def is_simple(parts: Parts) -> bool:
    """Whether every value is one that any pickler can send and load."""
    return (
        parts.recipe is None
        and parts.state is None
        and ATOMS.issuperset(map(type, parts.args))
        and (not parts.fields or ATOMS.issuperset(map(type, parts.fields.values())))
        and (
            not parts.attributes
            or ATOMS.issuperset(map(type, (*parts.attributes, *parts.attributes.values())))
        )
    )


def is_untouched(exc: BaseException) -> bool:
    """Never raised, never chained, and not built by us."""
    return (
        traceback_of(exc) is None
        and cause_of(exc) is None
        and context_of(exc) is None
        and not suppresses(exc)
        and meta_of(exc) is NO_META
    )
