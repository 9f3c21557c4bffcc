"""The pickles in which libraries send work to their own processes. Each gains the switch."""

from typing import Any

from .._runtime.children import for_child, task_loaded
from ..integrations import Patch, hook
from .pools import by_value


@hook("new processes", "multiprocessing.reduction")
@hook("new processes", "multiprocess.reduction")
@hook("new processes", "billiard.reduction")
@hook("new processes", "joblib.externals.loky.backend.reduction")
@hook("new processes", "loky.backend.reduction")
def cover_new_processes(module: Any, patch: Patch) -> None:
    """Each start method but fork sends its ``Process`` through ``dump``, after ``sys.path``."""

    def dump(original: Any, obj: Any, *args: Any, **kwargs: Any) -> Any:
        is_process = hasattr(type(obj), "_Popen") and hasattr(type(obj), "_bootstrap")
        return original(for_child(obj, by_value) if is_process else obj, *args, **kwargs)

    patch.around(module, "dump", dump, "obj", "file")


@hook("joblib", "joblib.externals.loky.process_executor")
@hook("loky", "loky.process_executor")
def cover_reused_workers(module: Any, patch: Patch) -> None:
    """loky keeps its workers from one call to the next, so each task says what is in force."""

    def initialise(original: Any, self: Any, future: Any, fn: Any, *args: Any) -> None:
        original(self, future, for_child(fn, by_value, is_task=True), *args)

    def set_state(self: Any, state: dict[str, Any]) -> None:
        vars(self).update(state)
        task_loaded()

    if "__setstate__" in vars(module._CallItem):
        raise TypeError("its tasks have a __setstate__ of their own")
    patch.around(module._WorkItem, "__init__", initialise, "self", "future", "fn")
    patch.attribute(module._CallItem, "__setstate__", set_state)
