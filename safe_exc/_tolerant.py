"""Load a pickle, and put a placeholder wherever a value fails to load."""

from __future__ import annotations

import io
import pickle

from ._attempt import Failure, name_of
from ._classes import disarm, find_global
from ._errors import DecodeError
from ._placeholder import Placeholder, holds_placeholder, missing_global

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    # By memo index: the type's name and the repr of a value that might fail to load.
    Labels = Mapping[int, tuple[str, str | None]]

_Unpickler: Any = pickle._Unpickler
_LOST_A_PART = "it has a finaliser, and a part of it failed to load"


def unseal(
    payload: bytes, labels: Labels, has_finalisers: bool, after_losses: Mapping[Any, Any]
) -> object:
    # A load that fails half way would run the finalisers of all that it had built.
    if not has_finalisers:
        try:
            return pickle.loads(payload)
        except (Exception, SystemExit):
            pass  # The slow load below says which value it was, and why.
    return TolerantUnpickler(payload, labels, after_losses).load()


def _constructing(opcode: bytes, operands: int) -> Callable[[TolerantUnpickler], None]:
    run = _Unpickler.dispatch[opcode[0]]

    def construct(self: TolerantUnpickler) -> None:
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
            failure = _failure_of(run, self)
            if failure is None:
                return
            name = name_of(maker) if isinstance(maker, type) else "object"
            replacement = self.lose(name, failure.reason, arguments)
        stack[start:] = [replacement]
        self.unlabelled = replacement

    return construct


def _changing(opcode: bytes, operands: int | None) -> Callable[[TolerantUnpickler], None]:
    """With None for `operands`, they reach back to the last mark."""
    run = _Unpickler.dispatch[opcode[0]]

    def change(self: TolerantUnpickler) -> None:
        stack = self.metastack[-1] if operands is None else self.stack
        end = len(stack) - (operands or 0)
        target, arguments = stack[end - 1], self.stack if operands is None else stack[end:]
        half = self.losses and hasattr(type(target), "__del__") and holds_placeholder(arguments)
        if type(target) is Placeholder or half:
            if operands is None:
                self.pop_mark()
            replacement = Placeholder(name_of(type(target)), None, _LOST_A_PART) if half else None
        else:
            failure = _failure_of(run, self)
            if failure is None:
                return
            replacement = self.lose(name_of(type(target)), failure.reason, arguments)
        del stack[end:]
        if replacement is not None:
            disarm(target)
            stack[-1] = replacement
            if (index := self.index_of.get(id(target))) is not None:
                self.remember(index, replacement)

    return change


def _failure_of(run: Callable[[Any], None], unpickler: TolerantUnpickler) -> Failure | None:
    try:
        run(unpickler)
    except DecodeError:
        raise
    except (Exception, SystemExit) as error:
        return Failure(error)
    return None


class TolerantUnpickler(_Unpickler):  # type: ignore[misc]
    """`after_losses` maps a callable to the one that replaces it once a value has been lost."""

    def __init__(self, payload: bytes, labels: Labels, after_losses: Mapping[Any, Any]) -> None:
        super().__init__(io.BytesIO(payload))
        self.labels = labels
        self.after_losses = {id(func): replacement for func, replacement in after_losses.items()}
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
        if not isinstance(found, Failure):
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
        failure = _failure_of(_Unpickler.load_frozenset, self)
        if failure is not None:
            self.append(self.lose("frozenset", failure.reason, items))

    dispatch = {  # noqa: RUF012
        **_Unpickler.dispatch,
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
