"""``show`` finds failures wherever they are."""

import gzip
import json
import os
import socket
import subprocess
import sys

import pytest
from failures import classic, os_error
from helpers import caught, printed, python, succeeds

import safe_exc
from safe_exc._cli import main

FAILURE, OTHER = caught(classic), caught(os_error)
DOCUMENT = safe_exc.to_dict(FAILURE)
LINE, TEXT = json.dumps(DOCUMENT), printed(FAILURE)
SHOWN = f"Raised on {socket.gethostname()}, pid {os.getpid()}\n{TEXT}"


@pytest.fixture
def show(tmp_path, capsys):
    """Gives the exit status, standard output and standard error."""

    def run(*contents, flags=()):
        paths = [tmp_path / f"file{n}" for n in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            if content is not None:
                path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return main(["show", *flags, *map(str, paths)]), *capsys.readouterr()

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_json_lines_as_people_save_them(show, encoding):
    assert show(f"\r\n{LINE}\r\n\r\n{LINE}".encode(encoding)) == (0, f"{SHOWN}\n{SHOWN}", "")


def test_standard_input():
    result = python("-m", "safe_exc", "show", "-", stdin=gzip.compress(LINE.encode()))
    assert succeeds(result) == SHOWN


def test_wildcards_are_expanded_where_no_shell_has(tmp_path, capsys):
    (folder := tmp_path / "run[1]").mkdir()
    for name in "a.log", "b.log", "c.txt":
        (folder / name).write_text(TEXT)
    for pattern, count in ("*.log", 2), ("?.txt", 1), (os.path.join("..", "run*"), 3):
        assert main(["show", str(folder / pattern)]) == 0
        assert capsys.readouterr().out.count(TEXT) == count
    assert main(["show", str(folder / "*.json"), str(folder / "a.log")]) == 1
    out, err = capsys.readouterr()
    assert (out, err.rpartition(os.sep)[2]) == (TEXT, "*.json: no file matches this pattern\n")


@pytest.mark.parametrize("text", [TEXT, TEXT * 200, f"{TEXT}{LINE[:-9]}\n"], ids=range(3))
def test_closed_pipe_ends_it_quietly(text):
    command = [sys.executable, "-m", "safe_exc", "show", "-"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as process:
        process.stdout.close()
        process.stdout = None
        assert (process.communicate(text.encode(), 60)[1], process.returncode) == (b"", 1)


CELERY = {"status": "FAILURE", "result": {"exc_type": "X", "safe_exc": DOCUMENT}, "traceback": TEXT}


@pytest.mark.parametrize(
    "content",
    [
        f"[{LINE}]\x1a",
        json.dumps(DOCUMENT, indent=2),
        json.dumps(DOCUMENT, indent=0, sort_keys=True),
        json.dumps(CELERY),
        json.dumps({"jobs": [{"ok": True}, CELERY]}, indent="\t"),
        json.dumps({"payload": json.dumps(CELERY)}),
        json.dumps(LINE),
        f'09:00 INFO {{"a": 1}} {{ it\'s "odd\n09:01 ERROR user="ann failure={LINE} done\nbye {{',
        f"ERROR failed: {json.dumps(DOCUMENT, indent=2)} (attempt 2)\nINFO next",
        b"caf\xe9\n" + LINE.encode(),
    ],
    ids=range(10),
)
def test_document_is_found_once(show, content):
    assert show(content) == (0, SHOWN, "")


@pytest.mark.parametrize(
    "content",
    [
        f"INFO start\n{TEXT}INFO end\n",
        json.dumps({"level": "error", "exc_info": TEXT}),
        json.dumps({"event": {"lines": TEXT.splitlines()}}, indent=2),
        "".join(json.dumps({"log": line}) + "\n" for line in TEXT.splitlines(keepends=True)),
        gzip.compress(TEXT.encode()),
    ],
    ids=range(5),
)
def test_printed_traceback_is_found_once(show, content):
    assert show(content) == (0, TEXT, "")


def test_failures_come_in_order_from_several_files(show):
    records = json.dumps({"a": {"doc": DOCUMENT}, "b": {"text": printed(OTHER)}})
    status, out, _ = show(f"{printed(OTHER)}{LINE}\n{TEXT}", "nothing here\n", records)
    assert (status, out) == (0, "\n".join([printed(OTHER), SHOWN, TEXT, SHOWN, printed(OTHER)]))


@pytest.mark.parametrize(
    ("damaged", "complaint"),
    [
        (LINE[:50], "line 2, column 51: not JSON"),
        (LINE[:-1], "line 2, column"),
        (LINE.replace('"frames"', '"lost"'), "line 2: exceptions[0].frames: this field is missing"),
        (LINE.replace("no such", "caf\udce9"), "line 2: not valid UTF-8"),
    ],
    ids=range(4),
)
def test_damaged_document_hides_nothing_after_it(show, damaged, complaint):
    status, out, err = show(f"{LINE}\n{damaged}\n{LINE}\n".encode(errors="surrogateescape"))
    assert (status, out, err.count("\n")) == (1, f"{SHOWN}\n{SHOWN}", 1)
    assert complaint in err


def test_gzip_file_that_is_still_being_written(show):
    status, out, err = show(gzip.compress(f"{LINE}\n{os.urandom(50_000).hex()}".encode())[:-20])
    assert (status, out, "the rest cannot be read" in err) == (1, SHOWN, True)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "No such file"),
        (b" \n", "it is empty"),
        (b"{}\nINFO fine", "no failure was found"),
        (b'{"a": "caf\xe9"}', "line 1: the file is not valid UTF-8"),
        (b"[" * 1_000_000, "line 1"),
        (b'{"safe_exc":' * 100_000, "line 1"),
        (safe_exc.dumps(FAILURE), "bytes from safe_exc.dumps()"),
    ],
    ids=range(7),
)
def test_one_line_for_a_bad_file(show, content, complaint):
    status, out, err = show(content)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert complaint in err


