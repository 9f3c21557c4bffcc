"""Other tools' tracebacks, however a log has wrapped them."""

import io
import json
import re
import signal

import pytest
from failures import classic
from helpers import ExceptionGroup, caught, frame_names, python, raised, text_of
from reading import SAMPLES, read
from rich.console import Console
from rich.traceback import Traceback

from safe_exc import RemoteError, WorkerDied, fingerprint, from_text
from safe_exc._text.log import _may_matter
from safe_exc._text.printers import PRINTERS

ORDER = "SoldOut", "nut is sold out in Leeds", "16 in order"
COUNTS = "two counts differ:\nbolt 4 against 5\nnut 9 against 7"
AUDIT = "ValueError", COUNTS, "22 in audit"
# Where a note prints like any other line, nothing tells it from the message.
AUDIT_AND_NOTE = "ValueError", f"{COUNTS}\nin aisle 3", "22 in audit"
WORDY = f"the supplier said that {'the next delivery is late, ' * 6}and hung up"
SPIN = "RecursionError", "maximum recursion depth exceeded", "30 in spin"
GROUP = "ExceptionGroup", "restock failed (2 sub-exceptions)", "40 in several"
RULE = "SyntaxError", "invalid syntax", "44 in bad_rule"
WEIGH = "ZeroDivisionError", "division by zero", "48 in weigh"
DIFF = "assert [4] == [5]\n\n  At index 0 diff: 4 != 5\n  Use -v to get more diff"
COUNT = "AssertionError", DIFF, "11 in test_count"
LOST = "WorkerLostError", "Worker exited prematurely: signal 9 (SIGKILL) Job: 0."
STACK = "RemoteError", "The process printed its stack: Timeout (0:00:00.100000)!", "3 in wait"
EXPECTED = {
    "aws_lambda/function.log": [AUDIT],
    "aws_lambda/reply.json": [AUDIT],
    "dask/worker-and-client.log": [ORDER],
    "dask/worker.log": [ORDER],
    "django/mail.log": [AUDIT_AND_NOTE],
    "django/page.log": [ORDER],
    "engines/aiomultiprocess.log": [("KeyError", "'nut'", "4 in take")],
    "engines/celery-lost-worker.log": [(*LOST, "1367 in mark_as_worker_lost")],
    "engines/celery.log": [ORDER, WEIGH],
    "engines/data-loader.log": [ORDER],
    "engines/spark-with-our-hook.log": [WEIGH],
    "engines/spark.log": [ORDER],
    "engines/torch-spawn.log": [ORDER],
    "exception_first/airflow-page.log": [ORDER],
    "exception_first/airflow-saved.log": [ORDER],
    "exception_first/azure.log": [AUDIT],
    "exception_first/dagster.log": [ORDER],
    "exception_first/sentry.log": [ORDER],
    "faulthandler/timeout.log": [STACK],
    "faulthandler/two-threads.log": [
        ("WorkerDied", "The process died: Segmentation fault", "519 in string_at")
    ],
    "ipython/colour.log": [ORDER],
    "ipython/context.log": [ORDER, AUDIT_AND_NOTE, SPIN, RULE, WEIGH],
    "ipython/plain.log": [ORDER, RULE, ("SyntaxError", "invalid syntax", None)],
    "ipython/verbose.log": [ORDER],
    "ipython/version-7.log": [ORDER, SPIN],
    "loguru/ascii.log": [ORDER],
    "loguru/default.log": [ORDER, GROUP],
    "notebook/saved.ipynb": [ORDER, AUDIT_AND_NOTE],
    "pytest/auto.log": [ORDER, COUNT, AUDIT_AND_NOTE, RULE, GROUP, WEIGH],
    "pytest/locals-in-colour.log": [ORDER],
    "pytest/short.log": [ORDER, COUNT],
    "pytest/version-6.log": [ORDER],
    "rich/console.log": [ORDER, AUDIT, ("RuntimeError", WORDY, "26 in wordy"), GROUP, RULE, SPIN],
    "rich/handler.log": [ORDER, AUDIT],
    "rich/narrow-with-locals.log": [ORDER],
    "rich/version-12.log": [ORDER],
    "structlog/frames-as-literals.txt": [ORDER, AUDIT, GROUP, RULE],
    "structlog/frames.jsonl": [ORDER, AUDIT, GROUP, RULE],
    "structlog/logfmt.txt": [ORDER, AUDIT_AND_NOTE, GROUP, RULE],
    "structlog/pairs.txt": [ORDER, AUDIT_AND_NOTE, GROUP, RULE],
    "unindented/chain.log": [ORDER],
    "unindented/group.log": [GROUP],
}
LOGS = [name for name in SAMPLES if name.endswith(".log")]
QUIET = "2026-03-01 09:00:00,120 INFO all is well\n" * 3000


