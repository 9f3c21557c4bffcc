"""A program that has no failure to send notices nothing of the switch."""

import fnmatch
import pickle
import signal
import sys
import textwrap
import types

import pytest
from helpers import caught, frame_names, import_source, isolated, python, raised, succeeds

import safe_exc
from safe_exc import Policy, integrations
from safe_exc._installed import INSTALLED

# Coverage has a start file too, which imports much.
UNMEASURED = {"COVERAGE_PROCESS_CONFIG": "", "COVERAGE_PROCESS_START": ""}
ON = {"SAFE_EXC": "1", "SAFE_EXC_CRASHES": "1", **UNMEASURED}


def without_and_with(source, folder, *flags, name="job.py", on=ON):
    """What a script prints without the switch. It must print the same with it, and no warning."""
    (folder / name).write_text(textwrap.dedent(source))
    bare, ours = (python(*flags, name, cwd=folder, variables=each) for each in (UNMEASURED, on))
    assert (succeeds(ours), ours.stderr) == (succeeds(bare), bare.stderr)
    return bare.stdout


def test_program_with_no_workers_loads_only_the_start_file():
    source = """
import asyncio, json, logging.handlers, multiprocessing, pickle, shelve, sys
import multiprocessing.resource_tracker
pickle.dumps(ValueError(1)), multiprocessing.cpu_count()
print(*sys.modules)
"""
    bare, ours = (succeeds(python("-c", source, variables=v)).split() for v in (UNMEASURED, ON))
    assert set(ours) - set(bare) == {"_safe_exc_start"}


def test_each_library_with_workers_loads_the_package():
    """These only help with pickling or reporting, or load with ``multiprocessing`` itself."""
    helpers = "loguru", "tblib.*", "rich.*", "_pytest.*", "py4j.*", "faulthandler", "*cloudpickle"
    helpers += "multiprocessing.reduction", "multiprocessing.process", "traceback"
    helpers += "sentry_sdk", "opentelemetry.*"
    engines = succeeds(python("-c", "import _safe_exc_start as m; print(*m.ENGINES)")).split()
    patterns = [*helpers, *(each + end for each in engines for end in ("", ".*"))]
    ours = [
        module
        for module, hooks in INSTALLED.hooks.items()
        if any(hook.run.__module__.startswith("safe_exc.") for hook in hooks)
    ]
    assert [name for name in ours if not any(fnmatch.fnmatch(name, p) for p in patterns)] == []


def test_module_that_loads_the_package_keeps_its_own_loader(tmp_path):
    source = "import multiprocessing.pool as m; print(type(m.__loader__), type(m.__spec__.loader))"
    without_and_with(source, tmp_path)


POOL = """
    if __name__ == "__main__":
        import multiprocessing
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.map(abs, [-1]))
"""


@pytest.mark.parametrize("when", ["never", "before", "after"])
def test_file_beside_the_script_with_a_standard_modules_name(tmp_path, when):
    (tmp_path / "numbers.py").write_text("print('my file runs')\nMINE = True")
    mine = "\n    import numbers; print(numbers.MINE)"
    source = (mine if when == "before" else "") + POOL + (mine if when == "after" else "")
    assert "[1]" in without_and_with(source, tmp_path, "-u")


def test_script_with_a_standard_modules_name_runs_once(tmp_path):
    assert without_and_with(POOL, tmp_path, name="numbers.py") == "[1]\n"


def test_names_that_were_imported_before_their_hooks_still_pickle(tmp_path):
    source = """
    from faulthandler import enable
    from multiprocessing.reduction import dump
    from traceback import print_exc
    import inspect, multiprocessing.pool, pickle, cloudpickle

    if __name__ == "__main__":
        for dumps in pickle.dumps, cloudpickle.dumps:
            print([pickle.loads(dumps(each)).__name__ for each in (enable, dump, print_exc)])
        print(pickle.dumps([dump, print_exc, len, [].append]), inspect.signature(print_exc))
        with multiprocessing.get_context("spawn").Pool(1, enable) as pool:
            print(pool.map(abs, [-1]))
    """
    without_and_with(source, tmp_path)


@isolated
def test_hook_reaches_a_function_that_was_imported_by_name(tmp_path):
    engine = import_source(tmp_path, "engine", "def send(n, *, by=1):\n    return by / n")
    send = engine.send
    for step in 10, 100:
        integrations.hook("engine", "engine")(
            lambda module, patch, step=step: patch.around(
                module, "send", lambda original, n, **k: original(n, **k) + step, "n"
            )
        )
    with safe_exc.install():
        assert (send(1), send(1, by=2), engine.send) == (111, 112, send)
        if sys.version_info >= (3, 11):  # Before that, raising again brings our frames back.
            assert frame_names(caught(send, 0)) == ["caught", "send"]
    assert (send(1), vars(send), send.__kwdefaults__) == (1, {}, {"by": 1})


