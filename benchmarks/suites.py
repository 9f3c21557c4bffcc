"""Run other libraries' own tests without and with safe_exc: ``python benchmarks/suites.py``.

It lists each test that passes only without us, and exits with 1 if we do not mean one of them to.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import re
import shlex
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from helpers import private_network, python

SECONDS_PER_SUITE, SECONDS_PER_TEST = 900, 60


class Suite(NamedTuple):
    # What to give pytest: the parts of the library's tests that meet our hooks.
    selection: str
    # The distribution whose source archive has the tests. None if they are installed with it.
    archive: str | None = None


SUITES = {
    "concurrent.futures": Suite(
        "--pyargs test.test_concurrent_futures -k 'ProcessPoolFork and not server'"
    ),
    "multiprocessing": Suite("--pyargs test.test_multiprocessing_fork -k Pool"),
    "joblib": Suite("--pyargs joblib.test.test_parallel -k 'exception or error or traceback'"),
    "dask": Suite("--pyargs dask.tests.test_traceback dask.tests.test_multiprocessing"),
    "distributed": Suite("-p distributed.utils_test --pyargs dask.tests.test_distributed"),
    "celery": Suite(
        "t/unit/backends/test_base.py t/unit/backends/test_rpc.py t/unit/backends/test_cache.py"
        " t/unit/tasks/test_result.py t/unit/tasks/test_trace.py t/unit/worker/test_request.py"
        " t/unit/utils/test_serialization.py t/unit/utils/test_pickle.py",
        "celery",
    ),
    "django": Suite("tests/test_runner/test_parallel.py", "django"),
    "tblib": Suite(
        "tests/test_pickle_exception.py tests/test_tblib.py tests/test_issue30.py", "tblib"
    ),
}
PYTHONS_OWN = "concurrent.futures", "multiprocessing"

# A pattern for a test's name and complaint, and its entry under "Still worse than bare".
ON_PURPOSE = {
    r"test_traceback .*RemoteTraceback": "a pool's cause",
    r"test_prepare_exception.*safe_exc": "Celery's JSON has one more key",
    r"_unpickle.*safe_exc: the (worker|task)": "what does not load fails alone",
    r"test_pickle_errors_detection": "Django's runner sends what it would refuse",
    r"_shorten_traceback.*'<worker>'": "the frame that marks where the worker begins",
}

# Each run starts with this as its ``sitecustomize``, so that its workers have it too.
STARTUP = """
"PYTEST_DONT_REWRITE, or pytest warns that this plugin is imported already."
import os, sys
os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
os.environ["DJANGO_SETTINGS_MODULE"] = "django.conf.global_settings"

def pytest_collection_finish():  # By now the tests have defined their exception classes.
    if {installed}:
        safe_exc.install()
    elif os.environ["SAFE_EXC"] == "1":
        assert "safe_exc" in sys.modules, "pip has not installed safe_exc for this Python"

if {installed}:
    import safe_exc
    safe_exc.install()
"""


def fetch(distribution: str, cache: Path) -> Path:
    """The unpacked source of the version that is installed."""
    version = importlib.metadata.version(distribution)
    folder = cache / f"{distribution}-{version}"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=cache) as download:
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "-d", download]
            subprocess.run(
                [*pip, "--no-binary", distribution, f"{distribution}=={version}"], check=True
            )
            (archive,) = Path(download).iterdir()
            with tarfile.open(archive) as contents:
                contents.extractall(download, filter="data")
            archive.unlink()
            (unpacked,) = Path(download).iterdir()
            unpacked.rename(folder)
    return folder


def run(suite: Suite, source: Path, executable: str, switch: str) -> dict[str, str | None]:
    """Each test with its complaint, or with None if it passed. One that fails gets a second try."""
    complaints: dict[str, str | None] = {}
    with tempfile.TemporaryDirectory() as name:
        folder, report = Path(name), Path(name, "report.xml")
        (folder / "sitecustomize.py").write_text(STARTUP.format(installed=switch == "install"))
        command = ["-m", "pytest", "-p", "sitecustomize", "-p", "pytest_timeout", "-o", "addopts="]
        command += ["-o", f"cache_dir={folder / 'cache'}", f"--junitxml={report}", "--rootdir=/"]
        command += [f"--timeout={SECONDS_PER_TEST}", "--last-failed", *shlex.split(suite.selection)]
        options = {"cwd": source, "executable": executable, "timeout": SECONDS_PER_SUITE}
        variables = {"SAFE_EXC": "1" if switch == "variable" else "0"}
        for _ in range(2):
            result = python(*command, paths=[folder], engine=True, variables=variables, **options)
            if result.returncode not in (0, 1) or not report.exists():
                sys.exit(f"pytest could not run {suite.selection}:\n{result.stdout}{result.stderr}")
            complaints.update(complaints_in(report))
            if result.returncode == 0:
                break
    return complaints


def complaints_in(report: Path) -> dict[str, str | None]:
    complaints = {}
    for case in ElementTree.parse(report).iter("testcase"):
        problems = [each for each in case if each.tag in ("failure", "error", "skipped")]
        text = " ".join(word for each in problems for word in each.get("message", "").split())
        where = case.get("classname", "").split(".")[-2:]  # The rest is the path to the file.
        name = ".".join([*where, case.get("name", "")])
        complaints[name] = (text or problems[0].tag) if problems else None
    return complaints


def compare(name: str, source: Path, executable: str, switch: str) -> int:
    """Print the differences, and return how many of them are not on purpose."""
    bare, ours = (run(SUITES[name], source, executable, each) for each in ("off", switch))
    passing = [test for test, complaint in bare.items() if complaint is None]
    if not passing:
        sys.exit(f"No test of {name} passes without safe_exc, so there is nothing to compare.")
    differences = {test: text for test in passing if (text := ours.get(test, "it did not run"))}
    print(f"{name}: {len(passing) - len(differences)} of {len(passing)} still pass", flush=True)
    worse = 0
    for test, text in differences.items():
        known = [why for pattern, why in ON_PURPOSE.items() if re.search(pattern, f"{test} {text}")]
        print(f"  on purpose: {test} ({known[0]})" if known else f"  WORSE: {test} ({text[:200]})")
        worse += not known
    return worse


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of: {', '.join(SUITES)}")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache" / "safe_exc-suites")
    parser.add_argument(
        "--switch",
        choices=["install", "variable"],
        default="install",
        help="call install(), or only set SAFE_EXC=1",
    )
    parser.add_argument(
        "--cpython",
        default=sys.executable,
        help="a Python that has its own tests, and pytest-timeout",
    )
    options = parser.parse_args()
    if unknown := set(options.names) - set(SUITES):
        parser.error(f"there is no suite called {min(unknown)}")
    if not private_network():
        parser.error(
            "these tests may look for outside hosts, and `unshare --net` does not work here"
        )
    options.cache.mkdir(parents=True, exist_ok=True)
    worse = 0
    for name in options.names or SUITES:
        archive = SUITES[name].archive
        source = options.cache if archive is None else fetch(archive, options.cache)
        executable = options.cpython if name in PYTHONS_OWN else sys.executable
        worse += compare(name, source, executable, options.switch)
    print(f"{worse} differences are not on purpose")
    return 1 if worse else 0


if __name__ == "__main__":
    sys.exit(main())
