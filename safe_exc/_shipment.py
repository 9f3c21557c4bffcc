"""Plan how a whole graph goes through one pickler.

Each exception is pickled as an object of its own, so the pickler's memo keeps identity and sharing.
They are listed with their dependencies first and linked afterwards, so nothing recurses on a chain.
"""

from __future__ import annotations

import operator

from ._attempt import message_of, or_else
from ._classes import is_importable, real_class
from ._format import EXCEPTION, EXISTING, FILL, GLOBAL, GRAPH, SHELL, Call, step
from ._graph import cause_of, context_of, post_order, suppresses, traceback_of
from ._layout import has_builtin_str, layout_of
from ._meta import NO_META, first_sender, here, meta_of
from ._outgoing import outgoing_parts, packed_frames
from ._parts import ATOMS
from ._reducing import Singleton, pickles_faithfully

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ._survey import Survey

# Plain pickle recurses, so only a small graph is left to it.
MAX_LEFT_ALONE = 20


class Shipment:
    def __init__(self, survey: Survey, *, with_locals: bool = False) -> None:
        self.survey, self.with_locals = survey, with_locals
        self.nodes = survey.graph.nodes
        # By id(): the answer for each exception that the pickler will ask about.
        self.reductions: dict[int, Any] = {}
        self.order, self.cyclic = self._ordered(survey.refers)
        # Mere data, whose pickle people hash, must not have our pid in it.
        self.is_data = not survey.sealed and is_untouched(self.nodes[0].exc)

    def _ordered(self, depends: dict[int, list[int]]) -> tuple[list[int], bool]:
        """Dependencies first, and whether any of them form a cycle."""
        order = self.survey.graph.order
        if not depends:
            return order, False
        nodes = self.nodes
        order, backward = post_order(order, lambda i: (*nodes[i].members, *depends.get(i, ())))
        return order, bool(backward)

    def is_safe_as_it_is(self) -> bool:
        """Whether nothing was ever raised, and the classes' own pickling loses nothing."""
        survey = self.survey
        if not self.is_data or self.cyclic or survey.rewritten or len(self.nodes) > MAX_LEFT_ALONE:
            return False
        for position, node in enumerate(self.nodes):
            exc, cls = node.exc, type(node.exc)
            if isinstance(survey.parts[position], Singleton):
                continue
            found = survey.by_value.get(id(cls)) or is_importable(
                cls, cls.__module__, cls.__qualname__
            )
            if not found or not is_untouched(exc):
                return False
            if not or_else(False, pickles_faithfully, exc, outgoing_parts(exc)):
                return False
        return True

    def reduction(self, *closing: object) -> Any:
        """The root's reduction. `closing` is pickled after everything else."""
        survey, nodes, order = self.survey, self.nodes, self.order
        if self.cyclic and self._ordered(survey.needs)[1]:
            for position, needed in survey.needs.items():
                if needed:  # No constructor can be given its own result.
                    survey.parts[position].recipe = None
        self._spread_losses()
        # A trial does not look twice into a shared value, so any holder may be part of a cycle.
        in_two_steps = self.cyclic or survey.has_exception_inside_a_value()
        steps = [self._plan(i, in_two_steps and i in survey.has_objects) for i in order]
        root = nodes[0].exc
        if len(steps) == 1 and steps[0] is root and not suppresses(root):
            return self.reductions.pop(id(root))
        for alias, position in survey.aliases.items():
            self.reductions[alias] = _same_as(survey.handle(position))
        place: dict[int | None, int | None] = {position: n for n, position in enumerate(order)}
        place[None] = None
        links = [
            None
            if isinstance(survey.parts[i], Singleton) and not survey.sealed
            else (place[nodes[i].cause], place[nodes[i].context], suppresses(nodes[i].exc))
            for i in order
        ]
        return step(GRAPH, steps, links, place[0], *closing)

    def _spread_losses(self) -> None:
        """A message may quote another exception that lost a part."""
        survey, parts = self.survey, self.survey.parts
        for position in self.order if survey.refers else ():
            if any(parts[i].lost for i in survey.refers.get(position, ())):
                quoted = any(parts[i].lost for i in survey.quotes[position])
                name = "args" if quoted else "reference"
                parts[position].lost = tuple(dict.fromkeys((*parts[position].lost, name)))
                survey.keep_message(position)

    def _plan(self, position: int, in_two_steps: bool) -> object:
        survey, node = self.survey, self.nodes[position]
        parts = survey.parts[position]
        handle = result = survey.handle(position)
        if isinstance(parts, Singleton):
            reduction = _found_or_built(node.exc, parts) if survey.sealed else parts.reduction
            if handle is not node.exc:
                reduction = _same_as(node.exc)
        else:
            real = real_class(parts.cls)
            head = (
                layout_of(parts.cls).name,
                real if survey.by_value.get(id(real)) else None,
                parts.group,
                parts.group and [survey.handle(member) for member in node.members],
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
                first_sender(node.exc) or (None if self.is_data else here()),
            )
            if in_two_steps:
                # A builtin instance cannot change its class once others hold it, so decide now.
                reduction = step(SHELL, *head, "args" in parts.lost and has_builtin_str(real))
                result = Call(step(FILL, handle, parts.group, parts.recipe, *body))
            else:
                reduction = step(EXCEPTION, *head, *body)
        if handle is node.exc:
            self.reductions[id(handle)] = reduction
        else:
            survey.proxies[position].reduction = reduction
        return result


def _found_or_built(exc: BaseException, parts: Singleton) -> tuple[Any, ...]:
    """A reference, with enough beside it for a receiver that finds nothing there."""
    reference = parts.reduction
    if isinstance(reference, str):
        reference = step(GLOBAL, exc.__module__, reference)
    args = tuple(arg for arg in parts.args if type(arg) in ATOMS)
    likeness = layout_of(parts.cls).name, args, message_of(exc), packed_frames(exc, False), here()
    return step(EXISTING, Call(reference), *likeness)


def _same_as(obj: object) -> tuple[Any, ...]:
    return operator.getitem, ((obj,), 0)


def is_untouched(exc: BaseException) -> bool:
    """Never raised, never chained, and not built by us."""
    return (
        traceback_of(exc) is None
        and cause_of(exc) is None
        and context_of(exc) is None
        and not suppresses(exc)
        and meta_of(exc) is NO_META
    )
