import copyreg
import functools
import pickle
import site
import sys
import types

import pytest
from helpers import isolated, python, succeeds

import safe_exc
from safe_exc import Policy
from safe_exc.integrations import hook


@isolated
def test_status_changes_nothing():
    before = dict(copyreg.dispatch_table), list(sys.meta_path), set(sys.modules)
    found = safe_exc.status()
    assert (dict(copyreg.dispatch_table), sys.meta_path, set(sys.modules)) == before
    assert found == safe_exc.Status(safe_exc.__version__, False, (), None, {}, ())


@isolated
def test_hook_waits_and_then_is_hooked_or_fails():
    hook("fine", "fine_engine")(lambda module, patch: patch.attribute(module, "flag", True))
    hook("old", "old_engine")(lambda module, patch: module.missing)
    safe_exc.install(policy=Policy(source="none"))
    found = safe_exc.status()
    assert (found.switched_on_by, found.policy) == (("install()",), Policy(source="none"))
    assert [found.hooks[name] for name in ("fine", "old", "ray")] == ["waiting"] * 3

    sys.modules.update({name: types.ModuleType(name) for name in ("fine_engine", "old_engine")})
    with pytest.warns(RuntimeWarning, match="could not hook"):
        safe_exc.install()
    hooks = safe_exc.status().hooks
    assert hooks["fine"] == "hooked"
    assert hooks["old"].startswith("failed: old_engine: AttributeError")


def test_status_pickles_whatever_redact_is():
    with safe_exc.install(policy=Policy(source="none", redact=lambda text: text)):
        sent = safe_exc.status()
        got = pickle.loads(pickle.dumps(sent))
    assert (got.hooks, got.policy.source, str(got)) == (sent.hooks, "none", str(sent))
    assert "hunter2" not in got.policy.redact("hunter2")


def test_printed_status_does_not_show_what_redact_looks_for():
    def hide(secret, text):
        return text.replace(secret, "")

    with safe_exc.install(policy=Policy(redact=functools.partial(hide, "hunter2"))):
        found = safe_exc.status()
    assert "redact=functools:partial" in str(found)
    assert "hunter2" not in str(found) + repr(found)


def command(switch, policy=""):
    variables = {"SAFE_EXC": switch, "SAFE_EXC_POLICY": policy}
    return python("-m", "safe_exc", "status", variables=variables)


def test_command_says_what_is_in_force():
    assert succeeds(command("0")) == f"safe_exc {safe_exc.__version__} is off\npolicy: none\n"
    lines = succeeds(command("1", '{"source": "none"}')).splitlines()
    assert lines[0].endswith("is on, by SAFE_EXC")
    assert "source='none'" in lines[1]
    assert ("ray", "waiting") in {tuple(line.split()) for line in lines}
    assert "no effect without SAFE_EXC=1" in succeeds(command("0", '{"source": "none"}'))


@pytest.mark.parametrize("switch", ["0", "1"])
@pytest.mark.parametrize("policy", ['{"frames": 3}', '{"redact": "absent:frames"}'])
def test_command_exits_1_on_a_bad_policy(switch, policy):
    result = command(switch, policy)
    (problem,) = [line for line in result.stdout.splitlines() if line.startswith("problem: ")]
    assert (result.returncode, "frames" in problem) == (1, True)


@isolated
def test_hook_that_patches_nothing_has_failed_unless_it_says_why():
    sys.modules["engine"] = types.ModuleType("engine")
    hook("idle", "engine")(lambda module, patch: None)
    hook("needless", "engine")(lambda module, patch: patch.needless())
    with pytest.warns(RuntimeWarning, match="one part of idle.*found nothing to patch"):
        hooks = safe_exc.install().hooks
    assert (hooks["idle"][:6], "needless" in hooks) == ("failed", False)


OWN_HOOKS = """
from safe_exc._installed import INSTALLED
from safe_exc.integrations import hook

for module in [name for name in INSTALLED.hooks if not name.startswith("multiprocessing")]:
    del INSTALLED.hooks[module]  # Importing every engine would take too long.
hook("queue", {module!r})(lambda module, patch: patch.attribute(module, "send", module.send))
"""


def check(folder, module="our_queue", source="send = 1", *flags, **variables):
    (folder / "our_queue").mkdir(exist_ok=True)
    (folder / "our_queue" / "__init__.py").write_text(source)
    (folder / "own_hooks.py").write_text(OWN_HOOKS.format(module=module))
    variables = {"SAFE_EXC": "1", "SAFE_EXC_HOOKS": "own_hooks", **variables}
    paths = [folder, *site.getsitepackages()] if flags else [folder]
    result = python(*flags, "-m", "safe_exc", "status", "--check", paths=paths, variables=variables)
    return result.returncode, " ".join(result.stdout.split())


@pytest.mark.parametrize(
    ("args", "variables", "code", "said"),
    [
        ((), {}, 0, "queue hooked"),
        (("absent_queue",), {}, 0, "queue waiting"),
        (("our_queue", "1 / 0"), {}, 0, "queue is not checked"),
        (("our_queue", "1 / 0"), {"SAFE_EXC_EXCLUDE": "queue"}, 0, "queue excluded"),
        (("our_queue", ""), {}, 1, "queue failed: our_queue: AttributeError"),
        (("our_queue.worker",), {}, 1, "queue failed: this version has no module"),
        (("our_queue", "send = 1", "-S"), {}, 1, "did not run safe_exc_start.pth"),
        ((), {"SAFE_EXC": "0"}, 1, "is off"),
        ((), {"SAFE_EXC_EXCLUDE": "rya"}, 1, "problem: SAFE_EXC_EXCLUDE names 'rya'"),
    ],
)
def test_check_passes_only_if_a_job_would_be_covered(tmp_path, args, variables, code, said):
    got, output = check(tmp_path, *args, **variables)
    assert (got, said in output) == (code, True), output


@pytest.mark.full
@pytest.mark.floor
def test_check_passes_on_the_libraries_that_are_installed():
    variables = {"SAFE_EXC": "1", "SAFE_EXC_CRASHES": "1"}
    result = python("-m", "safe_exc", "status", "--check", variables=variables, engine=True)
    states = dict(line.strip().rsplit(None, 1) for line in succeeds(result).splitlines())
    assert [states[name] for name in ("ray", "dask", "celery", "joblib")] == ["hooked"] * 4
    assert "Warning: safe_exc" not in result.stderr
