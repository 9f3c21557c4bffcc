import json

import pytest
from failures import classic
from helpers import caught, printed, python, succeeds

import safe_exc


def cli(*args, **options):
    return python("-m", "safe_exc", *args, **options)


def test_help_and_version():
    assert all(word in succeeds(cli("--help")) for word in ("demo", "check", "show"))
    assert succeeds(cli("check", "--version")) == f"safe_exc {safe_exc.__version__}\n"
    assert cli().returncode == 2


@pytest.mark.parametrize(
    ("flags", "bare"),
    [([], "BrokenProcessPool"), pytest.param(["--ray"], "Unserializable", marks=pytest.mark.full)],
)
def test_demo_shows_both_results(flags, bare):
    out = succeeds(cli("demo", *flags, engine=True))
    assert f"without safe_exc  {bare}" in out
    assert "with safe_exc     QuotaError: team-a is over the limit of 100" in out
    assert "cause:  ValueError: invalid literal" in out


FAILURE = caught(classic)
LINE = json.dumps(safe_exc.to_dict(FAILURE))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_show_reads_json_lines_as_people_save_them(tmp_path, encoding):
    (path := tmp_path / "failures.jsonl").write_bytes(f"\r\n{LINE}\r\n\r\n{LINE}".encode(encoding))
    assert succeeds(cli("show", path)) == f"{printed(FAILURE)}\n{printed(FAILURE)}"


@pytest.mark.parametrize("text", [json.dumps(json.loads(LINE), indent=2), f"[{LINE}]"])
def test_show_reads_standard_input(text):
    assert succeeds(cli("show", "-", stdin=text.encode())) == printed(FAILURE)


def test_show_escapes_control_characters():
    data = safe_exc.to_dict(caught(exec, "raise ValueError('\\x1b[2J\\r\\x9b\\u202e\\ud800 é')"))
    data["exceptions"][0]["frames"][0]["function"] = "f\nForged"
    out = succeeds(cli("show", "-", stdin=json.dumps(data).encode()))
    assert out.endswith("ValueError: \\x1b[2J\\r\\x9b\\u202e\\ud800 é\n")
    assert "in f\\nForged" in out


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "No such file"),
        (b" \n", "it is empty"),
        (f"{LINE}\n{LINE[:50]}".encode(), "line 2, column"),
        (f"{LINE}\n\n{{}}".encode(), "line 3: format: this field is missing"),
        (b'{"a": "caf\xe9"}', "line 1: the file is not valid UTF-8"),
        (b"[" * 1_000_000, "line 1"),
    ],
    ids=range(6),
)
def test_show_gives_one_line_for_a_bad_file(tmp_path, content, complaint):
    if content is not None:
        (tmp_path / "bad.json").write_bytes(content)
    result = cli("show", tmp_path / "bad.json")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert complaint in result.stderr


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
