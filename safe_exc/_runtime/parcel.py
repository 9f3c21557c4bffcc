"""A failure on its way through an engine."""

from collections.abc import Callable
from types import TracebackType
from typing import Any

from .._json.write import describe_failure
from .._model.capture import outgoing_stack, rules_of
from .._model.copying import copy_as
from .._model.metadata import metadata_of
from .._model.native import set_traceback, traceback_of
from .._model.policy import (
    PICKLE,
    RESULT_STORE,
    Labels,
    Policy,
    Rules,
    checked_labels,
    require_policy,
)
from .._model.redaction import Redactor, redacted
from .._model.shrink import mark
from .._model.synthetic import widened_class
from .._pickle.parcels import Wrapping, parcel_of
from .._pickle.sealed import reduce_stack
from .._pickle.steps import Call, Reduction
from .._pickle.traits import PLAIN, traits_of_class
from .._traceback.stack import Stack
from .._util.attempt import or_else
from .._util.errors import require_exception


class Parcel:
    """What `wrap` returns. Any pickler can send it, and it loads as the exception."""

    def __init__(self, reduction: Reduction, stack: Stack | None, exc: BaseException) -> None:
        self._reduction, self._stack, self._tb = reduction, stack, traceback_of(exc)

    def __reduce__(self) -> Reduction:
        return self._reduction

    def traceback(self, last: int | None = None) -> object:
        """For an engine that sends the traceback apart: it loads as the `last` frames, or all."""
        if self._stack is None or self._tb is None:
            return None
        return Call(reduce_stack(self._stack, self._tb, last))


def _rules(exc: BaseException, stored: bool, labels: Labels | None, policy: Policy | None) -> Rules:
    require_policy(policy)
    route = RESULT_STORE if stored else PICKLE
    return rules_of(exc, route._replace(labels=checked_labels(labels)) if labels else route, policy)


def wrap(
    exc: BaseException,
    pickler: type | None = None,
    *,
    otherwise: tuple[Any, ...] | None = None,
    bare_chain: bool = False,
    on_arrival: Callable[..., object] | None = None,
    labels: Labels | None = None,
    stored: bool = False,
    policy: Policy | None = None,
) -> Parcel:
    """Pickle `exc` now, as the class `pickler` would, and return an object to send in its place.

    A receiver that lacks safe_exc gets what plain pickle gives for `exc`. With ``otherwise=(func,
    *extra)`` it gets ``func(exc, *extra)``, and with `bare_chain` it gets the chain too. A receiver
    that has safe_exc calls ``on_arrival(exc, *extra)``, which must be a module-level function.

    `labels` go into its origin. With `stored`, the defaults are those of a result store.
    """
    require_exception(exc, "wrap")
    rules = _rules(exc, stored, labels, policy)
    if otherwise is not None and rules is not PICKLE:
        func, *extra = otherwise
        otherwise = func, *(_within(rules, item) if type(item) is str else item for item in extra)
    traits = PLAIN if pickler is None else traits_of_class(pickler)
    name = on_arrival and (on_arrival.__module__, on_arrival.__qualname__)
    reduction, graph = parcel_of(exc, rules, Wrapping(traits, name, otherwise, bare_chain))
    frames = graph.records[0].frames
    return Parcel(reduction, frames if isinstance(frames, Stack) else None, exc)


def _within(rules: Rules, text: str) -> str:
    """The engine's own text, which travels inside the parcel. Its end says most."""
    text = redacted(rules.redact, text)
    room = len(text) if rules.max_bytes is None else rules.max_bytes // 10
    return text if len(text) <= room else f"{mark('start cut')} ...{text[-room:]}"


def to_stored_dict(
    exc: BaseException, *, labels: Labels | None = None, policy: Policy | None = None
) -> dict[str, Any]:
    """Like ``to_dict``, with the defaults of a result store, and with `labels` in the origin."""
    require_exception(exc, "to_stored_dict")
    return describe_failure(exc, _rules(exc, True, labels, policy))


def redact(exc: BaseException, data: Any) -> Any:
    """What to send for text, plain data or a traceback that an engine sends beside `exc`.

    It is `data` itself unless the policy for `exc` changes it.
    """
    require_exception(exc, "redact")
    rules = rules_of(exc, PICKLE)
    if type(data) is TracebackType and rules is not PICKLE:
        return Call(reduce_stack(outgoing_stack(data, rules), data, None))
    return data if rules.redact is None else Redactor(rules.redact).value(data)


def also_caught_as(exc: BaseException, cls: type[BaseException]) -> BaseException:
    """A copy of `exc` that ``except cls`` catches too, or `exc` where no such class can be made.

    It is for a library that would have raised `cls`. The copy's class has the same name, and is a
    subclass of both.
    """
    require_exception(exc, "also_caught_as")
    if isinstance(exc, cls):
        return exc
    both = or_else(None, widened_class, type(exc), cls)
    copy = both and or_else(None, copy_as, exc, both)
    return copy if isinstance(copy, type(exc)) and isinstance(copy, cls) else exc


def restore_frames(exc: object) -> bool:
    """Give `exc` the traceback that it arrived with. False if safe_exc brought it none."""
    frames = metadata_of(exc).frames if isinstance(exc, BaseException) else None
    if frames is not None:
        set_traceback(exc, frames)
    return frames is not None
