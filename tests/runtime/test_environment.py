"""``SAFE_EXC`` and ``SAFE_EXC_POLICY``, in programs that do not name safe_exc."""

import json

import pytest
from helpers import python, succeeds
from unaware import SECRET

from safe_exc._runtime.environment import OFF, ON

# Coverage has a start file too, which imports pickle.
UNMEASURED = {"COVERAGE_PROCESS_CONFIG": "", "COVERAGE_PROCESS_START": ""}
OURS = "import sys; print(*sorted(m for m in sys.modules if 'safe_exc' in m and '.' not in m))"
JOB = "import unaware; print(repr(unaware.in_executor({method!r}, unaware.log_in)))"


def run(source, switch="1", policy="", variables=(), **options):
    variables = {"SAFE_EXC": switch, "SAFE_EXC_POLICY": policy, **dict(variables)}
    return python("-c", source, variables=variables, **options)


def job(policy="", method="spawn", before="", **options):
    return run(before + JOB.format(method=method), policy=policy, **options)


@pytest.mark.parametrize("switch", [*OFF, " Off "])
def test_off_imports_nothing(switch):
    assert succeeds(run(f"import pickle; {OURS}", switch)) == "\n"


@pytest.mark.parametrize("switch", [*ON, " True "])
def test_on_is_quiet(switch):
    result = run("import unaware, pickle; print(unaware.is_covered())", switch)
    assert (succeeds(result), result.stderr) == ("True\n", "")


def test_other_value_is_on_with_a_warning():
    result = run("import unaware, pickle; print(unaware.is_covered())", "enabled")
    assert succeeds(result) == "True\n"
    assert "SAFE_EXC takes 1 or 0, and got 'enabled'" in result.stderr


def test_nothing_but_the_start_file_loads_until_pickle_does():
    modules = "import sys; print(*sys.modules)"
    off, on = (succeeds(run(modules, switch, variables=UNMEASURED)).split() for switch in "01")
    assert set(on) - set(off) == {"_safe_exc_start"}


def test_pickle_keeps_its_own_loader():
    source = "import pickle; print(type(pickle.__loader__), type(pickle.__spec__.loader))"
    assert len({succeeds(run(source, switch, variables=UNMEASURED)) for switch in "01"}) == 1


def test_package_that_does_not_import_leaves_the_program_running(tmp_path):
    (tmp_path / "safe_exc.py").write_text("1 / 0")
    result = run("import pickle; print('ran')", paths=[tmp_path])
    assert succeeds(result) == "ran\n"
    assert "safe_exc does not import: ZeroDivisionError" in result.stderr


@pytest.mark.parametrize(
    "first",
    [
        "pickle",
        "concurrent.futures.process",
        "multiprocessing.pool",
        "logging.handlers",
        "safe_exc",
    ],
)
def test_any_first_import_leaves_the_pools_hooked(first):
    source = f"import {first}, multiprocessing.pool, concurrent.futures.process, safe_exc\n"
    result = run(source + "print(safe_exc.status())", variables=UNMEASURED)
    states = dict(line.strip().rsplit(None, 1) for line in succeeds(result).splitlines()[2:])
    names = "concurrent.futures", "multiprocessing", "multiprocessing queues", "new processes"
    assert ([states[name] for name in names], result.stderr) == (["hooked"] * 4, "")


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_pool_is_covered_with_the_policy(method):
    result = job(json.dumps({"redact": "unaware:hide"}), method)
    assert (succeeds(result), result.stderr) == (
        "LoginError('ann cannot log in with [password]')\n",
        "",
    )


def test_policy_may_be_named_in_a_module_that_the_program_puts_on_the_path(tmp_path):
    (tmp_path / "rules.py").write_text(
        "import safe_exc, unaware\nPOLICY = safe_exc.Policy(redact=unaware.hide)"
    )
    before = f"import pickle, sys; sys.path.append({str(tmp_path)!r})\n"
    result = job("rules:POLICY", before=before)
    assert ("[password]" in succeeds(result), result.stderr) == (True, "")


@pytest.mark.parametrize(
    ("policy", "said"),
    [
        ('{"sorce": "none"}', "no field 'sorce'"),
        ("absent:POLICY", "'absent:POLICY' does not import"),
    ],
)
def test_bad_policy_warns_and_withholds_text(policy, said):
    result = job(policy)
    assert succeeds(result) == "LoginError('<withheld: see SAFE_EXC_POLICY>')\n"
    assert said in result.stderr
    assert SECRET not in result.stderr


def test_bad_policy_does_not_stop_a_program_whose_warnings_are_errors():
    result = job("{", variables={"PYTHONWARNINGS": "error::RuntimeWarning"})
    assert succeeds(result) == "LoginError('<withheld: see SAFE_EXC_POLICY>')\n"
    assert "SAFE_EXC_POLICY is bad" in result.stderr


def test_programs_own_policy_adds_to_the_environments_and_uninstall_leaves_that():
    source = """
import safe_exc, unaware
with safe_exc.install(policy=safe_exc.Policy(frames=True)):
    print(unaware.in_executor("spawn", safe_exc.status).policy == safe_exc.status().policy)
    print(safe_exc.status().policy.frames, safe_exc.status().policy.source)
print(safe_exc.status().policy.frames, *safe_exc.status().switched_on_by)
"""
    result = run(source, policy='{"frames": false, "source": "none"}')
    assert succeeds(result) == "True\nTrue none\nFalse SAFE_EXC\n"