def lines_in(text):
    return re.split("[\r\n]", text.removesuffix("\n"))


def pieces_of(line):
    return [line[n : n + 25] for n in range(0, len(line) or 1, 25)]


def in_docker(text):
    """Each line is cut into pieces, and the other stream comes between those."""
    records = [{"log": "starting\n", "stream": "stdout"}]
    for line in text.splitlines(keepends=True) if "\r" not in text else [text]:
        for piece in pieces_of(line) if "\r" not in line else [line]:
            records += {"log": piece, "stream": "stderr"}, {"log": "Tick\n", "stream": "stdout"}
    return "".join(json.dumps(record) + "\n" for record in records)


def in_cri(text):
    records = []
    for line in lines_in(text):
        *first, last = pieces_of(line)
        records += [f"stderr P {piece}" for piece in first]
        records += "stdout F   Tick", f"stderr F {last}"
    return "".join(f"2026-03-01T09:00:00.{n:09}Z {each}\n" for n, each in enumerate(records))


def in_syslog(text):
    joined = "#012".join(lines_in(text)).replace("\t", "#011").replace("\x1b", "#033")
    return f"Mar  1 09:00:00 node-1 job[7]: failed#012{joined}\nMar  1 09:00:01 node-1 cron: next\n"


def with_prefix(text):
    return "".join(
        f"2026-03-01T09:00:{n % 60:02}Z web-1 | {x}\n" for n, x in enumerate(lines_in(text))
    )


WRAPPERS = {
    "fence": lambda text: f"I get this:\n\n```text\n{text}```\n\nAny idea?\n",
    "quoted": lambda text: "".join(f"> {line}\n" for line in lines_in(text)) + "\nSame here.",
    "padded": lambda text: "".join(f"{line}  \n" for line in lines_in(text)),
    "prefix": with_prefix,
    "docker": in_docker,
    "cri": in_cri,
    "syslog": in_syslog,
    "Python's literal": lambda text: f"event='failed' output={text!r}\n",
    "JSON string": lambda text: json.dumps({"output": text}),
    "long log": lambda text: QUIET + text + QUIET,
}


@pytest.mark.parametrize("name", SAMPLES)
def test_sample(name):
    text = SAMPLES[name]
    assert read(text) == read(*text) == read(QUIET, text, QUIET) == EXPECTED[name]
    assert read(text * 2) == EXPECTED[name] * 2
    assert type(from_text(text.replace("\n", "\r\n"))).__name__ == EXPECTED[name][-1][0]


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("name", LOGS)
def test_sample_in_a_wrapper(name, wrapper):
    assert read(WRAPPERS[wrapper](SAMPLES[name])) == EXPECTED[name]


@pytest.mark.parametrize("name", LOGS)
def test_two_workers_print_it_at_once(name):
    mixed = "".join(f"[rank{n}]: {line}\n" for line in lines_in(SAMPLES[name]) for n in (0, 1))
    assert sorted(read(mixed), key=str) == sorted(EXPECTED[name] * 2, key=str)


@pytest.mark.parametrize("name", [name for name in SAMPLES if EXPECTED[name] == [ORDER]])
def test_chain_survives(name):
    got = from_text(SAMPLES[name])
    # Sentry and Airflow do not say whether it is a cause.
    cause = got.__context__ if "sentry" in name or "airflow" in name else got.__cause__
    is_lost = name == "dask/worker.log"  # That has no cause.
    if name == "django/page.log":  # That does not name the cause's class.
        cause.args = (str(cause).strip("'"),)
    assert cause is None if is_lost else (cause.args, frame_names(cause)[-1]) == (("nut",), "take")


@pytest.mark.parametrize("name", ["rich/console.log", "unindented/group.log"])
def test_members_of_a_group_survive(name):
    text = SAMPLES[name]
    end = re.search(r"SoldOut: nut.*│\n.*\n", text)  # Other failures follow in Rich's.
    inner, order = from_text(text[: end and end.end()]).exceptions
    assert (type(inner.exceptions[0]), frame_names(order)[-1]) == (ZeroDivisionError, "order")


