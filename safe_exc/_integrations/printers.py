"""Rich and pytest take a file name such as ``<worker>`` for code that is not worth showing."""

from typing import Any

from .._hooks.registry import Hook, add_hook
from .._installed import INSTALLED
from .._traceback.worker_frame import WorkerFileName
from ..integrations import Patch

INSTALLED.printers.update(
    IPython="structured_traceback",
    rich="extract",
    _pytest="repr_excinfo",
    sentry_sdk="single_exception_from_error_tuple",
)


def show_the_line_in_rich(module: Any, patch: Patch) -> None:
    """Rich prints only the name of such a frame, so the line goes there."""

    def initialise(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if isinstance(self.filename, WorkerFileName):
            self.name = f"{self.name} {self.filename.line}".rstrip()

    patch.around(module.Frame, "__init__", initialise, "self", "filename")


def show_the_frame_in_pytest(module: Any, patch: Patch) -> None:
    """pytest leaves such a frame out of any traceback that has no test in it, as a cause's."""

    def filter_traceback(original: Any, entry: Any) -> Any:
        return isinstance(entry.frame.code.raw.co_filename, WorkerFileName) or original(entry)

    patch.around(module, "filter_traceback", filter_traceback, "entry")


add_hook("rich.traceback", Hook("rich", "printers", show_the_line_in_rich))
add_hook("_pytest.python", Hook("pytest", "printers", show_the_frame_in_pytest))
