"""The examples in the docs run, and print what the docs say that they print."""

import doctest
import inspect
import os
import re
import shlex
import socket

import dying
import pytest
from celery_worker import running_worker
from docutils import nodes
from helpers import ROOT, isolated, python, succeeds
from pages import blocks, parse, scripts, write_files

import safe_exc
import safe_exc.testing

PAGES = [ROOT / "README.rst", *sorted((ROOT / "docs").glob("*.rst"))]
# By the title of their section, the examples that need more than the core.
MARKS = dict.fromkeys(["joblib", "Dask", "submitit", "anyio"], pytest.mark.full)
MARKS.update(Ray=pytest.mark.slow, Spark=pytest.mark.heavy)
MARKS["Queues and launchers"] = pytest.mark.heavy


def assert_prints(result, expected):
    output = succeeds(result)
    assert doctest.OutputChecker().check_output(expected, output, doctest.ELLIPSIS), output


def script_cases():
    for page in PAGES:
        for title, source, output in scripts(page):
            if title != "Celery":  # It needs a worker, and has a test of its own.
                marks = [MARKS[title]] if title in MARKS else []
                yield pytest.param(page, source, output, id=f"{page.stem}: {title}", marks=marks)


@pytest.mark.parametrize(("page", "source", "output"), list(script_cases()))
def test_script_prints_what_follows_it(page, source, output, tmp_path):
    write_files(page, tmp_path)
    (tmp_path / "example.py").write_text(source)
    output = output.replace("died of SIGSEGV (a segmentation fault)", dying.BY_SEGFAULT)
    assert_prints(python("example.py", cwd=tmp_path, engine=True), output)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if ">>>" in page.read_text("utf-8")], ids=lambda page: page.stem
)
def test_interactive_examples(page):
    assert "Test passed" in succeeds(python("-m", "doctest", "-v", "-o", "ELLIPSIS", page))


@pytest.mark.full
@isolated(engine=True)
def test_celery_recipe(tmp_path):
    page = ROOT / "docs" / "engines.rst"
    ((_, client, output),) = [script for script in scripts(page) if script[0] == "Celery"]
    write_files(page, tmp_path)
    (tmp_path / "client.py").write_text(client)
    os.environ.update(SAFE_EXC_FOLDER=str(tmp_path), SAFE_EXC_SERIALIZER="json")
    with running_worker("tasks", cwd=tmp_path):
        assert_prints(python(tmp_path / "client.py"), output)


@pytest.mark.parametrize("page", [PAGES[0], ROOT / "docs" / "fleet.rst"], ids=["README", "fleet"])
def test_commands_print_what_follows_them(page, tmp_path):
    write_files(page, tmp_path)
    session = next(text for language, text, _ in blocks(page) if language == "console")
    commands = re.findall(r"^\$ (SAFE_EXC=1 )?python (.*)\n([^$]*)", session, re.M)
    assert len(commands) == session.count("$")
    for switch, args, output in commands:
        variables = {"SAFE_EXC": "1" if switch else ""}
        result = python(*args.split(), cwd=tmp_path, variables=variables)
        if "Traceback" in session:  # Each of these commands ends in one.
            assert result.returncode == 1
            # Python 3.10 prints the module of a script's own class.
            result.returncode, result.stdout = 0, result.stderr.replace("__main__.", "")
        assert_prints(result, output)


def test_from_the_variables_to_the_summary_and_a_prompt(tmp_path):
    def alike_anywhere(text):
        text = re.sub(f"(?i){re.escape(f'{tmp_path}{os.sep}')}", "/srv/app/", text)
        text = text.replace("(Pdb) p image\n", "(Pdb) ")
        text = re.sub(rf"(?<= )(?:node-7|{re.escape(socket.gethostname())})(?=[ ,])", "host", text)
        return " ".join(re.sub(r"pid \d+|\S+T[\d:]+Z|'id': \d+", "_", text).split())

    write_files(page := ROOT / "docs" / "fleet.rst", tmp_path)
    *_, session = (text for language, text, _ in blocks(page) if language == "console")
    (export, _), *commands = re.findall(r"(?m)^\$ (.*)\n([^$]*)", session)
    variables = dict(each.split("=", 1) for each in shlex.split(export)[1:])
    for command, output in commands:
        result = python(*command.split()[1:], cwd=tmp_path, variables=variables, stdin=b"p image\n")
        result.stdout = alike_anywhere(result.stdout)
        assert_prints(result, alike_anywhere(output) + "...")


def test_steps_to_a_pdb_prompt(tmp_path):
    page = ROOT / "docs" / "debugging.rst"
    write_files(page, tmp_path)
    (session,) = [text for language, text, _ in blocks(page) if language == "console"]
    typed = "".join(re.findall(r"\(Pdb\) (.*\n)", session)).encode()
    for program, *args in (line.split() for line in re.findall(r"^\$ (.*)", session, re.M)):
        if program == "rm":
            (tmp_path / args[0]).unlink()
        else:
            result = python(*args, cwd=tmp_path, stdin=typed)
    expected = re.sub(r"\(Pdb\) .*\n", "(Pdb) ", session[session.index("(Pdb)") :])
    assert_prints(result, f"...{expected}...")


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.rst"], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for reference in parse(page).findall(nodes.reference):
        name, _, anchor = reference["refuri"].partition("#")
        target = page.parent / name
        assert target.is_file(), name
        assert not anchor or anchor in parse(target).ids, reference["refuri"]


def test_readme_lists_every_page():
    listed = {reference["refuri"] for reference in parse(PAGES[0]).findall(nodes.reference)}
    assert listed >= {f"docs/{page.name}" for page in PAGES[1:]}


@pytest.mark.parametrize(
    "module",
    [safe_exc, safe_exc.testing, safe_exc.integrations],
    ids=lambda module: module.__name__,
)
def test_every_public_name_has_a_docstring_and_its_arguments_in_the_reference(module):
    terms = [term.astext() for term in parse(ROOT / "docs" / "reference.rst").findall(nodes.term)]
    entries = {term.partition("(")[0]: re.findall(r"(?<=[( *])\w+", term) for term in terms}
    for name in module.__all__:
        obj = getattr(module, name)
        assert obj.__doc__, name
        has_arguments = inspect.isfunction(obj) or obj is safe_exc.Policy
        parameters = list(inspect.signature(obj).parameters) if has_arguments else []
        assert entries[name] == parameters


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "last"),
    [
        (["run.py", "--quick"], "Kept after"),
        (["everyday.py", "--quick"], "Mean"),
        (["real.py", "--quick", "jsonschema.tests.test_validators"], "install"),
        (["logs.py", "--quick"], "Log of"),
        (["fidelity.py"], "safe_exc"),
        (["diagnose.py"], "- "),
        (["culprits.py", "--quick"], "Integers"),
        (["crashes.py", "--quick"], "crashes=True"),
        (["pool.py", "--quick"], "own_reducer"),
    ],
)
def test_benchmark_runs(command, last):
    output = succeeds(python(ROOT / "benchmarks" / command[0], *command[1:], engine=True))
    assert output.splitlines()[-1].strip().startswith(last)
