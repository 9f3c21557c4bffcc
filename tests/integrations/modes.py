import importlib
import os

import pytest

MODES = pytest.mark.parametrize("mode", ["entrypoint", "install"])
# Beside the library without us, and with hooks that raise.
SIDE_BY_SIDE = pytest.mark.parametrize("mode", ["bare", "broken", "entrypoint", "install"])
HARD = ["awkward_constructor", "local_class", "unpicklable_values", "fails_to_load", "falsy"]


def names_for(mode):
    """Bare, the hard ones hang most libraries."""
    return ["classic", *([] if mode in ("bare", "broken") else HARD)]


def leak():
    raise PermissionError("ann gave pw" + "1")


def hide(text):
    return text.replace("pw1", "***")


def load_work(mode):
    os.environ["SAFE_EXC_MODE"] = mode
    return importlib.import_module("work")
