"""Load a pickle, and put a placeholder wherever a value fails to load."""

import io
import pickle
from collections.abc import Callable, Mapping
from typing import Any

from .._model.classes import find_global
from .._model.placeholder import Placeholder, holds_placeholder, missing_global
from .._model.synthetic import suppress_finalizer
from .._util.attempt import Caught
from .._util.cpython import PythonUnpickler
from .._util.errors import DecodeError
from .._util.text import name_of

# By memo index: the type's name of a value that might fail to load, and its repr or None.
Labels = Mapping[int, tuple[str, str | None]]

_LOST_A_PART = "it has a finaliser, and a part of it failed to load"
# Maps our loaders to those that replace them once a value has been lost.
AFTER_LOSSES: dict[object, object] = {}


def unseal(
    payload: bytes | memoryview, count: int, labels: Labels, has_finalizers: bool
) -> list[Any]:
    """Load `count` pickles that one pickler wrote, one after another."""
    # A load that fails half way would run the finalisers of all that it had built.
    if not has_finalizers:
        try:
            if count == 1:
                return [pickle.loads(payload)]
            unpickler = pickle.Unpickler(io.BytesIO(payload))
            return [unpickler.load() for _ in range(count)]
        except (Exception, SystemExit):
            pass  # The slow load below says which value it was, and why.
    tolerant = TolerantUnpickler(payload, labels)
    return [tolerant.load() for _ in range(count)]


def _constructing(opcode: bytes, operands: int) -> Callable[[Any], None]:
    run = PythonUnpickler.dispatch[opcode[0]]

    def construct(self: "TolerantUnpickler") -> None:
        stack = self.stack
        start = len(stack) - operands
        maker, *arguments = stack[start:]
        if self.losses and id(maker) in self.after_losses:
            stack[start] = self.after_losses[id(maker)]
        if type(maker) is Placeholder:
            replacement = Placeholder(maker.type_name, None, maker.reason)
        elif self.losses and hasattr(maker, "__del__") and holds_placeholder(arguments):
            replacement = Placeholder(name_of(maker), None, _LOST_A_PART)
        else:
            error = _error_from(run, self)
            if error is None:
                return
            name = name_of(maker) if isinstance(maker, type) else "object"
            replacement = self.lose(name, error.reason, arguments)
        stack[start:] = [replacement]
        self.unlabelled = replacement

    return construct


def _changing(opcode: bytes, operands: int | None) -> Callable[[Any], None]:
    """With None for `operands`, they reach back to the last mark."""
    run = PythonUnpickler.dispatch[opcode[0]]

    def change(self: "TolerantUnpickler") -> None:
        stack = self.metastack[-1] if operands is None else self.stack
        end = len(stack) - (operands or 0)
        target, arguments = stack[end - 1], self.stack if operands is None else stack[end:]
        half = self.losses and hasattr(type(target), "__del__") and holds_placeholder(arguments)
        if type(target) is Placeholder or half:
            if operands is None:
                self.pop_mark()
            replacement = Placeholder(name_of(type(target)), None, _LOST_A_PART) if half else None
        else:
            error = _error_from(run, self)
            if error is None:
                return
            replacement = self.lose(name_of(type(target)), error.reason, arguments)
        del stack[end:]
        if replacement is not None:
            suppress_finalizer(target)
            stack[-1] = replacement
            if (index := self.index_of.get(id(target))) is not None:
                self.remember(index, replacement)

    return change


def _error_from(run: Callable[[Any], None], unpickler: object) -> Caught | None:
    try:
        run(unpickler)
    except DecodeError:
        raise
    except (Exception, SystemExit) as error:
        return Caught(error)
    return None


class TolerantUnpickler(PythonUnpickler):  # type: ignore[misc]
    def __init__(self, payload: bytes | memoryview, labels: Labels) -> None:
        super().__init__(io.BytesIO(payload))
        self.labels = labels
        self.after_losses = {id(func): replacement for func, replacement in AFTER_LOSSES.items()}
        self.losses = 0
        self.index_of: dict[int, int] = {}
        self.unlabelled: Placeholder | None = None
        # The placeholders that no earlier one explains, by id().
        self.first_causes: dict[int, Placeholder] = {}

    def lose(self, type_name: str, reason: str, arguments: object) -> Placeholder:
        placeholder = Placeholder(type_name, None, f"it failed to load ({reason})")
        if not (self.losses and holds_placeholder(arguments)):
            self.first_causes[id(placeholder)] = placeholder
        self.losses += 1
        return placeholder

    def remember(self, index: int, placeholder: Placeholder) -> None:
        self.memo[index] = placeholder
        if index in self.labels:
            placeholder.type_name, placeholder.value_repr = self.labels[index]

    def find_class(self, module: str, name: str) -> object:
        found = find_global(module, name)
        if not isinstance(found, Caught):
            return found
        self.losses += 1
        return missing_global(module, name, f"it failed to load ({found.reason})")

    def load_memoize(self) -> None:
        index, top = len(self.memo), self.stack[-1]
        self.memo[index] = top
        self.index_of[id(top)] = index
        if top is self.unlabelled:
            self.remember(index, self.stack[-1])

    def load_frozenset(self) -> None:
        items = self.stack
        error = _error_from(PythonUnpickler.load_frozenset, self)
        if error is not None:
            self.append(self.lose("frozenset", error.reason, items))

    dispatch = {  # noqa: RUF012
        **PythonUnpickler.dispatch,
        pickle.MEMOIZE[0]: load_memoize,
        pickle.FROZENSET[0]: load_frozenset,
        pickle.REDUCE[0]: _constructing(pickle.REDUCE, 2),
        pickle.NEWOBJ[0]: _constructing(pickle.NEWOBJ, 2),
        pickle.NEWOBJ_EX[0]: _constructing(pickle.NEWOBJ_EX, 3),
        pickle.BUILD[0]: _changing(pickle.BUILD, 1),
        pickle.APPEND[0]: _changing(pickle.APPEND, 1),
        pickle.SETITEM[0]: _changing(pickle.SETITEM, 2),
        pickle.APPENDS[0]: _changing(pickle.APPENDS, None),
        pickle.SETITEMS[0]: _changing(pickle.SETITEMS, None),
        pickle.ADDITEMS[0]: _changing(pickle.ADDITEMS, None),
    }
