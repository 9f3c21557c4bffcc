import copyreg
import functools
import pickle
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
    assert {("ray", "waiting"), ("exceptions", "hooked")} <= {tuple(x.split()) for x in lines}
    assert "no effect without SAFE_EXC=1" in succeeds(command("0", '{"source": "none"}'))


@pytest.mark.parametrize("switch", ["0", "1"])
@pytest.mark.parametrize("policy", ['{"frames": 3}', '{"redact": "absent:frames"}'])
def test_command_exits_1_on_a_bad_policy(switch, policy):
    result = command(switch, policy)
    (problem,) = [line for line in result.stdout.splitlines() if line.startswith("problem: ")]
    assert (result.returncode, "frames" in problem) == (1, True)
