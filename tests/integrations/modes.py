import importlib
import os

import pytest

MODES = pytest.mark.parametrize("mode", ["entrypoint", "install"])


def load_work(mode):
    os.environ["SAFE_EXC_MODE"] = mode
    return importlib.import_module("work")
