"""Import safe_exc as soon as the program imports something that has workers.

``safe_exc_start.pth`` runs this as Python starts, if a variable switches us on.
It lies outside the package, and imports nothing new, so that a program with no workers pays for
none of it. The first failure would be too late: by then a process may be unable to import.
"""

import _thread
import os
import sys

TYPE_CHECKING = False  # Importing ``typing`` would take longer than all the rest.
if TYPE_CHECKING:
    from typing import Any

# The package reads them here, since the program may clear its environment.
_ENDINGS = "", "_CRASHES", "_POLICY", "_EXCLUDE", "_HOOKS", "_LOG"
VARIABLES = {f"SAFE_EXC{end}": os.environ.get(f"SAFE_EXC{end}", "") for end in _ENDINGS}
# Where a relative ``SAFE_EXC_LOG`` is, since the program may move to another folder.
try:  # noqa: SIM105  # That would take an import.
    FOLDER = os.getcwd()
except OSError:
    pass
_MAIN_THREAD = _thread.get_ident()
ENGINES = {
    # What starts a process or opens a channel. Many programs import ``multiprocessing`` without.
    *("multiprocessing.connection", "multiprocessing.popen_fork", "multiprocessing.pool"),
    *("multiprocessing.popen_spawn_win32", "multiprocessing.managers", "multiprocessing.queues"),
    *("concurrent.futures.process", "multiprocess", "billiard", "joblib", "loky", "pebble"),
    *("ray", "distributed", "dask.multiprocessing", "celery", "pyspark", "submitit", "torch"),
    *("anyio.to_process", "django.test.runner", "datasets", "mpi4py.futures"),
    *("rq", "dramatiq", "huey", "taskiq", "arq", "temporalio"),
    # The channel of many engines that have no hook of their own.
    *("cloudpickle", "dill"),
}


def _import_package() -> None:
    try:
        __import__("safe_exc")
    except Exception as error:  # The program's own import must still succeed.
        if _is_from_a_signal(error):
            raise
        _finder.has_failed = True
        if sys.stderr is not None:
            sys.stderr.write(f"SAFE_EXC is set, but safe_exc does not import: {error!r}\n")


def _is_from_a_signal(error: Exception) -> bool:
    """Whether it is the program's time limit. See the package's ``_util/signals``."""
    import gc

    tb: Any = error.__traceback__
    while tb.tb_next is not None:
        interrupted, tb = tb.tb_frame, tb.tb_next
        values = gc.get_referents(tb.tb_frame)
        values += (part for each in values.copy() if type(each) is tuple for part in each)
        if any(
            type(values[at - 1]) is int for at in range(1, len(values)) if values[at] is interrupted
        ):
            return True
    return False


def _is_the_programs_import() -> bool:
    """False while Python starts, or while a standard module that we may need is half imported."""
    # We need ``threading``, which takes the thread that first imports it for the main one.
    if "threading" not in sys.modules and _thread.get_ident() != _MAIN_THREAD:
        return False
    frame: Any = sys._getframe()
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if frame.f_code.co_name == "<module>" and package in sys.stdlib_module_names:
            return False
        frame = frame.f_back
    return "importlib" not in package


def _names_that_the_program_shadows(folders: "list[str]") -> "set[str]":
    names = set()
    for folder in folders:
        try:
            files = os.listdir(folder or ".")
        except OSError:
            continue
        for name in sys.stdlib_module_names & {file.removesuffix(".py") for file in files}:
            paths = (os.path.join(folder, name + end) for end in (".py", "/__init__.py"))
            if any(map(os.path.isfile, paths)):
                names.add(name)
    return names


def _run_with_the_standard_library(loader: "Any", module: "Any") -> None:
    """Run our package, whose ``import copy`` must not find a ``copy.py`` beside the script.

    The program's own ``import copy`` must still find that file afterwards.
    """
    path, standard = sys.path, os.path.dirname(os.__file__)
    first = path.index(standard) if standard in path else 0
    names = _names_that_the_program_shadows(path[:first])
    if not names:
        loader.exec_module(module)
        return

    def shadowed() -> "list[str]":
        return [name for name in list(sys.modules) if name.partition(".")[0] in names]

    before = {name: sys.modules[name] for name in shadowed()}
    for name, each in before.items():
        if not (getattr(each, "__file__", None) or standard).startswith(standard):
            del sys.modules[name]
    sys.path = path[first:] + path[:first]
    try:
        loader.exec_module(module)
    finally:
        sys.path = path
        for name in shadowed():
            del sys.modules[name]
        sys.modules.update(before)


def _run_and_import_package(loader: "Any", module: "Any") -> None:
    loader.exec_module(module)
    if not _finder.has_failed:
        _import_package()


class _Finder:
    """Leaves the finding to the others. It stays on ``sys.meta_path`` once it has done its job,
    since removing it would make an import on another thread skip a finder.
    """

    has_failed = False

    def __init__(self) -> None:
        # Other finders may ask every finder too, which includes us.
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if "safe_exc" in sys.modules or name in self._searching:
            return None
        # Only the package can say which modules a company's own hooks are for.
        has_own_hooks = VARIABLES["SAFE_EXC_HOOKS"].strip() and _is_the_programs_import()
        if not (name == "safe_exc" or name in ENGINES or has_own_hooks):
            return None
        self._searching.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            specs = (finder.find_spec(name, path, target) for finder in finders)
            spec: Any = next(filter(None, specs), None)
        finally:
            self._searching.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            run = _run_with_the_standard_library if name == "safe_exc" else _run_and_import_package
            spec.loader = _Loader(spec.loader, run)
        return spec


class _Loader:
    def __init__(self, loader: "Any", run: "Any") -> None:
        self._loader, self._run = loader, run

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        if module.__spec__.loader is self:
            module.__spec__.loader = module.__loader__ = self._loader
        self._run(self._loader, module)


_finder = _Finder()
sys.meta_path.insert(0, _finder)
if not ENGINES.isdisjoint(sys.modules):
    _import_package()
