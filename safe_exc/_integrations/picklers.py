"""Hooks in the picklers themselves: multiprocessing's, cloudpickle and dill.

They can ask us about every exception, even of a class that was defined after ``install()``. And
when one refuses what an engine sends, we can say why.
"""

import contextlib
import io
import pickle
import sys
from types import CodeType, FunctionType
from typing import Any

from .._installed import INSTALLED
from .._pickle.embedded import reducer_override
from .._pickle.picklers import DISPLACED
from .._traceback.source import remember
from .._util.attempt import or_else
from ..integrations import Patch, hook
from ._unloaded import replace_what_does_not_load
from ._unsent import explain_refusals

INSTALLED.python_picklers.update(["dill", "multiprocess"])
_CLOUDPICKLES = "cloudpickle", "ray.cloudpickle", "joblib.externals.cloudpickle"
_RELAYS = "dill._dill", *(f"{x}.cloudpickle{end}" for x in _CLOUDPICKLES for end in ("", "_fast"))
INSTALLED.callers.update(dict.fromkeys(_RELAYS, "relay"))

# All that cloudpickle's own ``reducer_override`` names. It then only reduces classes and functions.
_USUAL_NAMES = {
    *("type", "issubclass", "isinstance", "types", "FunctionType", "TypeError", "NotImplemented"),
    *("_class_reduce", "_function_reduce"),
}


def _ask_us(pickler: type, patch: Patch) -> None:
    displaced = getattr(pickler, "reducer_override", None)
    if hasattr(displaced, DISPLACED):  # It inherits ours.
        patch.needless()
        return
    cares_for: tuple[type, ...] = () if displaced is None else (object,)
    # Sparing it the other objects saves a call for each. But a fork, such as Beam's, may need them.
    if type(displaced) is FunctionType and set(displaced.__code__.co_names) == _USUAL_NAMES:
        cares_for = type, FunctionType
    patch.attribute(pickler, "reducer_override", reducer_override(displaced, cares_for))


@hook("multiprocessing queues", "multiprocessing.reduction")
@hook("billiard", "billiard.reduction")
def forking_pickler(module: Any, patch: Patch) -> None:
    _ask_us(module.ForkingPickler, patch)


@hook("multiprocessing queues", "multiprocessing.reduction")
@hook("multiprocess", "multiprocess.reduction")
@hook("billiard", "billiard.reduction")
def explain_in_forking_pickler(module: Any, patch: Patch) -> None:
    explain_refusals(module.ForkingPickler, patch)


@hook("multiprocessing queues", "multiprocessing.reduction")
@hook("multiprocess", "multiprocess.reduction")
def load_for_pools(module: Any, patch: Patch) -> None:
    replace_what_does_not_load(module.ForkingPickler, patch)


@hook("classes in {module}", "*cloudpickle")
def cloudpickle(module: Any, patch: Patch) -> None:
    if not is_cloudpickle(module):
        patch.needless()
        return
    _ask_us(module.CloudPickler, patch)


@hook("classes in {module}", "*cloudpickle")
def explain_in_cloudpickle(module: Any, patch: Patch) -> None:
    if is_cloudpickle(module):
        explain_refusals(module.CloudPickler, patch)
    else:
        patch.needless()


@hook("source in {module}", "*cloudpickle", side="caller")
def remember_code(module: Any, patch: Patch) -> None:
    """So that a task from a script or a notebook arrives with its source. No pickle changes."""
    table = module.CloudPickler._dispatch_table if is_cloudpickle(module) else {}
    if (original := table.get(CodeType)) is None:  # A fork may reduce code in some other way.
        patch.needless()
        return

    def reduce_code(code: CodeType) -> Any:
        or_else(None, remember, code)
        return original(code)

    patch.item(table, CodeType, reduce_code)


@hook("dill", "dill")
def dill(module: Any, patch: Patch) -> None:
    _ask_us(module.Pickler, patch)


# THE STANDARD STREAMS
#
# cloudpickle knows the standard streams only while they are ``sys.stdout`` and ``sys.stderr``.

_NAMES = {1: "stdout", 2: "stderr"}


def _name_of(stream: Any) -> str | None:
    for name in _NAMES.values():
        if stream is getattr(sys, name) or stream is getattr(sys, f"__{name}__"):
            return name
    with contextlib.suppress(OSError, ValueError):  # It has no descriptor, or is closed.
        return _NAMES.get(stream.fileno())
    return None


def is_cloudpickle(module: Any) -> bool:
    """Whether a module is cloudpickle or a copy of it, as Ray and joblib have.

    A user's module can have a name like that, and so does one inside cloudpickle's own package.
    """
    *parents, name = module.__name__.split(".")
    pickler = vars(module).get("CloudPickler")
    is_its_own = str(getattr(pickler, "__module__", "")).startswith(module.__name__)
    return is_its_own and parents[-1:] != [name]


@hook("streams in {module}", "*cloudpickle")
def pickle_by_name(module: Any, patch: Patch) -> None:
    if not is_cloudpickle(module):
        patch.needless()
        return
    table = module.CloudPickler._dispatch_table
    original = table[io.TextIOWrapper]

    def reduce_stream(stream: Any) -> Any:
        name = _name_of(stream)
        # Names only the standard library, so the receiver does not need safe_exc.
        return original(stream) if name is None else (getattr, (sys, name))

    patch.item(table, io.TextIOWrapper, reduce_stream)
    # A guard in the wrong table does nothing and says nothing, so see it work.
    if pickle.loads(module.dumps(io.TextIOWrapper(_FormerStderr(), "utf-8"))) is not sys.stderr:
        raise RuntimeError("a replaced standard stream still does not pickle by name")


class _FormerStderr(io.BytesIO):
    def fileno(self) -> int:
        return 2
