"""Say why an object will not travel."""

import copyreg
import dataclasses
import io
import pickle
import sys
import types
from collections import ChainMap
from collections.abc import Iterable, Iterator
from typing import Any

from .._model.copyreg_entries import BareTable
from .._model.engines import task_body
from .._model.native import cause_of, context_of, traceback_of
from .._model.placeholder import Placeholder
from .._model.synthetic import suppress_finalizer
from .._pickle.picklers import PicklerTraits, traits_of_class
from .._pickle.read import AFTER_LOSSES
from .._pickle.scan import WHOLE, Part, Scan
from .._pickle.tolerant import TolerantUnpickler
from .._util.attempt import Caught, attempt, or_else
from .._util.text import message_of, name_of, package_of, same_message
from .advice import CONSTRUCTOR, TOO_DEEP, advice_for, to_blame
from .compare import lost_values
from .paths import Paths, name_for

# A reducer can make new objects for ever.
MAX_DEPTH = 200_000
_SEND_WHOLE = "Use safe_exc.install(), @safe_exc.entrypoint or safe_exc.sanitize()."


@dataclasses.dataclass(frozen=True)
class Culprit:
    """One part that will not travel: the ``path`` to it, its ``type``, and the ``reason``.

    For the common kinds, ``advice`` says what to do.
    """

    path: str
    type: type
    reason: str
    advice: str | None = None

    def __str__(self) -> str:
        lines = [self.path, f"    {name_of(self.type)}: {self.reason}"]
        return "\n".join(lines if self.advice is None else [*lines, f"    {self.advice}"])


class Diagnosis(list[Culprit]):
    """The list of culprits that `diagnose` returns. It prints as a report."""

    def __repr__(self) -> str:
        if not self:
            return "Nothing found: it travels."
        heading = f"{len(self)} {'part' if len(self) == 1 else 'parts'} will not travel:"
        return "\n\n".join([heading, *map(str, self)])


def diagnose(obj: object, *, pickler: types.ModuleType | None = None) -> Diagnosis:
    """Find every part of `obj` that will not pickle, or that pickles and then fails to load.

    `pickler` is a module such as ``ray.cloudpickle``; the default is ``pickle``. For an exception,
    the result also has what that module would lose without safe_exc. To see whether a part loads,
    this loads a copy of it in this process.
    """
    module: Any = pickle if pickler is None else pickler
    cls = getattr(module, "CloudPickler", None) or getattr(module, "Pickler", None)
    if cls is None or not hasattr(module, "dumps"):
        raise TypeError(
            f"pickler takes a module such as pickle or cloudpickle, but got {pickler!r}"
        )
    obj = task_body(obj) or obj
    is_exception = issubclass(type(obj), BaseException)
    scan = _FullScan(
        _without_us(traits_of_class(cls)) if is_exception else traits_of_class(cls), module
    )
    try:
        root = scan.visit(obj)
        paths = Paths({root: name_for(obj)})
        found = Diagnosis(_refused(part, paths) for part in scan.parts.values() if part.fault)
        found += _too_deep(scan, root, paths)
        copies = or_else({}, _load_copies, scan)
        found += (
            _culprit(paths.to(part), part.obj, copy.reason, loading=True)
            for part, copy in copies.values()
            if type(copy) is Placeholder and type(part.obj) is not Placeholder
        )
        if isinstance(obj, BaseException):
            found += _silent_losses(obj, copies.get(id(obj), (None, None))[1], paths.to(root))
        return found
    finally:
        scan.close()


def _without_us(traits: PicklerTraits) -> PicklerTraits:
    own = {k: v for k, v in traits.table.items() if copyreg.dispatch_table.get(k) is not v}
    traits.table, traits.asks_us = ChainMap(own, BareTable()), False
    return traits