def test_control_characters_are_escaped(show):
    data = safe_exc.to_dict(caught(exec, "raise ValueError('\\x1b[2J\\r\\x9b\\u202e\\ud800 é')"))
    data["exceptions"][0]["frames"][0]["function"] = "f\nForged"
    data["exceptions"][0]["origin"]["host"] = "a\nb"
    out = show(json.dumps(data))[1]
    assert out.endswith("ValueError: \\x1b[2J\\r\\x9b\\u202e\\ud800 é\n")
    assert "in f\\nForged" in out
    assert out.startswith("Raised on a\\nb, ")


def test_summary_has_one_row_for_each_fingerprint(show):
    elsewhere = LINE.replace(json.dumps(socket.gethostname()), '"node-2"')
    log = f"{printed(OTHER)}{LINE}\n{TEXT}{elsewhere}\n"
    status, out, _ = show(log, flags=["--summary", "--json"])
    first, second = json.loads(out)
    assert (status, second["count"], second["class"]) == (0, 1, "FileNotFoundError")
    assert first.pop("place").endswith(" in classic")
    assert first == {
        "count": 3,
        "class": "LookupError",
        "message": "no such shard",
        "hosts": sorted(["node-2", socket.gethostname()]),
        "tasks": [],
        "first": None,
        "last": None,
        "fingerprint": safe_exc.fingerprint(FAILURE),
    }
    heading, row, _ = show(log, flags=["--summary"])[1].splitlines()
    assert (heading.split()[0], row.split()[:2]) == ("count", ["3", "LookupError"])


def test_summary_shows_progress_only_on_a_terminal(show, monkeypatch):
    monkeypatch.setattr("safe_exc._cli.failures._SECONDS_BETWEEN_UPDATES", 0)
    assert show(TEXT, flags=["--summary"])[2] == ""
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    *_, last, blank, rest = show(TEXT, flags=["--summary"])[2].split("\r")
    assert last.endswith("MB (100%)")
    assert (last.isprintable(), blank, rest) == (True, " " * len(last), "")


def test_line_that_is_cut_off_inside_a_string_hides_nothing_after_it(show):
    cut = json.dumps({"body": json.dumps([{"id": n} for n in range(50_000)])})[:-20]
    status, shown, _ = show(f"{cut}\n{LINE}\n")
    assert (status, shown.count("LookupError: no such shard")) == (0, 1)


def test_says_what_looks_like_a_traceback_and_gave_none(show):
    squashed, quiet = " ".join(TEXT.split()).replace('"', "&quot;"), "INFO fine\n" * 5000
    status, out, err = show(f"{quiet}{squashed}\n{quiet}{TEXT}INFO ok\n{squashed}\n{squashed}\n")
    last = 10_003 + TEXT.count("\n")
    assert (status, out, err.count("\n")) == (1, TEXT, 1)
    assert f"line 5001, line {last}: 3 lines look like a traceback, but could not" in err
    status, _, err = show(f"{squashed}\n{quiet}" * 8)
    assert (status, err.count("\n"), "line 20005 and 3 more: 8 lines" in err) == (1, 1, True)


def test_stack_that_was_logged_is_no_failure_and_no_fault(show):
    stack = 'INFO slow\nStack (most recent call last):\n  File "a.py", line 1, in f\n    go()\n'
    assert show(f"{stack}INFO next\n{TEXT}") == (0, TEXT, "")


def test_says_when_it_kept_lines_apart(show):
    status, out, err = show(f"INFO start\n{TEXT}\nretrying\n", flags=["--json"])
    assert (status, json.loads(out)[0]["message"]) == (0, "no such shard")
    assert "line 2: the text does not say" in err


def test_text_and_its_line_of_data_count_once(show):
    packed = safe_exc.integrations.pack_text(FAILURE, TEXT)
    for log in packed, json.dumps({"error": packed}):
        assert show(log) == (0, SHOWN, "")
    assert show(safe_exc.integrations.pack_text(FAILURE, "it failed")) == (0, SHOWN, "")
    status, shown, complaint = show(packed.replace('"version": 1', '"version": "one"'))
    assert (status, shown, "its line of data is damaged" in complaint) == (1, TEXT, True)


@pytest.mark.parametrize("indent", [0, 2, "\t"])
def test_document_deep_in_a_long_object(show, indent):
    record = {"text": TEXT, "rows": [{"id": n} for n in range(100)], "failure": DOCUMENT}
    for order in record, dict(sorted(record.items(), key=lambda item: item[0] != "rows")):
        assert show("INFO fine\n" * 5000 + json.dumps(order, indent=indent)) == (0, SHOWN, "")


def test_frame_keeps_the_name_of_its_file_though_ours_differs(show):
    text = f'Traceback (most recent call last):\n  File "{__file__}", line 1, in f\nKeyError\n'
    assert show(text) == (0, text, "")


def test_failure_is_shown_while_the_pipe_is_still_open():
    command = [sys.executable, "-u", "-m", "safe_exc", "show", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write((TEXT + "INFO fine\n" * 40).encode())
        process.stdin.flush()
        expected = TEXT.replace("\n", os.linesep)
        assert process.stdout.read(len(expected)).decode() == expected


def test_command_imports_nothing_from_the_folder_that_it_reads(tmp_path):
    (tmp_path / "gzip.py").write_text("raise SystemExit('imported')")
    (tmp_path / "app.log").write_text(TEXT)
    command = "import sys; del sys.path[0]; from safe_exc._cli import script; script()"
    assert succeeds(python("-c", command, "show", "app.log", cwd=tmp_path)) == TEXT
