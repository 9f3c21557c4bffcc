"""The names that stored pickles hold. This path never changes, and it only forwards."""

import sys

from ._pickle.read import load as load
from ._pickle.read import load_portable as load_portable
from ._policy import policy, redaction
from ._runtime.status import NamedRedact as NamedRedact

# A task's pickle from an earlier release can name these modules, by the paths that they had then.
for _module in (policy, redaction):
    sys.modules[_module.__name__.replace("._policy.", "._model.")] = _module


def portable_loader(_program: bytes) -> object:
    """Stands where ``pickle.loads`` would run a program that searches for the loader."""
    return load_portable
