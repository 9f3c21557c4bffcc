"""A failure on its way through an engine."""

import sys
from collections.abc import Callable
from types import TracebackType
from typing import Any

from .._installed import INSTALLED
from .._log.failures import log_failure
from .._model.copying import add_missing_state, copy_as
from .._model.metadata import attach_tags, metadata_of, tags_of
from .._model.native import chain_links, link, set_traceback, traceback_of
from .._model.origin import line_for_this_worker
from .._model.record import Labels, Record
from .._model.synthetic import widened_class
from .._pickle.message import Wrapping, parcel_of, plain_parcel
from .._pickle.picklers import PLAIN, traits_of_class
from .._pickle.short_way import records_for
from .._pickle.steps import (
    Call,
    Reduction,
    for_binary_protocol,
    reduce_lone_traceback,
    reduce_stack,
    reduce_withheld,
)
from .._policy.engine_text import outgoing_beside
from .._policy.failing_closed import is_restricted, must_withhold
from .._policy.gate import Gate, outgoing
from .._policy.last_resort import bare_substitute, withheld_text
from .._policy.policy import PICKLE, STORED_PICKLE, Policy, require_policy
from .._policy.reach import holder_of
from .._policy.size import cut_notice
from .._traceback.stack import Stack
from .._util.attempt import log_ignored, or_else
from .._util.containers import with_leaves_replaced
from .._util.errors import require_exception

_MASKED = PICKLE._replace(mask_messages=True)


class Parcel:
    """What `wrap` returns. Any pickler can send it, and it loads as the exception."""

    def __init__(
        self,
        reduction: Reduction,
        root: Record | None = None,
        line: str | None = None,
        is_restricted: bool = False,
    ) -> None:
        self._reduction, self._line = reduction, line
        # Not the record, since an engine may keep the parcel long after the failure.
        self._frames: tuple[Stack, TracebackType, bool] | None = None
        if root is not None and isinstance(root.frames, Stack):
            tb = traceback_of(root.source)
            self._frames = None if tb is None else (root.frames, tb, is_restricted)

    def __reduce__(self) -> Reduction:
        return self._reduction

    def __reduce_ex__(self, protocol: object) -> Reduction:
        return for_binary_protocol(self._reduction) if protocol else self._reduction

    def traceback(self, last: int | None = None) -> object:
        """Return what loads as the `last` frames, or all, for an engine that sends those apart."""
        return self._frames and Call(reduce_stack(*self._frames, last=last, worker_line=self._line))


def _handled() -> BaseException | None:
    """Return the exception being handled, which an engine's text is mostly about.

    It may be the engine's signal to retry, which holds the failure.
    """
    return sys.exc_info()[1]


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
    log: bool = True,
) -> Parcel:
    """Pickle `exc` now, as the class `pickler` would, and return an object to send in its place.

    A receiver that lacks safe_exc gets what plain pickle gives for `exc`. With ``otherwise=(func,
    *extra)`` it gets ``func(exc, *extra)``, and with `bare_chain` it gets the chain too. A receiver
    that has safe_exc calls ``on_arrival(exc, *extra)``, which must be a module-level function.

    `labels` go into its origin. With `stored`, the defaults are those of a result store.
    Otherwise the frames arrive after a ``<worker>`` frame that names this process. Unless `log` is
    False, this calls `log_failure` too.
    """
    require_exception(exc, "wrap")
    require_policy(policy)
    route = (STORED_PICKLE if stored else PICKLE).with_labels(labels)
    if log and INSTALLED.options.logs:
        log_failure(exc, labels=labels, policy=policy)
    name = on_arrival and (on_arrival.__module__, on_arrival.__qualname__)
    handled = _handled()
    try:
        traits = PLAIN if pickler is None else traits_of_class(pickler)
        if policy is None and not bare_chain and (records := records_for(route, exc, traits)):
            line = line_for_this_worker(records[0])
            try:
                reduction = plain_parcel(records, Wrapping(traits, name, otherwise), line)
                return Parcel(reduction, records[0], line)
            except MemoryError as error:  # The general way cuts it down.
                log_ignored(error)
        gate = Gate(route, exc, policy, handled, is_hop=not stored)
        traits = traits.for_sealing(exc)
        graph = outgoing(gate, None if pickler is None else traits)
        if otherwise is not None:
            func, *extra = otherwise
            otherwise = func, *(_within(gate, x) if type(x) is str else x for x in extra)
        reduction, graph = parcel_of(graph, Wrapping(traits, name, otherwise, bare_chain))
        return Parcel(reduction, graph.records[0], graph.worker_line, gate.rules.restricts)
    except Exception as fault:
        if not must_withhold(fault, exc, policy, handled):
            raise
    return Parcel(reduce_withheld(exc))


