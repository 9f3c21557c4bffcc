"""Load a pickle, and put a placeholder wherever a value fails to load.

The unpickler in C gives up at the first error. The one in Python has a method for each opcode, so
we wrap those that run other people's code. Where one raises, we put a placeholder on the stack in
place of its result, and loading goes on. That is far slower, so it is only ever the second try.
"""

import io
import pickle
import signal
from collections.abc import Callable, Mapping
from typing import Any

from .._model.classes import find_global
from .._model.placeholder import (
    FOREIGN_PATH,
    PURE_PATH,
    Placeholder,
    holds_placeholder,
    missing_global,
)
from .._model.record import State
from .._model.restore import apply_state
from .._model.synthetic import suppress_finalizer
from .._util.attempt import Caught, attempt
from .._util.cpython import PythonUnpickler
from .._util.errors import DecodeError
from .._util.text import name_of
from .format import Labels

_LOST_A_PART = "it has a finaliser, and a part of it failed to load"


def find_or_placeholder(module: str, qualname: str) -> object:
    found = find_global(module, qualname)
    return missing_global(module, qualname, found.reason) if isinstance(found, Caught) else found


def construct(type_name: str, func: Any, args: tuple[object, ...], *_bare: object) -> object:
    """Build an object whose sender has replaced a part of it, which its code may refuse."""
    return _or_placeholder(type_name, attempt(func, *args))


def finish(type_name: str, state: State, obj: object) -> object:
    caught = None if type(obj) is Placeholder else attempt(apply_state, obj, state)
    return _or_placeholder(type_name, caught or obj)


def _or_placeholder(type_name: str, outcome: object) -> object:
    if type(outcome) is not Caught:
        return outcome
    reason = f"it does not load without its lost part ({outcome.reason})"
    return Placeholder(type_name, None, reason)


def _constructing(opcode: bytes, operands: int) -> Callable[[Any], None]:
    """Guard an opcode that replaces its operands, a callable and its arguments, with an object."""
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
            if maker is signal.Signals:  # One that only the sender's system has, such as SIGKILL.
                stack[start:] = arguments[0]
                return
            name = name_of(maker) if isinstance(maker, type) else "object"
            replacement = self.lose(name, error.reason, arguments)
        stack[start:] = [replacement]
        self.unlabelled = replacement

    return construct


def _changing(opcode: bytes, operands: int | None) -> Callable[[Any], None]:
    """Guard an opcode that adds its operands to the object beneath them.

    With None for `operands`, they reach back to the last mark. If it fails, the object is in the
    memo already, so we replace it there too.
    """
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
    """Loads a placeholder in place of each value that fails.

    `after_losses` maps a function to one that replaces it once some value has been lost.
    """

    def __init__(
        self, payload: bytes | memoryview, labels: Labels, after_losses: Mapping[Any, Any]
    ) -> None:
        super().__init__(io.BytesIO(payload))
        self.labels = labels
        self.after_losses = {id(func): other for func, other in after_losses.items()}
        self.losses = 0
        # By id(): each object's place in the memo.
        self.index_of: dict[int, int] = {}
        # The latest placeholder. Its label is under the place in the memo that it gets next.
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
        if module == "pathlib._local":  # Its name in Python 3.13 alone.
            module = "pathlib"
        if (module, name) == ("pathlib", FOREIGN_PATH):
            name = PURE_PATH
            self.losses += 1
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
