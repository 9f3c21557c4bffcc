"""Libraries that use a class's reducer in order to hash or to print, and so get the bare one."""

from .._installed import INSTALLED

for _module in ("datasets.utils._dill", "yaml.representer", "ruamel.yaml.representer"):
    INSTALLED.callers[_module] = "bare"
