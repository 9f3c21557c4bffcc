"""Source lines, locals, and the tools that read a traceback."""

import dataclasses
import io
import linecache
import logging
import os
import pdb
import pickle
import sys
import traceback
import zipfile
from types import SimpleNamespace, TracebackType
from unittest import mock

import pytest
from helpers import (
    caught,
    debug,
    elsewhere,
    import_source,
    isolated,
    printed,
    raised,
    text_of,
    through_dumps,
    through_pickle,
)
from systems import WINDOWS

import safe_exc

SOURCE = "def work(rows):\n    total = 0\n    return total + rows[{key!r}]\n"


def failure_from(folder, key, name="job"):
    module = import_source(folder, name, SOURCE.format(key=key))
    del sys.modules[name]
    return caught(module.work, {})


def last_frame(exc):
    return traceback.extract_tb(exc.__traceback__)[-1]


def print_all(*stored):
    return [printed(exc) for exc in [safe_exc.loads(data) for data in stored]]


def test_receiver_lacks_the_file(tmp_path):
    exc = failure_from(tmp_path, "price")
    text, data = printed(exc), safe_exc.dumps(exc)
    (tmp_path / "job.py").unlink()
    assert elsewhere(print_all, data) == [text]


def test_each_other_version_gets_one_suffix_and_local_tracebacks_are_unchanged(tmp_path):
    stored = [safe_exc.dumps(failure_from(tmp_path, key)) for key in ("one", "three", "one")]
    local = failure_from(tmp_path, "the local one")
    before = printed(local)
    frames = [last_frame(safe_exc.loads(data)) for data in stored]
    assert [frame.line[-7:] for frame in frames] == ["['one']", "three']", "['one']"]
    assert frames[0].filename == frames[2].filename != frames[1].filename
    assert frames[0].filename.startswith(f"{tmp_path / 'job.py'} [remote ")
    assert printed(local) == before


def test_two_versions_of_a_file_that_the_receiver_lacks(tmp_path):
    stored = [safe_exc.dumps(failure_from(tmp_path, key)) for key in ("one", "three")]
    (tmp_path / "job.py").unlink()
    first, second = elsewhere(print_all, *stored)
    assert "rows['one']" in first
    assert "rows['three']" in second


def test_file_edited_between_two_loads(tmp_path):
    data = safe_exc.dumps(failure_from(tmp_path, "old"))
    assert last_frame(safe_exc.loads(data)).filename == str(tmp_path / "job.py")
    failure_from(tmp_path, "edited")
    assert "rows['old']" in printed(safe_exc.loads(data))


def test_file_that_appears_later_prints_its_own_lines(tmp_path):
    data = safe_exc.dumps(failure_from(tmp_path, "remote"))
    (tmp_path / "job.py").unlink()
    linecache.clearcache()
    held = safe_exc.loads(data)
    assert "rows['remote']" in printed(held)
    assert "rows['local']" in printed(failure_from(tmp_path, "local"))
    assert "rows['remote']" in printed(safe_exc.loads(data))


def test_lines_come_back_after_linecache_is_cleared(tmp_path):
    data = safe_exc.dumps(failure_from(tmp_path, "price"))
    (tmp_path / "job.py").unlink()
    for _ in range(2):
        linecache.clearcache()
        assert "rows['price']" in printed(safe_exc.loads(data))


@pytest.mark.parametrize("name", ["<cell-1>", "/no/such/kernel/123.py"])
def test_notebook_cell(name):
    source, cell = SOURCE.format(key="cell"), {}
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), cell)
    (text,) = elsewhere(print_all, safe_exc.dumps(caught(cell["work"], {})))
    assert "return total + rows['cell']" in text
    assert (f'"{name}"' in text) == name.endswith(".py")


@isolated
def test_module_in_a_zip_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        archive.writestr("zipped.py", SOURCE.format(key="z") + "def other():\n    1 / 0\n")
    sys.path.append(str(tmp_path / "app.zip"))
    import zipped

    data = safe_exc.dumps(caught(zipped.work, {}))
    linecache.clearcache()
    held = safe_exc.loads(data)
    assert "rows['z']" in printed(held)
    assert "1 / 0" in printed(caught(zipped.other))


