"""cloudpickle knows the standard streams only while they are ``sys.stdout`` and ``sys.stderr``."""

import contextlib
import io
import pickle
import sys
from typing import Any

from ..integrations import Patch, hook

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
    if pickle.loads(module.dumps(io.TextIOWrapper(_FormerStderr()))) is not sys.stderr:
        raise RuntimeError("a replaced standard stream still does not pickle by name")


class _FormerStderr(io.BytesIO):
    def fileno(self) -> int:
        return 2
