"""``safe_exc.integrations``, used from outside the package."""

import ast
import pickle
import sys
import types
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import cloudpickle
import pytest
from helpers import caught, frame_names, import_source, isolated, raised

import safe_exc
from safe_exc import integrations
from safe_exc.integrations import hook

FOLDER = Path(safe_exc.__file__).parent / "_integrations"
# These help with pickling itself, with switching on, or with the classes that Ray generates.
PRIVATE = {"picklers", "loguru", "tblib", "printers", "ray/errors", "ray/exports"}
PRIVATE_HOOKS = {"cover_new_processes", "cover_reused_workers", "allow_second_try"}
# These are about what goes wrong around a task, and not about what it raises.
PRIVATE |= {"_initializers", "multiprocessing/starts"}
PRIVATE_HOOKS |= {"name_culprits_once", "name_culprits_last", "name_culprits_in_a_broadcast"}
PRIVATE_HOOKS |= {"fail_one_task_of_a_pool", "fail_one_call", "explain_failed_start"}
FILES = {path.relative_to(FOLDER).with_suffix("").as_posix(): path for path in FOLDER.rglob("*.py")}


@pytest.mark.parametrize("name", sorted(FILES.keys() - PRIVATE))
def test_our_own_hooks_use_only_public_names(name):
    tree, depth = ast.parse(FILES[name].read_text()), name.count("/") + 1
    imports = (n for n in tree.body if isinstance(n, ast.ImportFrom) and n.level > depth)
    private = {a.name for n in imports if (n.module or "").startswith("_") for a in n.names}
    for node in tree.body:
        decorators = map(ast.unparse, getattr(node, "decorator_list", ()))
        if any(each.startswith("hook(") for each in decorators) and node.name not in PRIVATE_HOOKS:
            assert private.isdisjoint(n.id for n in ast.walk(node) if isinstance(n, ast.Name))


@isolated
def test_hook_that_lacks_a_name_keeps_its_other_parts():
    library = sys.modules["library"] = types.ModuleType("library")
    library.send = library.other = bare = lambda value: value

    @hook("library", "library")
    def works(module, patch):
        patch.around(module, "send", lambda original, value: original(value) + 1, "value")

    @hook("library", "library")
    def fails(module, patch):
        patch.around(module, "other", lambda *_: 0)
        patch.around(module, "absent", lambda *_: 0)

    with pytest.warns(RuntimeWarning, match="one part of library"), safe_exc.install() as ours:
        assert (library.send(1), library.other, ours.hooks["library"][:6]) == (2, bare, "failed")
    assert library.send is bare


def test_original_runs_once_when_a_hook_raises():
    calls, patch = [], integrations.Patch()
    library = types.SimpleNamespace(**dict.fromkeys("ab", lambda n: calls.append(n) or 1 / n))
    patch.around(library, "a", lambda original, n: [][n])
    patch.around(library, "b", lambda original, n: [][original(n)])
    with pytest.warns(RuntimeWarning, match="to run by itself"):
        assert (library.a(1), library.b(2)) == (1, 0.5)
    assert type(caught(library.b, 0)) is ZeroDivisionError
    assert calls == [1, 2, 0]


def test_frames_come_back_after_an_engine_has_cleared_them():
    got = pickle.loads(pickle.dumps(integrations.wrap(raised(KeyError()))))
    got.__traceback__ = None
    assert (integrations.restore_frames(got), frame_names(got)[-1]) == (True, "throw")
    local = raised(KeyError())
    assert not integrations.restore_frames(local)
    assert [*map(integrations.is_received, (got, local, safe_exc.sanitize(local)))] == [1, 0, 0]


@isolated
def test_engines_own_exception_passes_untouched(tmp_path):
    engine = import_source(tmp_path, "engine", "class Retry(Exception): ...")
    integrations.own_exceptions("engine")
    retry = engine.Retry()

    @safe_exc.entrypoint
    def task():
        raise retry

    assert caught(task) is retry
    assert b"safe_exc" not in pickle.dumps(retry)


@pytest.mark.parametrize("make", [KeyError, lambda: caught(b"\xff".decode)])
def test_copy_that_another_clause_catches_is_sent_onward_as_its_own_class(make):
    exc = raised(make(), row=7)
    both = integrations.also_caught_as(exc, RuntimeError)
    assert (isinstance(both, RuntimeError), isinstance(both, type(exc))) == (True, True)
    assert (str(both), both.row, frame_names(both)) == (str(exc), 7, frame_names(exc))
    assert type(safe_exc.loads(safe_exc.dumps(both))) is type(exc)


@isolated
def test_engines_own_exception_keeps_its_own_pickling_under_install(tmp_path):
    engine = import_source(tmp_path, "engine", "class Retry(Exception): ...")
    integrations.own_exceptions("engine")
    with safe_exc.install():
        for dumps in pickle.dumps, ForkingPickler.dumps, cloudpickle.dumps:
            assert b"safe_exc" not in bytes(dumps(raised(engine.Retry())))
