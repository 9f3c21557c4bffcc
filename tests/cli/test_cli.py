import json
import re

import dying
import pytest
from helpers import python, succeeds

import safe_exc


def cli(*args, **options):
    return python("-m", "safe_exc", *args, **options)


def test_help_and_version():
    listed = succeeds(cli("--help"))
    assert all(word in listed for word in ("demo", "check", "show", "debug", "status"))
    assert succeeds(cli("check", "--version")) == f"safe_exc {safe_exc.__version__}\n"
    assert cli().returncode == 2


@pytest.mark.parametrize(
    ("flags", "bare"),
    [([], "BrokenProcessPool"), pytest.param(["--ray"], "Unserializable", marks=pytest.mark.slow)],
)
def test_demo_shows_both_results(flags, bare):
    out = succeeds(cli("demo", *flags, engine=True))
    assert f"without safe_exc  {bare}" in out
    assert "with safe_exc     QuotaError: team-a is over the limit of 100" in out
    assert "cause:  ValueError: invalid literal" in out
    assert re.search(r"frames: cycle_of_causes\(\), line \d+, as text only", out)
    assert out.count(".writers['csv'] (_thread.lock)") == 1
    if not flags:
        assert re.search(r"frames: segmentation_fault\(\), line \d+: print\(ctypes", out)
        assert f"cause:  WorkerDied: The worker {dying.BY_SEGFAULT}" in out


TASKS = """
import threading
from json import JSONDecodeError, loads

print("importing")
LOCK = threading.Lock()

def clean(text):
    return loads(text)

def locked():
    return [LOCK for _ in range(2)]

class Fine(Exception):
    pass

class Awkward(Exception):
    def __init__(self, table, key):
        super().__init__(f"{key} is not in {table}")

class Choosy(Exception):
    def __init__(self, reply):
        self.code = reply.no_guess_has_this
"""


@pytest.fixture
def project(tmp_path):
    (package := tmp_path / "shop").mkdir()
    (package / "__init__.py").touch()
    (package / "__main__.py").write_text("raise SystemExit('never imported')")
    (package / "tasks.py").write_text(TASKS)
    (tmp_path / "broken.py").write_text("import not_installed")
    return tmp_path


def test_check_reports_findings_as_json(project):
    result = cli("check", "shop", "--json", cwd=project)
    report = json.loads(result.stdout)
    assert result.returncode == 1
    assert [(f["target"], f["path"]) for f in report["findings"]] == [
        ("shop.tasks:locked", "locked -> global 'LOCK'"),
        ("shop.tasks:Awkward", "Awkward"),
    ]
    assert [entry["target"] for entry in report["not_tried"]] == ["shop.tasks:Choosy"]
    assert len(report["tried"]) == 4


@pytest.mark.parametrize(
    ("args", "status", "said"),
    [
        (["shop.tasks:clean", "shop.tasks:Fine"], 0, "2 tried, 0 not tried, 0 found"),
        (["shop.tasks:locked", "--pickler", "pickle"], 0, "0 found"),
        (["shop.tasks"], 1, "could not try shop.tasks:Choosy"),
        (["shop.tasks:LOCK"], 1, "Create the lock in the worker"),
        (["shop", "broken"], 2, "No module named 'not_installed'"),
        (["shop.tasks:absent"], 2, "has no attribute 'absent'"),
        (["shop", "--pickler", "json"], 2, "pickler takes a module"),
    ],
)
def test_check_exit_status(project, args, status, said):
    result = cli("check", *args, cwd=project)
    assert result.returncode == status
    assert said in result.stdout + result.stderr


@pytest.mark.full
def test_check_looks_inside_rays_tasks_and_actors(tmp_path):
    (tmp_path / "jobs.py").write_text(
        "import ray, threading\nLOCK = threading.Lock()\n"
        "@ray.remote\ndef task(): return LOCK\n"
        "@ray.remote\nclass Actor:\n    def run(self): return LOCK\n"
    )
    report = json.loads(cli("check", "jobs", "--json", cwd=tmp_path, engine=True).stdout)
    assert report["pickler"] == "ray.cloudpickle"
    assert [finding["target"] for finding in report["findings"]] == ["jobs:task", "jobs:Actor"]
    assert all(finding["path"].endswith("global 'LOCK'") for finding in report["findings"])


FACTORY = """
class Plugin:
    def __init_subclass__(cls, *, kind):
        cls.kind = kind

def make():
    class Reader(Plugin, kind="csv"): ...
    return Reader

Reader = make()

def read():
    return Reader()
"""


def test_check_loads_in_a_fresh_process(tmp_path):
    (tmp_path / "plugins.py").write_text(FACTORY)
    result = cli("check", "plugins:read", "plugins:make", "--json", cwd=tmp_path)
    (finding,) = json.loads(result.stdout)["findings"]
    assert (result.returncode, finding["target"]) == (1, "plugins:read")
    assert "fails to load in a fresh process (TypeError" in finding["reason"]
