"""``show`` and ``debug`` on the log of failures."""

import json
import pickle
import socket

import pytest
from helpers import TESTS, caught, python, raised, records_in, succeeds, text_of

import safe_exc
from safe_exc._cli import main
from safe_exc.integrations import log_failure, wrap

HOST = socket.gethostname()


def resize(row):
    return {}[row]


@pytest.fixture
def folder(tmp_path):
    with safe_exc.install(log=tmp_path / "log" / "node"):
        for row in range(25):
            log_failure(caught(resize, row), labels={"task": f"resize-{row % 2}"})
        log_failure(raised(OSError("no disk")), labels={"task": "save"})
    return tmp_path / "log"


@pytest.fixture
def show(capsys):
    return lambda *args: (main(["show", *map(str, args)]), *capsys.readouterr())


def test_summary(folder, show):
    status, out, err = show("--json", folder)
    first, second = json.loads(out)
    times = sorted(each["time"] for each in records_in(folder / "node") if "Key" in each["class"])
    assert (status, err, first["count"], second["count"]) == (0, "", 25, 1)
    assert (first["hosts"], first["tasks"]) == ([HOST], ["resize-0", "resize-1"])
    assert (first["first"], first["last"]) == (times[0], times[-1])
    assert (second["class"], second["message"]) == ("OSError", "no disk")
    heading, row, _ = (line.split() for line in show("--summary", folder)[1].splitlines())
    assert heading[-5:] == ["hosts", "tasks", "first", "last", "fingerprint"]
    assert row[-4:] == [
        "resize-0,resize-1",
        f"{times[0][:19]}Z",
        f"{times[-1][:19]}Z",
        first["fingerprint"],
    ]


def test_show(folder, show):
    status, out, _ = show(folder)
    assert (status, out.count("\nKeyError: "), out.count(f"Z\nRaised on {HOST}")) == (0, 20, 21)
    assert out.endswith("The log has only a count for 5 more, which --summary includes.\n")


@pytest.mark.parametrize(
    "around",
    [
        lambda line: f"2027-01-01 10:00:00 web-1 | {line}",
        lambda line: json.dumps(
            {"log": line + "\n", "stream": "stderr", "time": "2027-01-01T10:00:00Z"}
        ),
        lambda line: json.dumps({"message": line}),
        lambda line: "all is well\n" * 600 + line,
    ],
)
def test_records_in_a_containers_log(folder, show, around):
    lines = [around(json.dumps(each, separators=",:")) for each in records_in(folder / "node")]
    (file := folder.parent / "container.log").write_text("\n".join(lines) + "\n")
    status, out, err = show("--json", file)
    assert (status, err, [row["count"] for row in json.loads(out)]) == (0, "", [25, 1])


def test_a_failure_that_is_logged_and_printed_counts_once(tmp_path, show):
    with safe_exc.install(log=tmp_path):
        local = caught(resize, 1)
        received = pickle.loads(pickle.dumps(wrap(local, labels={"task": "resize"})))
    for text in text_of(received), text_of(local):
        (tmp_path / "app.log").write_text(text + text_of(received).replace(HOST, "other-node"))
        (row,) = json.loads(show("--json", tmp_path)[1])
        assert (row["count"], {*row["hosts"]}, row["tasks"]) == (
            2,
            {HOST, "other-node"},
            ["resize"],
        )


@pytest.mark.parametrize(
    ("change", "problem", "count"),
    [
        ({"version": 2}, "reads version 1 of the log, not 2", 0),
        ({"count": "many"}, 'a bad "count"', 0),
        ({"count": -5}, 'a bad "count"', 0),
        ({"failure": {"format": "safe_exc"}}, "line 1: ", 1),
    ],
)
def test_damaged_record(folder, show, change, problem, count):
    (file := folder.parent / "a.log").write_text(
        json.dumps(records_in(folder / "node")[0] | change)
    )
    status, out, err = show("--json", file)
    assert (status, problem in err, len(json.loads(out))) == (1, True, count)


def test_what_a_release_logged_opens_whole(show):
    """Never rewrite that sample."""
    (row,) = json.loads(show("--json", TESTS / "samples" / "log-1")[1])
    assert (row["count"], row["hosts"], row["tasks"]) == (12, ["node-7"], ["resize"])
    assert (row["place"], row["message"]) == ("/srv/app/nightly.py:4 in resize", "'width'")
    assert show(TESTS / "samples" / "log-1")[1].count('    return image["width"] // 2') == 10


def test_empty_folder(tmp_path, show):
    assert show(tmp_path) == (1, "", f"safe_exc show: {tmp_path}: this folder has no files\n")


def test_debug(folder, show):
    def debug(*options):
        return python("-m", "safe_exc", "debug", folder, *options, stdin=b"where\n")

    bug = json.loads(show("--json", folder)[1])[0]["fingerprint"]
    assert "-> return {}[row]\n(Pdb)" in succeeds(debug("--fingerprint", bug[:6].upper()))
    assert "KeyError: " in succeeds(debug("--fingerprint", bug, "--number", 20))
    assert "the last is number 20" in debug("--fingerprint", bug, "--number", 21).stderr
    assert "no whole failure with the fingerprint xyz" in debug("--fingerprint", "xyz").stderr
