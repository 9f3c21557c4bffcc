"""``install()`` reaches the processes that start afterwards."""

import functools
import multiprocessing
import os
import pickle
import sys
import threading

import pytest
import unaware
from helpers import caught, isolated, python, succeeds
from unaware import SECRET, assert_whole, in_executor, in_pool, in_process

import safe_exc
from safe_exc import Policy

METHODS = pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
HIDING = Policy(redact=unaware.hide)


@METHODS
@isolated
def test_workers_are_covered_until_uninstall(method):
    ways = in_executor, in_pool, in_process
    assert [run(method, unaware.is_covered) for run in ways] == [False] * 3  # A server starts now.
    with safe_exc.install(policy=HIDING):
        for run in ways:
            assert_whole(run(method, unaware.log_in))
    assert [run(method, unaware.is_covered) for run in ways] == [False] * 3


@METHODS
@isolated
def test_grandchildren_are_covered(method):
    safe_exc.install(policy=HIDING)
    assert_whole(in_executor(method, functools.partial(in_executor, "spawn", unaware.log_in)))


@isolated
def test_process_that_was_made_before_install_and_started_after():
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=unaware._answer, args=(theirs, unaware.log_in))
    safe_exc.install(policy=HIDING)
    process.start()
    assert_whole(ours.recv())


@isolated
def test_no_variable_changes():
    before = dict(os.environ), in_executor("spawn", unaware.variables)
    safe_exc.install(policy=HIDING)
    assert (dict(os.environ), in_executor("spawn", unaware.variables)) == before


@isolated
def test_worker_has_the_merged_policy_and_says_where_it_came_from():
    safe_exc.install(policy=Policy(source="none", frames=False))
    safe_exc.install(policy=Policy(frames=True, redact=unaware.hide))
    there = in_executor("spawn", safe_exc.status)
    assert there.policy == Policy(source="none", frames=True, redact=unaware.hide)
    assert there.switched_on_by == ("the parent process",)


@isolated
def test_entrypoints_own_installation_stays_in_its_process():
    unaware.outcome(safe_exc.entrypoint(unaware.log_in))
    assert safe_exc.status().installed
    assert not in_executor("spawn", unaware.is_covered)


@isolated
def test_lambda_travels_by_value():
    safe_exc.install(policy=Policy(redact=lambda text: text.replace("hunter2x9", "[password]")))
    assert_whole(in_executor("spawn", unaware.log_in))


@isolated
def test_redact_that_cannot_be_sent_withholds_text_and_the_parent_warns():
    lock = threading.Lock()
    safe_exc.install(policy=Policy(redact=lambda text: lock and text))
    with pytest.warns(RuntimeWarning, match="withhold all text.*_thread.lock"):
        error = in_executor("spawn", unaware.log_in)
    assert isinstance(error, unaware.LoginError)
    assert SECRET not in str(error)


def run_script(folder, source):
    (folder / "job.py").write_text(f"import sys, safe_exc, unaware\n{source}")
    return python(folder / "job.py")


GUARDED = """
if __name__ == "__main__":
    def hide(text):
        return text.replace("hunter2x9", "[password]")
    safe_exc.install(policy=safe_exc.Policy(redact=hide))
    print(unaware.in_executor("spawn", unaware.log_in))
"""


def test_redact_that_only_the_parents_main_block_defines(tmp_path):
    assert succeeds(run_script(tmp_path, GUARDED)) == "ann cannot log in with [password]\n"
    at_a_prompt = python("-c", f"import safe_exc, unaware\n{GUARDED}")
    assert succeeds(at_a_prompt) == "ann cannot log in with [password]\n"


def test_redact_that_does_not_load_in_the_worker_withholds_text(tmp_path):
    result = run_script(tmp_path, f"sys.modules['cloudpickle'] = None\n{GUARDED}")
    assert "<withheld" in succeeds(result)
    assert "withholds all text" in result.stderr
    assert SECRET not in result.stdout + result.stderr


def test_install_at_import_does_not_undo_the_parents_later_one_in_the_worker(tmp_path):
    (tmp_path / "early.py").write_text(
        "import safe_exc\nsafe_exc.install(policy=safe_exc.Policy(source='file'))\n"
        "def source(): return safe_exc.status().policy.source\n"
    )
    source = """
if __name__ == "__main__":
    import early
    safe_exc.install(policy=safe_exc.Policy(source="none"))
    print(unaware.in_executor("spawn", early.source))
"""
    assert succeeds(run_script(tmp_path, source)) == "none\n"


@isolated
def test_worker_that_lacks_the_package_runs_as_before(tmp_path):
    (tmp_path / "safe_exc.py").write_text("raise ModuleNotFoundError('no safe_exc here')")
    sys.path.insert(0, str(tmp_path))  # The child gets this path, and imports afresh.
    safe_exc.install(policy=Policy(source="none"))
    assert in_executor("spawn", unaware.is_covered) is False
    error = in_executor("spawn", unaware.plain_failure)
    assert (type(error), type(error.__cause__).__name__) == (ValueError, "_RemoteTraceback")


@pytest.mark.parametrize("policy", ["None", "safe_exc.Policy(max_bytes=5000)"])
@pytest.mark.parametrize("other_release", ["", "raise ImportError"], ids=["differs", "missing"])
def test_worker_that_cannot_take_a_policy_says_so(tmp_path, policy, other_release):
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "safe_exc.py").write_text(other_release)
    source = f"""
if __name__ == "__main__":
    safe_exc.install(policy={policy})
    sys.path.insert(0, {str(tmp_path / "other")!r})
    del sys.modules["__main__"].__file__  # So that the child does not import this script.
    print(type(unaware.in_executor("spawn", unaware.plain_failure)).__name__)
"""
    result = run_script(tmp_path, source)
    assert succeeds(result) == "ValueError\n"
    assert ("policy was sent with this work" in result.stderr) == (policy != "None")


@pytest.mark.parametrize("sender", ["driver", "parent"])
@isolated
def test_policy_that_another_release_wrote_is_never_dropped(sender):
    unreadable = b"csafe_exc._elsewhere\nPolicy\n."
    name = "install_from_driver" if sender == "driver" else "follow_parent"
    step = pickle.loads(f"csafe_exc._entrypoint\n{name}\n.".encode())
    with pytest.warns(RuntimeWarning, match=f"withholds all text.*from the {sender}"):
        step(unreadable, unreadable)
    assert SECRET.encode() not in pickle.dumps(caught(unaware.log_in))
    assert "does not load here" in safe_exc.status().problems[0]


def test_entrypoint_from_an_older_release_is_refused_aloud():
    with pytest.warns(RuntimeWarning, match="older release"), pytest.raises(AttributeError):
        pickle.loads(b"csafe_exc._entrypoint\n_Replacement\n.")