def received_from(filename, source="x\n"):
    document = safe_exc.to_dict(caught(int, "x"))
    document["exceptions"][0]["frames"] = [
        {"file": filename, "function": "f", "line": 1, "source": source}
    ]
    return safe_exc.from_dict(document)


@pytest.mark.parametrize("filename", ["/srv/App/job.py", r"C:\App\job.py", "a/../job.py", "<cell>"])
def test_pdb_shows_the_line_however_the_file_is_spelt(filename):
    assert "-> x" in debug(received_from(filename))


def test_two_names_that_pdb_takes_for_one_keep_their_own_lines():
    first, second = received_from("gone/job.py", "one\n"), received_from("./gone/job.py", "two\n")
    assert ("-> one" in debug(first), "-> two" in debug(second)) == (True, True)


@pytest.mark.skipif(not WINDOWS, reason="only there does a path lead to another host")
@pytest.mark.parametrize("filename", [r"\\localhost\app\job.py", "//localhost/app/other.py"])
def test_file_on_another_host_is_not_looked_for(filename):
    with mock.patch("os.stat", wraps=os.stat) as stat:
        got = received_from(filename)
        assert f'{filename}", line 1, in f\n    x\n' in printed(got)
        assert "-> x" in debug(got)
    assert [call for call in stat.mock_calls if str(call.args[0]).startswith(("\\\\", "//"))] == []
    assert safe_exc.to_dict(got)["exceptions"][0]["frames"][0]["file"] == filename


def test_equal_code_in_two_files_keeps_its_file(tmp_path):
    for name in ("first", "second"):
        got = through_dumps(failure_from(tmp_path, "k", name))
        assert last_frame(got).filename.endswith(f"{name}.py")


def test_far_line_and_wide_column(tmp_path):
    source = "def work():\n" + "\n" * 70_000 + f"    return {'1 + ' * 60}None\n"
    exc = caught(import_source(tmp_path, "far", source).work)
    assert printed(through_dumps(exc)) == printed(exc)


def test_traceback_made_by_hand():
    frame = raised(KeyError()).__traceback__.tb_frame
    exc = KeyError().with_traceback(TracebackType(None, frame, -1, 3))
    assert printed(through_dumps(exc)) == printed(exc)


def test_clearing_the_frames_of_one_failure_does_not_harm_the_next():
    exc = caught(int, "x")
    traceback.clear_frames(through_dumps(exc).__traceback__)
    assert printed(through_dumps(exc)) == printed(exc)


@dataclasses.dataclass
class Settings:
    host: str
    password: str


def with_locals(count):
    secret = "hunter" + "2"
    dbPassword = API_KEY = secret  # noqa: F841
    config = {"retries": 3, "http": {"Authorization": secret}, "pairs": [("Cookie", secret)]}  # noqa: F841
    settings, url = Settings("db", secret), f"postgres://ann:{secret}@db/app"  # noqa: F841
    huge, max_tokens = list(range(10**6)), 512  # noqa: F841
    raise KeyError(count)


def locals_of(exc):
    return list(traceback.walk_tb(exc.__traceback__))[-1][0].f_locals


def test_no_local_or_global_travels_by_default():
    exc = caught(with_locals, 1)
    assert b"hunter2" not in safe_exc.dumps(exc)
    frame = list(traceback.walk_tb(through_dumps(exc).__traceback__))[-1][0]
    assert (dict(frame.f_locals), "Settings" in frame.f_globals) == ({}, False)


@pytest.mark.parametrize(
    "send",
    [
        lambda: through_dumps(caught(with_locals, 1), locals=True),
        lambda: safe_exc.from_dict(safe_exc.to_dict(caught(with_locals, 1), locals=True)),
        lambda: through_dumps(
            through_pickle(caught(safe_exc.entrypoint(locals=True)(with_locals), 1))
        ),
    ],
)
def test_locals_are_bounded_and_masked(send):
    got = send()
    values = locals_of(got)
    assert (values["count"], repr(values["count"]), values["max_tokens"]) == ("1", "1", "512")
    assert "'retries': 3" in values["config"]
    assert "host='db'" in values["settings"]
    assert max(map(len, values.values())) <= 200
    assert b"hunter2" not in safe_exc.dumps(got)
    assert "locals" not in str(
        [r["frames"][-1].keys() for r in safe_exc.to_dict(got)["exceptions"]]
    )