def _within(gate: Gate, text: str) -> str:
    """Apply the rules to an engine's text that goes inside the parcel. A long one keeps its end."""
    text = outgoing_beside(gate, text)
    room = len(text) if gate.rules.max_bytes is None else gate.rules.max_bytes // 10
    return text if len(text) <= room else f"{cut_notice('start cut')} ...{text[-room:]}"


def _shortened(value: object, room: int) -> object:
    """Cut the middle out of a long text, since what matters may be at either end."""
    if type(value) is not str or len(value) <= room:
        return value
    return f"{value[: room // 2]}... {cut_notice('middle cut')} ...{value[-room // 2 :]}"


def redact(
    exc: BaseException, data: Any, *, stored: bool = False, policy: Policy | None = None
) -> Any:
    """Return what to send for text, plain data or a traceback that an engine sends beside `exc`.

    It is `data` itself unless the policy for `exc`, or a reducer, changes it. `policy` is the one
    that was given to `wrap`, if any. With `stored`, what is certainly a secret is masked, and each
    text is cut to the policy's ``max_bytes``.
    """
    require_exception(exc, "redact")
    require_policy(policy)
    return allowed_beside(exc, data, policy, is_masked=stored, is_cut=stored)


def allowed_beside(
    exc: BaseException, data: Any, policy: Policy | None, *, is_masked: bool, is_cut: bool
) -> Any:
    handled = _handled()
    try:
        gate = Gate(_MASKED if is_masked else PICKLE, exc, policy, handled)
        if type(data) is not TracebackType:
            allowed, room = outgoing_beside(gate, data), gate.rules.max_bytes
            if is_cut and room is not None:
                return with_leaves_replaced(allowed, lambda leaf: _shortened(leaf, room))
            return allowed
        if gate.rules is gate.route:
            return data
        return Call(reduce_lone_traceback(PICKLE, holder_of(data), exc, policy))
    except Exception as fault:
        if not must_withhold(fault, exc, policy, handled):
            return data
    if type(data) is TracebackType:
        return None
    return with_leaves_replaced(data, lambda leaf: None if leaf is None else withheld_text(exc))


def last_resort(exc: BaseException) -> BaseException:
    """Return what to give a library's own code when a parcel cannot be sent.

    It is `exc` itself, unless a policy restricts it. Then it only names the class of `exc`.
    """
    require_exception(exc, "last_resort")
    return bare_substitute(exc) if is_restricted(exc, None, _handled()) else exc


def also_caught_as(exc: BaseException, cls: type[BaseException] | BaseException) -> BaseException:
    """Return a copy of `exc` that ``except cls`` catches too, or `exc` if none can be made.

    It is for a library that would have raised `cls`. The copy's class has the same name, and is a
    subclass of both. Given the library's error in place of its class, the copy also gets each field
    and attribute of that error which `exc` lacks.
    """
    require_exception(exc, "also_caught_as")
    theirs, cls = (cls, type(cls)) if isinstance(cls, BaseException) else (None, cls)
    if isinstance(exc, cls):
        return exc
    both = or_else(None, widened_class, type(exc), cls)
    copy = both and or_else(None, copy_as, exc, both)
    if not (isinstance(copy, type(exc)) and isinstance(copy, cls)):
        return exc
    if theirs is not None:
        or_else(None, add_missing_state, copy, exc, theirs)
    return copy


def restore_frames(exc: object) -> bool:
    """Give `exc` the traceback that it arrived with. False if safe_exc brought it none."""
    frames = metadata_of(exc).frames if isinstance(exc, BaseException) else None
    if frames is not None:
        set_traceback(exc, frames)
    return frames is not None


# KEEPING A CHAIN
#
# Keep a failure's chain from a library that changes it, as ``raise error from None`` does.


def keep_chain(exc: BaseException) -> None:
    """Remember the cause and context of `exc`, for `restore_chain`. Only the first call counts."""
    require_exception(exc, "keep_chain")
    tags = attach_tags(exc)
    tags.kept_chain = tags.kept_chain or chain_links(exc)


def restore_chain(exc: BaseException) -> None:
    """Give `exc` the chain that `keep_chain` remembered, if it was called."""
    require_exception(exc, "restore_chain")
    tags = tags_of(exc)
    if tags.kept_chain is not None:
        link(exc, *tags.kept_chain)
        tags.kept_chain = None
