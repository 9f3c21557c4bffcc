"""``SAFE_EXC`` and the other variables, in programs that do not name safe_exc."""

import json
import re

import pytest
from helpers import python, succeeds
from unaware import SECRET

from safe_exc._switch.environment import OFF, ON

# Coverage has a start file too, which imports pickle.
UNMEASURED = {"COVERAGE_PROCESS_CONFIG": "", "COVERAGE_PROCESS_START": ""}
OURS = "import sys; print(*sorted(m for m in sys.modules if 'safe_exc' in m and '.' not in m))"
IS_COVERED = "import unaware, multiprocessing.pool; print(unaware.is_covered())"
JOB = "import unaware; print(repr(unaware.in_executor({method!r}, unaware.log_in)))"


def run(source, switch="1", policy="", variables=(), **options):
    variables = {"SAFE_EXC": switch, "SAFE_EXC_POLICY": policy, **dict(variables)}
    return python("-c", source, variables=variables, **options)


def job(policy="", method="spawn", before="", **options):
    return run(before + JOB.format(method=method), policy=policy, **options)


@pytest.mark.parametrize("switch", [*OFF, " Off "])
def test_off_imports_nothing(switch):
    assert succeeds(run(f"import multiprocessing.pool; {OURS}", switch)) == "\n"


@pytest.mark.parametrize("switch", [*ON, " True "])
def test_on_is_quiet(switch):
    result = run(IS_COVERED, switch)
    assert (succeeds(result), result.stderr) == ("True\n", "")


def test_other_value_is_on_with_a_warning():
    result = run(IS_COVERED, "enabled")
    assert succeeds(result) == "True\n"
    assert "SAFE_EXC takes 1 or 0, and got 'enabled'" in result.stderr


def test_package_that_does_not_import_leaves_the_program_running(tmp_path):
    (tmp_path / "safe_exc.py").write_text("1 / 0")
    result = run("import multiprocessing.pool; print('ran')", paths=[tmp_path])
    assert succeeds(result) == "ran\n"
    assert result.stderr.count("safe_exc does not import: ZeroDivisionError") == 1


@pytest.mark.parametrize(
    "first",
    [
        "cloudpickle",
        "concurrent.futures.process",
        "multiprocessing.pool",
        "multiprocessing.connection",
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


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("change", ["clear()", "pop('SAFE_EXC_POLICY')"])
def test_policy_reaches_the_workers_of_a_program_that_changes_its_environment(method, change):
    result = job(
        json.dumps({"redact": "unaware:hide"}), method, f"import os; os.environ.{change}\n"
    )
    assert succeeds(result) == "LoginError('ann cannot log in with [password]')\n"


def test_program_can_still_switch_its_children_off():
    source = """
import os, unaware
os.environ["SAFE_EXC"] = "0"
print(unaware.in_executor("spawn", unaware.is_covered), unaware.is_covered())
"""
    assert succeeds(run(source)) == "False True\n"


CAUSES = """
import unaware
for run in unaware.in_executor, unaware.in_pool:
    print(type(run("spawn", unaware.plain_failure).__cause__).__name__)
import safe_exc
hooks = unaware.in_executor("spawn", safe_exc.status).hooks
print(*sorted(name for name in hooks if hooks[name] == "excluded"), sep=",")
"""


@pytest.mark.parametrize("by", ["variable", "call"])
def test_excluded_library_runs_bare_and_the_others_stay_covered(by):
    if by == "variable":
        result = run(CAUSES, variables={"SAFE_EXC_EXCLUDE": " ray, concurrent.futures,"})
    else:
        call = "import safe_exc; safe_exc.install(exclude=['ray', 'concurrent.futures'])"
        result = run(call + CAUSES, switch="")
    executor, pool, excluded = succeeds(result).splitlines()
    assert (executor, pool, result.stderr) == ("_RemoteTraceback", "NoneType", "")
    assert excluded.startswith("concurrent.futures,ray,ray.serve,ray.train,")


def test_excluded_library_gets_no_journal():
    source = """
import unaware, os, multiprocessing
from systems import FASTEST
for run in unaware.in_executor, unaware.in_pool:
    print(run(FASTEST, unaware.has_a_journal))
"""
    variables = {"SAFE_EXC_CRASHES": "1", "SAFE_EXC_EXCLUDE": "concurrent.futures"}
    assert succeeds(run(source, variables=variables)) == "False\nTrue\n"


def test_name_that_is_unknown_or_does_not_import_warns_and_the_program_runs():
    names = "cloudpickle,classes in ray.cloudpickle,tracebacks,rya"
    result = job(variables={"SAFE_EXC_EXCLUDE": names, "SAFE_EXC_HOOKS": "absent.hooks"})
    assert succeeds(result).startswith("LoginError(")
    assert set(re.findall(r"SAFE_EXC_\w+ names '(.*?)'", result.stderr)) == {"rya", "absent.hooks"}


OWN_HOOKS = """
from safe_exc.integrations import hook
hook("our queue", "our_queue")(lambda module, patch: patch.attribute(module, "COVERED", True))
"""


@pytest.mark.parametrize("first", ["pass", "import re", "import unaware", "import safe_exc"])
@pytest.mark.parametrize("command", [["job.py"], ["-Wd", "-m", "job"]], ids=["script", "module"])
def test_companys_own_hooks_load_in_a_program_with_no_other_engine(tmp_path, first, command):
    (tmp_path / "own_hooks.py").write_text(OWN_HOOKS)
    (tmp_path / "our_queue.py").write_text("COVERED = False")
    (tmp_path / "job.py").write_text(f"{first}\nfrom our_queue import COVERED\nprint(COVERED)")
    variables = {"SAFE_EXC": "1", "SAFE_EXC_HOOKS": "own_hooks", **UNMEASURED}
    result = python(*command, cwd=tmp_path, variables=variables)
    assert (succeeds(result), result.stderr) == ("True\n", "")