def test_frame_with_locals_is_not_shared():
    first, second = (through_dumps(caught(with_locals, n), locals=True) for n in (1, 2))
    bare = through_dumps(caught(with_locals, 3))
    assert [locals_of(exc).get("count") for exc in (first, second, bare)] == ["1", "2", None]


class TestTools:
    @pytest.fixture(params=["same file", "no file", "other version"])
    def received(self, request, tmp_path):
        data = safe_exc.dumps(failure_from(tmp_path, "price"), locals=True)
        if request.param == "no file":
            (tmp_path / "job.py").unlink()
        elif request.param == "other version":
            (tmp_path / "job.py").write_text("# Rewritten.\n" * 5)
        linecache.clearcache()
        return safe_exc.loads(data)

    def test_logging(self, received, caplog):
        logging.getLogger(__name__).error("failed", exc_info=received)
        assert "return total + rows['price']" in caplog.text

    def test_pdb(self, received, monkeypatch, capsys):
        monkeypatch.setattr(sys, "stdin", io.StringIO("where\np total\nlist\nup\ncontinue\n"))
        pdb.post_mortem(received.__traceback__)
        out = capsys.readouterr().out
        assert "-> return total + rows['price']" in out
        assert "(Pdb) 0\n" in out
        assert "***" not in out

    def test_pytest_report(self, received):
        report = str(
            pytest.ExceptionInfo.from_exception(received).getrepr(showlocals=True, funcargs=True)
        )
        assert (
            ">       return total + rows['price']" in report
            or ">   return total + rows['price']" in report
        )
        assert "total      = 0" in report

    def test_rich(self, received):
        from rich.console import Console
        from rich.traceback import Traceback

        console = Console(file=io.StringIO(), width=200)
        info = type(received), received, received.__traceback__
        console.print(Traceback.from_exception(*info, show_locals=True))
        out = console.file.getvalue()
        assert "in work" in out
        assert "return total + rows['price']" in out
        assert "KeyError: 'price'" in out

    def test_sentry(self, received):
        from sentry_sdk.utils import event_from_exception

        event, _ = event_from_exception(received)
        frame = event["exception"]["values"][0]["stacktrace"]["frames"][-1]
        assert (frame["function"], frame["module"], frame["lineno"]) == ("work", "job", 3)
        assert frame["context_line"].strip() == "return total + rows['price']"
        assert frame["vars"]["total"] == "0"


def test_each_load_looks_at_the_file_again(tmp_path):
    exc = failure_from(tmp_path, "price")
    exc.__cause__ = caught(throw_again, exc.__traceback__)
    data = pickle.dumps(safe_exc.sanitize(exc))
    assert "[remote" not in printed(pickle.loads(data))
    (tmp_path / "job.py").write_text("# Rewritten.\n" * 5)
    assert printed(pickle.loads(data)).count("return total + rows['price']") == 2


def throw_again(tb):
    raise ValueError().with_traceback(tb)


def test_one_instruction_that_claims_two_lines():
    real, tb = raised(KeyError()).__traceback__, None
    for line in 7, 9, 7:
        tb = TracebackType(tb, real.tb_frame, real.tb_lasti, line)
    got = through_dumps(KeyError().with_traceback(tb))
    assert [line for _, line in traceback.walk_tb(got.__traceback__)] == [7, 9, 7]


def test_suggestion_follows_the_names_of_each_failure_at_one_place():
    code = compile("def run(self): return totl", "<job>", "exec")

    def last_lines(holder, **names):
        exec(code, names)
        exc = caught(names["run"], holder)
        return [text_of(each).splitlines()[-1] for each in (exc, through_dumps(exc))]

    with_attribute = SimpleNamespace(totl=1)
    cases = [(None, {"total": 1}), (None, {"toll": 1}), (with_attribute, {"toll": 1}), (None, {})]
    for holder, names in cases * 2:
        here, there = last_lines(holder, **names)
        assert here == there
    if sys.version_info >= (3, 12):
        assert "'self.totl'" in last_lines(with_attribute)[1]