def test_part_of_a_pytest_report():
    report = SAMPLES["pytest/auto.log"]
    entry = report[report.index("    def audit():") : report.index("stock.py:22: ValueError") + 24]
    assert read(f"This fails:\n{entry}What now?\n{entry}") == [AUDIT_AND_NOTE] * 2
    assert read("E   KeyError: 'nut'\n") == [("KeyError", "'nut'", None)]


def test_last_frames_of_ipythons():
    text = SAMPLES["ipython/verbose.log"].rpartition("Traceback (most recent call last)\n")[2]
    assert read(text) == read(text[text.index("File /") :]) == [ORDER]


@pytest.mark.parametrize("source", ["", "return\n", "Model\n", "self.n: int = 1\n", "f()\n^^^\n"])
@pytest.mark.parametrize("name", ["ValueError", "SoldOut", "error", "socket.timeout"])
@pytest.mark.parametrize("prefix", ["", "    ", "Mar  1 09:00:00 node-1 job[7]: "])
def test_unindented_source_is_not_taken_for_the_exception(source, name, prefix):
    text = f'Traceback (most recent call last):\nFile "a.py", line 1, in f\n{source}{name}: no\n'
    got = read("".join(prefix + line for line in text.splitlines(keepends=True)))
    assert got == [(name.rpartition(".")[2], "no", "1 in f")]


@pytest.mark.parametrize(
    "above", ["[ERROR] Retry: in 5 s\n", "[ERROR] Retry: soon\n[ERROR] ", "ERROR Compute Failed\n"]
)
@pytest.mark.parametrize(
    "exc",
    [
        ExceptionGroup("two", [KeyError(1)]),
        Exception("no disk"),
        BaseException("late(3)"),
        RuntimeError("see test_job.py:5: in test_job"),
        RuntimeError("it said\nat Cell In[2], line 1\nand E   KeyError: 1\nof __ job __"),
    ],
    ids=range(5),
)
def test_pythons_own_is_not_taken_for_another_tools(above, exc):
    text = text_of(raised(exc))
    log = (above if text[0] != " " else above.rpartition("\n")[0] + "\n") + text
    assert (len(read(log)), text_of(from_text(log))) == (1, text)


def test_lambdas_other_replies():
    reply = {"errorType": "Runtime.ImportModuleError", "errorMessage": "No sku", "stackTrace": []}
    assert read(QUIET, json.dumps(reply)) == [("ImportModuleError", "No sku", None)]
    reply["stackTrace"] = [["/var/task/shop.py", 4, "take", "import sku"]]
    assert read(json.dumps(reply)) == [("ImportModuleError", "No sku", "4 in take")]
    reply["stackTrace"] = ["Error: No sku", "    at take (/var/task/shop.js:4:9)"]
    assert read(json.dumps(reply)) == []


def test_older_dask_has_no_frames():
    report = "distributed.worker - WARNING - Compute Failed\nargs:      (7,)\nException: {}\n\n"
    missing = report.format("\"FileNotFoundError(2, 'No such file')\"")
    assert read(QUIET, missing, report.format("Late('a', 3)")) == [
        ("FileNotFoundError", "[Errno 2] No such file", None),
        ("Late", "('a', 3)", None),
    ]


OLDER_SPARK = """\
Traceback (most recent call last):
  File "job.py", line 7, in <module>
py4j.protocol.Py4JJavaError: An error occurred while calling o41.save.
: org.apache.spark.SparkException: Job aborted.
{java}Caused by: org.apache.spark.api.python.PythonException: {task}
{java}Caused by: org.apache.spark.api.python.PythonException: {task}
{java}\t... 1 more

""".format(
    java="\tat org.apache.spark.scheduler.Task.run(Task.scala:141)\n" * 50,
    task='Traceback (most recent call last):\n  File "job.py", line 4, in parse\nKeyError: 1\n',
)


def test_older_spark_repeats_the_task_among_javas_causes():
    assert read(OLDER_SPARK) == [("KeyError", "1", "4 in parse")]
    handled = "During handling of the above exception, another exception occurred:\n\n"
    text = OLDER_SPARK + handled + text_of(caught({}.pop, 2))
    got = from_text(text)
    assert (len(read(text)), frame_names(got)) == (1, ["caught"])
    assert (got.__context__.args, frame_names(got.__context__)) == ((1,), ["<module>", "parse"])


