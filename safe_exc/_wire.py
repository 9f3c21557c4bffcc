"""The names that stored pickles hold. This path never changes, and it only forwards."""

from ._pickle import version1 as version1  # Adds its steps to `load`.
from ._pickle.reader import load as load
from ._pickle.reader import load_portable as load_portable


def portable_loader() -> object:
    return load_portable