def test_fork_of_cloudpickle_gets_every_object_in_its_own_override(tmp_path):
    """As Beam's does, it reduces code there, and not by its table."""
    (tmp_path / "forked_cloudpickle.py").write_text(
        textwrap.dedent("""
        import types
        from cloudpickle import cloudpickle as original

        class CloudPickler(original.Pickler):
            _dispatch_table = dict(original.Pickler._dispatch_table)
            del _dispatch_table[types.CodeType]
            dispatch_table = _dispatch_table

            def reducer_override(self, obj):
                if type(obj) is types.CodeType:
                    return original._code_reduce(obj)
                return super().reducer_override(obj)

            reducer_override.__module__ = "forked.cloudpickle.cloudpickle"

        def dumps(obj):
            CloudPickler(file := original.io.BytesIO()).dump(obj)
            return file.getvalue()
        """)
    )
    source = "import pickle, forked_cloudpickle as f; print(pickle.loads(f.dumps(lambda: 2))())"
    assert without_and_with(source, tmp_path) == "2\n"


@pytest.mark.parametrize("hooks", ["", "json"], ids=["", "with hooks of its own"])
def test_main_thread_stays_main_when_another_is_the_first_to_import(tmp_path, hooks):
    source = """
    import _thread
    (done := _thread.allocate_lock()).acquire()
    _thread.start_new_thread(lambda: (__import__("pickle"), done.release()), ())
    done.acquire()
    import threading
    print(threading.current_thread() is threading.main_thread())
    """
    without_and_with(source, tmp_path, on={**ON, "SAFE_EXC_HOOKS": hooks})


@pytest.mark.full
def test_eventlet_patches_quietly(tmp_path):
    source = "import multiprocessing.connection, eventlet; eventlet.monkey_patch()"
    without_and_with(source, tmp_path, "-Wignore")


@pytest.mark.skipif(sys.version_info < (3, 14), reason="there is no such executor")
def test_subinterpreters_are_quiet(tmp_path):
    source = """
    from concurrent.futures import InterpreterPoolExecutor
    with InterpreterPoolExecutor(1) as pool:
        print(pool.submit(eval, "'safe_exc' in __import__('sys').modules").result())
        pool.submit(exec, "import multiprocessing.connection, safe_exc").result()
    """
    assert without_and_with(source, tmp_path) == "False\n"


@pytest.mark.skipif(sys.version_info < (3, 15), reason="it has no lazy imports")
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_policy_holds_with_lazy_imports(method):
    source = f"""
import os, sys, unaware
for run in unaware.in_executor, unaware.in_pool, unaware.in_process:
    unaware.assert_whole(run({method!r}, unaware.log_in))
print(unaware.in_executor({method!r}, os.abort).__cause__.task, sys.get_lazy_imports_filter())
import safe_exc
print(repr(safe_exc.from_dict(safe_exc.to_dict(KeyError(1)))))
"""
    variables = {
        **ON,
        "PYTHON_LAZY_IMPORTS": "all",
        "SAFE_EXC_POLICY": '{"redact": "unaware:hide"}',
    }
    result = python("-c", source, variables=variables)
    assert (succeeds(result), result.stderr) == ("abort None\nKeyError(1)\n", "")


# A TIME LIMIT


class TimeLimit(Exception):
    pass


def plain(_number, _frame):
    raise TimeLimit


def forgetful(number, frame):
    del number, frame
    raise TimeLimit


class Once:
    def __call__(self, *_):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise TimeLimit


class Slow:
    """The signal comes while we are pickling, printing or loading this."""

    def __init__(self, stage):
        self.stage = stage

    def __reduce__(self):
        if self.stage == "sending":
            signal.raise_signal(signal.SIGTERM)
        return signal.raise_signal, (int(signal.SIGTERM),)


@pytest.mark.parametrize("handler", [plain, forgetful, Once()], ids=["plain", "forgetful", "once"])
@isolated
def test_time_limit_is_not_swallowed(handler):
    def redact(_text):
        signal.raise_signal(signal.SIGTERM)

    sending, loading = (raised(KeyError(), value=Slow(stage)) for stage in ("sending", "loading"))
    engine = types.SimpleNamespace(send=lambda: None)
    integrations.Patch().around(engine, "send", lambda _: redact(""))
    safe_exc.install()
    for call in (
        lambda: safe_exc.dumps(sending),
        lambda: pickle.dumps(sending),
        lambda: integrations.wrap(sending),
        lambda: safe_exc.loads(safe_exc.dumps(loading)),
        lambda: safe_exc.to_dict(KeyError("k"), policy=Policy(redact=redact)),
        engine.send,
    ):
        signal.signal(signal.SIGTERM, handler)
        assert type(caught(call)) is TimeLimit


def test_time_limit_is_not_swallowed_while_the_package_loads(tmp_path):
    (tmp_path / "safe_exc.py").write_text("import signal; signal.raise_signal(signal.SIGTERM)")
    source = """
import signal
signal.signal(signal.SIGTERM, lambda *_: 1 / 0)
try:
    import multiprocessing.connection
except ZeroDivisionError:
    print("arrived")
"""
    assert succeeds(python("-c", source, paths=[tmp_path], variables=ON)) == "arrived\n"
