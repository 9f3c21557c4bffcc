"""Decide whether an exception in someone else's pickle is ours to write, and with what defaults.

An engine's channel takes a failure straight to a caller. Any other pickle is the program's own, and
may be a cache or a checkpoint, where the extra parts of a failure would be a leak.
"""

from types import FrameType

from .._installed import INSTALLED
from .._model import reducers
from .._model.layout import layout_of
from .._model.metadata import NO_METADATA, metadata_of, tag_of
from .._model.synthetic import Synthetic
from .._policy.gate import Gate
from .._policy.rules import OWN_PICKLE, PICKLE, UNASKED_PICKLE, UNASKED_WITH_CHAIN, Rules
from .._util.attempt import or_else
from .caller import treatment_for

_CHANNELS = "channel", "message"


def is_ours(exc: BaseException, caller: FrameType | None = None) -> bool:
    """Whether our entry in ``copyreg`` takes `exc`. It is asked about all of that class."""
    if INSTALLED.options.plain_pickle or issubclass(type(exc), Synthetic):
        return True
    metadata = metadata_of(exc)
    # Our ``__dict__`` can change what an extension type's reducer gives.
    is_extension = metadata is not NO_METADATA and layout_of(type(exc)).extension
    if metadata.original is not None or is_extension:
        return True
    if not INSTALLED.installations:
        return False
    return treatment_for(caller) in _CHANNELS or or_else(True, _has_entrypoints_policy, exc)


def _has_entrypoints_policy(exc: BaseException) -> bool:
    """Such a policy stays with its failure, and covers any exception that holds the failure."""
    return bool(INSTALLED.policy_tags and Gate(PICKLE, exc).policies)


def route_for(exc: BaseException, treatment: str | None) -> Rules:
    """The defaults for `exc`, where its pickler was called by a module with this `treatment`."""
    if treatment in _CHANNELS:
        return PICKLE
    is_asked = INSTALLED.options.plain_pickle or not INSTALLED.installations
    if is_asked or metadata_of(exc).original is not None or tag_of(exc) is not None:
        return OWN_PICKLE
    return UNASKED_WITH_CHAIN if reducers.has_generic_reducer(type(exc)) else UNASKED_PICKLE