class _FullScan(Scan):
    def __init__(self, traits: PicklerTraits, module: Any) -> None:
        super().__init__(traits)
        self.module = module
        self.in_our_care: set[int] = set()

    def inspect(self, part: Part) -> Iterable[tuple[Any, Any]]:
        if part.depth > MAX_DEPTH:
            raise RecursionError(TOO_DEEP)
        reducer = self.traits.table.get(type(part.obj))
        # Our own reducers act on who is calling, so only the real pickler can try them.
        ours = package_of(reducer) == "safe_exc" or (
            self.traits.asks_us and issubclass(type(part.obj), BaseException)
        )
        if ours and not isinstance(attempt(self.module.dumps, part.obj), Caught):
            self.in_our_care.add(id(part.obj))
            return ()
        return super().inspect(part)


def _refused(part: Part, paths: Paths) -> Culprit:
    shown = to_blame(part)
    return _culprit(paths.to(shown), shown.obj, part.fault or "")


def _too_deep(scan: _FullScan, root: Part, paths: Paths) -> list[Culprit]:
    deepest = max(scan.finished, key=lambda part: part.depth)
    if deepest.depth < 50 or deepest.depth > MAX_DEPTH:
        return []
    if root.status != WHOLE:
        too_deep = deepest.depth > sys.getrecursionlimit()
    else:
        too_deep = isinstance(attempt(scan.module.dumps, root.obj), Caught)
    reason = f"{TOO_DEEP}: pickle recurses through {deepest.depth:,} levels"
    return [_culprit(paths.to(deepest), deepest.obj, reason)] if too_deep else []


def _load_copies(scan: _FullScan) -> dict[int, tuple[Part, object]]:
    """Each part that pickles, with its loaded copy, or a placeholder if it is why a load fails."""
    kept: list[object] = []

    def keep(obj: object) -> int | None:
        # Loading a class by value would overwrite the methods of the real one.
        if issubclass(type(obj), type) or id(obj) in scan.in_our_care:
            kept.append(obj)
            return len(kept) - 1
        return None

    file = io.BytesIO()
    pickler = scan.traits.pickler(file, scan.traits.reduce, keep)
    # Inner parts first, so that each is loaded once, and none deep inside another.
    pickler.dump([part.obj for part in scan.finished if part.status == WHOLE and part.opened])
    unpickler = TolerantUnpickler(file.getvalue(), {}, AFTER_LOSSES)
    unpickler.persistent_load = kept.__getitem__
    unpickler.load()
    copies = {}
    for key, (index, original) in pickler.memo.copy().items():
        copy = unpickler.memo.get(index)
        if copy is not original and type(copy) is type(original):
            suppress_finalizer(copy)  # Its finaliser could delete what the original still needs.
        if type(copy) is not Placeholder or id(copy) in unpickler.first_causes:
            copies[key] = copy
    # The memo's order depends on addresses, and a report must not.
    return {key: (part, copies[key]) for key, part in scan.parts.items() if key in copies}


def _silent_losses(exc: BaseException, copy: object, root: str) -> Iterator[Culprit]:
    """What plain pickle drops without a word."""
    if isinstance(copy, BaseException):
        if copy.__class__.__qualname__ != type(exc).__qualname__:
            yield Culprit(root, type(exc), f"it loads as {name_of(type(copy))}", _SEND_WHOLE)
        elif not same_message(message_of(copy), message_of(exc)):
            reason = f"its message changes from {message_of(exc)!r} to {message_of(copy)!r}"
            yield Culprit(root, type(exc), reason, CONSTRUCTOR)
        else:
            for path, value, reason in lost_values(exc, copy):
                yield Culprit(root + path, type(value), reason, _SEND_WHOLE)
    links = {"__cause__": cause_of, "__context__": context_of, "__traceback__": traceback_of}
    for name, read in links.items():
        value = read(exc)
        if value is not None and (not isinstance(copy, BaseException) or read(copy) is None):
            yield Culprit(f"{root}.{name}", type(value), "plain pickle drops it", _SEND_WHOLE)


def _culprit(path: str, obj: object, reason: str, *, loading: bool = False) -> Culprit:
    return Culprit(path, type(obj), reason, advice_for(obj, reason, loading=loading))