def test_traceback_that_a_user_quotes_stays_in_the_message():
    error = caught(exec, f"raise RuntimeError({'job 7: ' + text_of(caught({}.pop, 1)).strip()!r})")
    assert str(from_text(text_of(error))) == str(error)


@pytest.mark.parametrize(
    ("words", "code"), [("access violation", 0xC0000005), ("code 0xc0000374", 0xC0000374)]
)
def test_dump_from_windows_gives_the_exit_code(words, code):
    stack = 'Stack (most recent call first):\r\n  File "C:\\app\\job.py", line 4 in take\r\n'
    got = from_text(f"Windows fatal exception: {words}\r\n\r\n{stack}")
    assert (got.signal, got.exit_code, frame_names(got)) == (None, code, ["take"])


def test_real_faulthandler():
    script = "import os\ndef give_up():\n    os.abort()\ngive_up()"
    got = from_text(python("-X", "faulthandler", "-c", script).stderr)
    assert (type(got), got.signal) == (WorkerDied, signal.SIGABRT)
    assert frame_names(got)[-2:] == ["<module>", "give_up"]
    dump = python("-c", "import faulthandler; faulthandler.dump_traceback()").stderr
    assert (type(got := from_text(dump)), frame_names(got)) == (RemoteError, ["<module>"])
    assert type(from_text(text_of(caught(classic)) + dump)) is LookupError  # Nothing died.


def assert_is_classic(text):
    got = from_text(text)
    assert (type(got), str(got), frame_names(got)[-1]) == (LookupError, "no such shard", "classic")
    assert type(got.__cause__) is ValueError
    return got


def by_rich(exc, width, kind="plain"):
    file = io.TextIOWrapper(io.BytesIO(), "ascii" if kind == "ascii" else "utf-8", "replace", "\n")
    console = Console(file=file, width=width, force_terminal=kind == "colour")
    console.print(Traceback.from_exception(type(exc), exc, exc.__traceback__, show_locals=True))
    return file.buffer.getvalue().decode()


@pytest.mark.parametrize("width", [40, 63, 100, 300])
@pytest.mark.parametrize("kind", ["plain", "colour", "ascii"])
def test_real_rich(width, kind):
    exc = caught(classic)
    got = assert_is_classic(by_rich(exc, width, kind))
    assert fingerprint(got) == fingerprint(exc)


@pytest.mark.parametrize(
    "message", ["no disk " * 20 + "left", "x" * 150, "漢字" * 50, "漢字 " * 50 + "."]
)
@pytest.mark.parametrize("width", [60, 61])
def test_message_that_rich_has_folded(message, width):
    assert str(from_text(by_rich(raised(ValueError(message)), width))) == message


def test_rich_does_not_name_a_file_that_is_missing():
    exc = caught(exec, compile("def weigh():\n    1 / 0\nweigh()", "/gone/shop.py", "exec"), {})
    assert read(by_rich(exc, 80)) == [("ZeroDivisionError", "division by zero", "2 in weigh")]


@pytest.mark.parametrize("mode", ["Context", "Verbose", "Plain"])
def test_real_ipython(mode, tmp_path):
    flags = f"--ipython-dir={tmp_path}", f"--InteractiveShell.xmode={mode}"
    assert_is_classic(
        python("-m", "IPython", *flags, "-c", "import failures as f; f.classic()").stdout
    )


@pytest.mark.parametrize("style", ["auto", "long", "short", "line", "native"])
@pytest.mark.parametrize("with_locals", ["--showlocals", "--no-showlocals"])
def test_real_pytest(style, with_locals, tmp_path):
    test = tmp_path / "test_job.py"
    test.write_text("from failures import classic\ndef test_job():\n    classic()\n")
    report = python(
        "-m", "pytest", f"--tb={style}", with_locals, "-p", "no:cacheprovider", test
    ).stdout
    assert [each[:2] for each in read(report)] == [("LookupError", "no such shard")]
    if style != "line":  # That names no function.
        assert_is_classic(report)


def test_no_printers_clue_is_passed_over():
    assert all(_may_matter(clue) for printer in PRINTERS for clue in printer.clues)
