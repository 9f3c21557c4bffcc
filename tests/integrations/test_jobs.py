"""submitit and ``anyio.to_process``, beside the bare library."""

import os
import sys
import traceback

import pytest
from helpers import caught, frame_names, isolated, python, succeeds, text_of
from modes import HARD, SIDE_BY_SIDE, hide, leak, load_work, names_for

import safe_exc
from safe_exc import Policy

pytestmark = pytest.mark.full


def local_jobs(folder):
    import submitit

    executor = submitit.LocalExecutor(folder=folder)
    executor.update_parameters(timeout_min=2)
    return executor


def in_a_process(func, *args):
    import anyio.to_process

    return anyio.run(anyio.to_process.run_sync, func, *args)


@SIDE_BY_SIDE
@isolated(engine=True)
def test_submitit(mode, tmp_path):
    work = load_work(mode)
    names = names_for(mode)[:3]
    for name, job in zip(names, local_jobs(tmp_path).map_array(work.fail, names), strict=True):
        error = caught(job.result)
        assert type(error).__name__ == "FailedJobError"
        assert ("Traceback (most" in str(error), "safe_exc:" in str(error)) == (True, False)
        if mode in ("bare", "broken"):
            assert error.__cause__ is None
        else:
            work.assert_whole(name, error.__cause__)
            assert safe_exc.origin(error.__cause__).labels == {"job": job.job_id, "rank": 0}
            assert text_of(error).count(f"in {name}\n") == text_of(error.__cause__).count(
                f"in {name}\n"
            )


READER = """
import sys, submitit
job = submitit.LocalJob(*sys.argv[1:])
job.submission()
print(job.exception())
import safe_exc
print(safe_exc.status().installed)
"""


@isolated(engine=True)
def test_submitit_under_the_callers_policy(tmp_path):
    safe_exc.install(policy=Policy(redact=hide))
    executor = local_jobs(tmp_path)
    job, fine = executor.submit(leak), executor.submit(tuple, ["error", "is only a result"])
    assert (str(job.exception().__cause__), fine.result()[0]) == ("ann gave ***", "error")
    assert b"pw1" not in job.paths.result_pickle.read_bytes()
    # A program that only reads the job is not switched on by it, and can read the failure.
    output = succeeds(python("-c", READER, tmp_path, job.job_id))
    assert ("\nPermissionError: ann gave ***\n" in output, output[-6:]) == (True, "False\n")


@SIDE_BY_SIDE
@isolated(engine=True)
def test_anyio(mode):
    import anyio.to_process

    work = load_work(mode)

    async def main():
        for name in names_for(mode) if mode != "entrypoint" else ["classic", *HARD[:3]]:
            with pytest.raises(Exception) as raised:  # noqa: PT011
                await anyio.to_process.run_sync(work.fail, name)
            work.assert_as_the_mode_says(name, raised.value, "LookupError")
            assert frame_names(raised.value).count("<worker>") == (
                mode in ("entrypoint", "install")
            )
        assert await anyio.to_process.run_sync(tuple, ["run", 1, 2]) == ("run", 1, 2)

    anyio.run(main)


@isolated(engine=True)
def test_anyio_gets_the_switch_from_the_caller_alone():
    safe_exc.install(policy=Policy(redact=hide))
    error = caught(in_a_process, leak)
    mark, task = traceback.extract_tb(error.__traceback__)[-2:]
    assert (str(error), mark.line[-11:], task.name) == ("ann gave ***", "(task=leak)", "leak")
    assert safe_exc.origin(error).pid != os.getpid()
    assert caught(in_a_process, sys.exit, 3).code == 3


@isolated(engine=True)
def test_anyio_task_is_called_by_anyios_own_loop():
    bare = in_a_process(eval, "sys.path")
    safe_exc.install()
    assert in_a_process(eval, "sys.path") == bare


ANYIO_SCRIPT = """
import anyio.to_process, dataclasses

@dataclasses.dataclass
class Team:
    name: str

class QuotaError(Exception):
    pass

def task():
    raise QuotaError(Team("a"))

if __name__ == "__main__":
    try:
        anyio.run(anyio.to_process.run_sync, task)
    except QuotaError as error:
        print(error.args == (Team("a"),))
elif {fails}:
    raise PermissionError("ann gave pw" + "1")
"""


def test_anyio_raises_the_class_that_the_script_defines(tmp_path):
    (tmp_path / "job.py").write_text(ANYIO_SCRIPT.format(fails=False))
    assert succeeds(python(tmp_path / "job.py", variables={"SAFE_EXC": "1"})) == "True\n"


def test_anyio_obeys_the_policy_when_the_script_fails_to_import(tmp_path):
    (tmp_path / "job.py").write_text(ANYIO_SCRIPT.format(fails=True))
    variables = {"SAFE_EXC": "1", "SAFE_EXC_POLICY": '{"redact": "modes:hide"}'}
    text = python(tmp_path / "job.py", variables=variables).stderr
    assert ("ann gave ***" in text, "pw1" in text) == (True, False), text
