"""The pickler that seals a failure: like the caller's, but it cannot refer to anything outside."""

import copy
from types import FunctionType
from typing import Any

from .._model.classes import is_exception_class
from .._policy.gate import Gate
from .._util.attempt import Caught, attempt, warn
from .._util.text import name_of
from .steps import Reduction
from .styles import Style, reduce_class, reduce_global
from .traits import PLAIN, PicklerTraits


def for_sealing(traits: PicklerTraits, root: BaseException) -> PicklerTraits:
    """What the calling pickler would have written in a way of its own stays behind."""
    if traits.known and traits.persistent_id is None and traits.python_class is None:
        return traits
    sealing = copy.copy(traits if traits.known else PLAIN)
    sealing.persistent_id = None

    def is_out_of_reach(obj: object) -> bool:
        """We cannot ask such a pickler whether it has a reducer for another exception."""
        is_other = issubclass(type(obj), BaseException) and obj is not root
        if is_other:
            warn(
                f"safe_exc withheld a {type(obj).__name__} inside a failure, since a policy is in "
                "force and it cannot tell which pickler is calling. Call it as pickler.dump(obj)"
            )
        return is_other

    sealing.keeps_out = traits.writes_itself if traits.known else is_out_of_reach
    return sealing


class CodeCheck:
    """cloudpickle and dill send some classes and functions whole, with their text.

    We cannot redact a class's body, since the receiver's pickler would copy the result onto the
    class that it has. So one that holds text which ``redact`` would change goes by name alone.
    """

    def __init__(self, gate: Gate, traits: PicklerTraits) -> None:
        self._gate, self._traits = gate, traits
        # By id(): what a class or function that passed has led to.
        self._passed: dict[int, object] = {}

    def by_name(self, obj: Any, style: Style) -> Reduction | None:
        """None unless `obj` is such a class or function."""
        if not issubclass(type(obj), (type, FunctionType)) or id(obj) in self._passed:
            return None
        if not (self._gate.redacts() and self._traits.sends_whole(obj)):
            return None
        if not isinstance(attempt(self._look_into, obj), Caught):
            return None
        if is_exception_class(obj):
            return reduce_class(obj, style)
        return reduce_global(str(obj.__module__), obj.__qualname__, style)

    def _look_into(self, code: object) -> None:
        """Raises unless it may leave. A pickler shows each object to ``persistent_id``."""
        gate, met = self._gate, {}
        redactors = [gate.redactor(gate.rules), *gate.redactors.values()]

        def look(obj: object) -> None:
            met[id(obj)] = obj
            is_failure = issubclass(type(obj), BaseException)
            if is_failure or any(redactor.changes(obj) for redactor in redactors):
                raise ValueError(f"it holds a {name_of(type(obj))} that may not leave")

        self._traits.trial_pickler(self._traits.reduce_in_trial, persistent_id=look).dump(code)
        self._passed.update(met)
