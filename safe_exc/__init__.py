"""Get a worker's failure to its caller whole."""

import importlib as _importlib
import typing as _typing

from ._util.lazy import eager_imports as _eager_imports

with _eager_imports():
    from . import _wire as _wire  # Every pickle that we write names it.
    from . import integrations as integrations
    from ._crashes.death import failure_of
    from ._decorator.entrypoint import entrypoint
    from ._decorator.sanitize import sanitize
    from ._model.origin import Origin, origin
    from ._model.placeholder import Placeholder
    from ._pickle.message import dumps, loads
    from ._policy.policy import Policy
    from ._switch.environment import install_if_asked as _install_if_asked
    from ._switch.install import Installation, install
    from ._switch.status import Status, status
    from ._util.errors import DecodeError, RemoteError, WorkerDied
    from ._util.lazy import on_first_use as _on_first_use
    from ._util.version import VERSION as _VERSION

if _typing.TYPE_CHECKING:
    from ._diagnose.report import Culprit, Diagnosis, diagnose
    from ._json.read import from_dict
    from ._json.write import to_dict
    from ._text.fingerprint import fingerprint
    from ._text.read import from_text
else:
    __getattr__, __dir__ = _on_first_use(
        globals(),
        {
            **dict.fromkeys(("Culprit", "Diagnosis", "diagnose"), "._diagnose.report"),
            "from_dict": "._json.read",
            "to_dict": "._json.write",
            "fingerprint": "._text.fingerprint",
            "from_text": "._text.read",
        },
    )

__version__ = _VERSION
__all__ = [
    "Culprit",
    "DecodeError",
    "Diagnosis",
    "Installation",
    "Origin",
    "Placeholder",
    "Policy",
    "RemoteError",
    "Status",
    "WorkerDied",
    "diagnose",
    "dumps",
    "entrypoint",
    "failure_of",
    "fingerprint",
    "from_dict",
    "from_text",
    "install",
    "loads",
    "origin",
    "sanitize",
    "status",
    "to_dict",
]

# So that they pickle by their public names. A class keeps its module, where its source is found.
for _name in globals().keys() & __all__:
    if not isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__

# All that pickles a failure loads now: a failing process, or a forked child, may be unable to
# import. The integrations only register their hooks, and import none of their libraries.
with _eager_imports():
    for _name in ("_switch.wiring", "_entrypoint", "_integrations"):
        _importlib.import_module(f"{__name__}.{_name}")

_install_if_asked()
