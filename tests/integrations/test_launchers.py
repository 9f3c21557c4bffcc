"""torchrun, mpi4py.futures, Prefect and Parsl by the variable alone."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import caught, isolated, logged, records_in
from jobs import LACKING, OURS, POLICY, TEAM, facts_of, is_whole, job
from servers import free_port

import safe_exc

pytestmark = pytest.mark.heavy

LOG = {"SAFE_EXC_LOG": "log"}
RANK = """
import os, jobs
os.environ["RANK"] == "0" or exit()
{}
"""
RECORDED = "from torch.distributed.elastic.multiprocessing.errors import record; record(jobs.job)()"


def torchrun(folder, line, variables):
    """Return the agent's error, and the first rank's error file. The ranks get `variables`."""
    from torch.distributed import run

    folder.mkdir()
    (folder / "train.py").write_text(RANK.format(line))
    os.environ.update({"SAFE_EXC": "", "SAFE_EXC_POLICY": "", "SAFE_EXC_LOG": ""} | variables)
    address = "--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={free_port()}"
    options = "--nproc-per-node=2", "--rdzv-id=night", f"--log-dir={folder}"
    error = caught(run.main, [*address, *options, str(folder / "train.py")])
    assert type(error).__name__ == "ChildFailedError"
    return error, "".join(file.read_text() for file in folder.rglob("0/error.json"))


@isolated(engine=True, must_be_quiet=True)
def test_torchrun(tmp_path):
    only_rank, file = torchrun(tmp_path / "only rank", RECORDED, OURS | LOG)
    assert [(each["task"], each["count"]) for each in records_in("log")] == [("train.py", 1)]
    assert (only_rank.__cause__, f"OverQuota: {TEAM} is over 5" in str(only_rank)) == (None, True)
    for text in file, json.loads(file)["message"]["extraInfo"]["py_callstack"]:
        assert is_whole(facts_of(safe_exc.from_text(text)))
    shown = subprocess.check_output(["safe-exc", "show", "-"], input=file, text=True)
    assert (shown.count("OverQuota: "), "task=train.py" in shown) == (1, True)

    safe_exc.install()
    only_agent, _ = torchrun(tmp_path / "only agent", RECORDED, LACKING)
    assert (only_agent.__cause__, f"OverQuota: {TEAM} is over 5" in str(only_agent)) == (None, True)
    hidden, file = torchrun(tmp_path / "hidden", "import torch; jobs.job()", POLICY)
    facts = facts_of(hidden)
    assert is_whole(facts, "[team]")
    assert facts["labels"] == {"task": "train.py", "job": "night", "rank": "0"}
    assert (TEAM in file, "as data" in str(hidden), "job()" in str(hidden)) == (False, False, True)


ON_MPI = """
import os, pickle, sys, jobs
{first}
from mpi4py.futures import MPICommExecutor
{second}
with MPICommExecutor() as pool:
    if pool is not None:
        assert pool.submit(jobs.job, "healthy").result(60) == 42
        facts = [jobs.facts_of(pool.submit(jobs.job, kind).exception(60)) for kind in sys.argv[2:]]
        with open(sys.argv[1], "wb") as file:
            pickle.dump(facts, file)
"""


def on_mpi(caller, worker, *kinds, first="", second=""):
    def rank(variables):
        settings = [part for pair in variables.items() for part in ("-env", *pair)]
        code = ON_MPI.format(first=first, second=second)
        return "-n", "1", *settings, sys.executable, "-c", code, "facts", *kinds

    mpiexec = Path(sys.executable).with_name("mpiexec"), "-launcher", "fork", "-hosts", "127.0.0.1"
    subprocess.run([*mpiexec, *rank(caller), ":", *rank(worker)], check=True, timeout=100)
    return pickle.loads(Path("facts").read_bytes())


@isolated(engine=True, must_be_quiet=True)
def test_mpi4py():
    (bare,) = on_mpi(LACKING, LACKING, "plain")
    assert (bare["cause"], bare["last_frame"]) == ("RemoteTraceback", "")
    assert on_mpi(LACKING, OURS, "plain") == [bare]
    assert on_mpi(OURS, LACKING, "plain") == [bare]
    awkward, cycle = on_mpi(OURS | LOG, OURS | LOG, "awkward", "cycle")
    assert logged("log") == {("OverQuota", "job"): 2}
    assert (is_whole(awkward), awkward["labels"]["rank"], cycle["cause"]) == (
        True,
        1,
        "RuntimeError",
    )
    assert is_whole(*on_mpi(OURS, POLICY, "awkward"), "[team]")
    assert TEAM not in on_mpi(LACKING, POLICY, "plain")[0]["printed"]
    install = "import safe_exc; safe_exc.install()"
    for order in "first", "second":
        assert is_whole(*on_mpi({}, {}, "awkward", **{order: install}))


def prefect_failure():
    import prefect
    from prefect.task_runners import ProcessPoolTaskRunner

    @prefect.flow(task_runner=ProcessPoolTaskRunner(max_workers=1))
    def flow():
        return facts_of(caught(prefect.task(job).submit().result))

    return flow()


def parsl_failure():
    import parsl
    from parsl.providers import LocalProvider

    options = {"address": "127.0.0.1", "max_workers_per_node": 1, "provider": LocalProvider()}
    executor = parsl.HighThroughputExecutor(**options)
    with parsl.load(parsl.Config([executor], usage_tracking=0)):
        return facts_of(caught(parsl.python_app(job)().result))


NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "200",
}


@pytest.mark.parametrize("failure", [prefect_failure, parsl_failure])
@isolated(engine=True, must_be_quiet=True, variables=OURS | NO_TELEMETRY)
def test_needs_no_hook_of_its_own(failure):
    assert is_whole(failure())
