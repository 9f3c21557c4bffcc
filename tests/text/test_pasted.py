"""Python's own traceback after a log, a page or a person has changed its shape."""

import json
import pprint
import re
import traceback

import pytest
from failures import classic
from helpers import caught, frame_names, text_of
from reading import SAMPLES, read

from safe_exc import DecodeError, fingerprint, from_text

HEADER = "Traceback (most recent call last):"
CAUSE = "The above exception was the direct cause of the following exception:"
FAILURE = caught(classic)
TEXT = text_of(FAILURE)
FROM_WINDOWS = TEXT.replace("\n", "\r\n").encode()
LINES = TEXT.splitlines()
FRAMES = '  File "a.py", line 9, in <module>\n    go()\n  File "a.py", line 4, in go\n    d[1]\n'
AIRFLOW = "[2026-03-01, 09:00:00] ERROR - "


def each_line(form):
    return "".join(form(line, n) + "\n" for n, line in enumerate(LINES))


def record(line, n, stream="stderr"):
    return json.dumps({"time": f"2026-03-01T09:00:{n:02}Z", "event": line, "chan": stream})


SHAPES = {
    "squashed": " ".join(TEXT.split()),
    "squashed with its indentation": " ".join(LINES),
    "squashed without spaces": "".join(LINES),
    "squashed in a sentence": f"I get `{' '.join(LINES)}` as it starts",
    "squashed in a fence": f"With ```text $ run {' '.join(LINES)} ``` But this works: ``` ls ```",
    "squashed in a log": f"09:00:00 ERROR no: {' '.join(LINES)}\n09:00:01 ERROR no: bye\n",
    "squashed in JSON": json.dumps({"event": " ".join(LINES)}),
    "squashed beneath its header": f"{HEADER}\n{' '.join(LINES[1:])}",
    "squashed above its end": f"{' '.join(LINES[:-1])}\n{LINES[-1]}",
    "joined by tags": "<br>".join(LINES),
    "joined by bars": " | ".join(LINES),
    "bytes": f"It doesn't run: Done(code=1, err={FROM_WINDOWS})",
    "a dict": repr({"ok": False, "rows": (1, None), "error": TEXT}),
    "a list": f"ERROR {traceback.format_exception(FAILURE)}",
    "a literal in a literal": repr(repr({"error": TEXT})),
    "a literal in JSON": json.dumps({"event": repr({"error": TEXT})}),
    "a literal without its quotes": repr(TEXT)[1:-1],
    "pprint of a dict": pprint.pformat({"error": TEXT, "then": "more"}, width=50),
    "pprint of a list": pprint.pformat(traceback.format_exception(FAILURE)),
    "a list in JSON": json.dumps(LINES, indent=2),
    "suffix": each_line(lambda line, n: f'{AIRFLOW}{line}: chan="stderr": source="task"')
    + f'{AIRFLOW}Task failed: source="task"\n',
    "suffix that changes": each_line(lambda line, n: f"{AIRFLOW}{line} loc=run.py:{n} id=a{n}"),
    "suffix after padding": each_line(lambda line, n: f"09:00:00 [error] {line:60} chan=stderr"),
    "suffix and no indentation": each_line(lambda line, n: f"{AIRFLOW}{line.strip()} chan=err"),
    "suffix on the last line": f'{AIRFLOW}{TEXT.rstrip()}: source="airflow.task"\n',
    "suffix and no prefix": each_line(lambda line, n: f"{line}<br>"),
    "a record for each line": each_line(record) + record("bye", 59, "stdout"),
    "a literal for each line": each_line(lambda line, n: f"{AIRFLOW}{(line + chr(10)).encode()}"),
    "a progress bar after the header": TEXT.replace(HEADER, f"{HEADER} 10%|#  | 1/10", 1),
    "linked files": TEXT.replace("failures.py", "[failures.py](http://failures.py/)"),
    "linked places": TEXT.replace('File "', 'File "[').replace(", in ", "](vscode://a:1), in "),
    "a terminal's links": TEXT.replace('"/', '"\x1b]8;;file:///a\x1b\\/'),
    "a last line of spaces": f"{TEXT}   \n",
    "a page's spaces in one line": TEXT.replace(LINES[-1], LINES[-1].replace(" ", "\xa0")),
    "syslog with padding": f"Mar  1 09:00:00 job[7]: #012{'#012'.join(LINES)}  ",
    "beneath a title": f"LookupError: not this one\n{TEXT.removeprefix(HEADER + chr(10))}",
}


@pytest.mark.parametrize("shape", SHAPES)
def test_same_failure_in_any_shape(shape):
    got = from_text(SHAPES[shape])
    assert (str(got), fingerprint(got)) == (str(FAILURE), fingerprint(FAILURE))
    assert (type(got), type(got.__cause__)) == (LookupError, ValueError)
    quiet = "09:00:00 INFO all is well\n" * 600
    assert read(quiet, SHAPES[shape], "\n", quiet) == read(TEXT)


@pytest.mark.parametrize(
    ("rest", "name", "message"),
    [
        ('raise SoldOut(f"KeyError: {x}") SoldOut: KeyError: 1', "SoldOut", "KeyError: 1"),
        ("except KeyError: pass NameError: no", "NameError", "no"),
        ("if x is None: go() socket.timeout: timed out", "timeout", "timed out"),
        ("raise Late Late: by 3", "Late", "by 3"),
        ("time.sleep(1) KeyboardInterrupt", "KeyboardInterrupt", ""),
        ("OSError: I/O is closed", "OSError", "I/O is closed"),
        ('import b File "b.py", line 3 x = = 1 ^ SyntaxError: bad', "SyntaxError", "bad"),
    ],
)
def test_where_the_source_of_a_squashed_frame_ends(rest, name, message):
    assert read(f'{HEADER} File "a.py", line 1, in f {rest}') == [(name, message, "1 in f")]


@pytest.mark.parametrize(
    ("own", "words"), [("KeyError: 'a'", "What now?"), ("OSError: no disk", "Any ideas?")]
)
def test_words_after_a_squashed_message_are_kept_apart(own, words):
    got = from_text(f'{HEADER} File "a.py", line 1, in f go() {own} {words}')
    assert (f"{type(got).__name__}: {got}", got.__notes__[-1]) == (own, words)


def test_squashed_line_is_not_taken_for_a_literal():
    windows = rf"""{HEADER} File "C:\numpy\run.py", line 1, in f "\n".join(x) KeyError: 1"""
    quoted = f"""error='{HEADER} File "a.py", line 1, in f go() KeyError: 1'"""
    assert read(windows) == read(quoted) == [("KeyError", "1", "1 in f")]


def test_wrapping_is_forgotten_at_a_plain_traceback():
    quoted = each_line(lambda line, n: repr(line))
    plain = f"{HEADER}\n{FRAMES}OSError: no\n'disk'\n"
    assert read(quoted, plain) == [*read(TEXT), ("OSError", "no\n'disk'", "4 in go")]


@pytest.mark.parametrize("name", ["RuntimeError", "shop.Failed"])
@pytest.mark.parametrize("shape", ["squashed", "bytes", "a dict", "squashed in JSON"])
def test_traceback_in_an_exceptions_own_line_stays_there(name, shape):
    message = f"it said {SHAPES[shape]}"
    text = f"{HEADER}\n{FRAMES}{name}: {message}\n"
    assert read(text) == [(name.rpartition(".")[2], message, "4 in go")]


@pytest.mark.parametrize(
    "message",
    ["see [the docs](https://example.org)", f"no\nit said {HEADER} and no more", "x chan=err"],
)
def test_message_is_not_taken_for_a_link_or_a_suffix(message):
    assert read(f"{HEADER}\n{FRAMES}OSError: {message}\n") == [("OSError", message, "4 in go")]


@pytest.mark.parametrize("squash", [str, lambda text: " ".join(text.split())])
def test_function_that_a_page_took_for_a_tag(squash):
    text = f'{HEADER}\nFile "a.py", line 3, in\nimport gauges\nImportError: no\n'
    assert read(squash(text)) == [("ImportError", "no", "3 in <unknown>")]


@pytest.mark.parametrize("key", ["u'nut'", "(1, 'a')", "<Item 3>", "None", "4L"])
def test_any_key_ends_a_key_errors_message(key):
    text = f"{HEADER}\n{FRAMES}KeyError: {key}\n  cleaning up\n"
    assert (str(got := from_text(text)), got.__notes__) == (key, ["  cleaning up"])


@pytest.mark.parametrize(
    ("place", "arrow", "file"),
    [
        ("[/srv/a.py](https://localhost:8080/#) in go(x)", "4", "/srv/a.py"),
        ("File [~/a (1).py:4](file:///a%20(1).py:4), in go(x)", "[4](~/a.py:4)", "~/a (1).py"),
        ("Cell In[2], [line 4](vscode-notebook-cell:?line=4)", "[4](vscode:?a=4)", "Cell In[2]"),
        ("/srv/a.ipynb Cell 7 line 4", "<a href='vscode:/a?line=3'>4</a>", "/srv/a.ipynb Cell 7"),
        ("in ()", "4", "<unknown>"),
    ],
)
def test_links_in_a_notebook(place, arrow, file):
    got = from_text(f"KeyError   {HEADER[:-1]}\n{place}\n----> {arrow} d[1](2)\n\nKeyError: 1\n")
    (frame,) = traceback.extract_tb(got.__traceback__)
    assert (frame.filename.partition(" [remote")[0], frame.lineno) == (file, 4)
    assert frame.line == "d[1](2)"


FLAT = "".join(f"{line.strip()}\n" for line in FRAMES.splitlines())
ONE_LINE = " ".join(FRAMES.split())
EXCEPTION_FIRST = {
    "plain": f"SoldOut: no nut\n{FRAMES}",
    "unindented": f"It says this:\n\nSoldOut: no nut\n{FLAT}\nWhy?",
    "after another": f"KeyError: 1\n\nSoldOut: no nut\n{FRAMES}",
    "with Python's words between": f"KeyError: 1\n{FRAMES}\n{CAUSE}\n\nSoldOut: no nut\n{FRAMES}",
    "newest first": "SoldOut: no nut\n"
    + "".join(FRAMES.splitlines(keepends=True)[n] for n in (2, 3, 0, 1))
    + "...\n(2 additional frame(s) were not displayed)\n",
    "Azure squashed": f"Result: Failure Exception: SoldOut: no nut Stack: {ONE_LINE}",
    "Azure's frames squashed": f"Result: Failure\nException: SoldOut: no nut\nStack: {ONE_LINE}",
    "Azure unindented": f"Result: Failure Exception: SoldOut: no nut Stack: \n{FLAT}",
    "Azure and .NET": f"Exception: SoldOut: no nut\nStack: {FRAMES}\n   at Host.Run()\n",
    "Dagster's page": "dagster.DagsterExecutionStepExecutionError: Error occurred\n"
    '  File "plan.py", line 1, in run\n'
    f"The above exception was caused by the following exception:\nSoldOut: no nut\n{FRAMES}",
}


@pytest.mark.parametrize("form", EXCEPTION_FIRST)
def test_exception_above_its_frames(form):
    assert read(EXCEPTION_FIRST[form]) == [("SoldOut", "no nut", "4 in go")]
    assert frame_names(from_text(EXCEPTION_FIRST[form])) == ["<module>", "go"]


@pytest.mark.parametrize(
    "above",
    [
        "INFO slow",
        "Result: none",
        "UserWarning: slow",
        "KeyError: 1\nINFO slow",
        "KeyError: 1\n\nIt is called from here",
        "KeyError: 1\nStack (most recent call last):",
    ],
)
def test_stack_beneath_other_words_is_no_failure(above):
    with pytest.raises(DecodeError):
        from_text(f"It printed:\n{above}\n{FRAMES}")


def test_stack_beneath_a_traceback_is_no_second_failure():
    text = f"--- Logging error ---\n{TEXT}Call stack:\n{FRAMES}Message: 'x'\n"
    assert [name for name, *_ in read(text)] == ["LookupError"]
    assert read(" ".join(text.split())) == read(TEXT)


def test_djangos_other_forms():
    end = "\nException Type: KeyError at /order/\nException Value: 1\n"
    old = 'Traceback:\n\nFile "a.py" in go\n  4.     d[1]\n'
    table = "Exception Type:\tKeyError\nException Value:\t\n1\nException Location:\t{}\n"
    tables = table.format("a.py, line 4, in go"), table.format("a.py in go, line 4")
    for text in old + end, f"{HEADER}\n{FLAT}{end}", *tables, tables[0] + old + end:
        assert read(text) == [("KeyError", "1", "4 in go")]


def test_older_spawn_raises_a_plain_exception():
    wrapper = "Exception: \n\n-- Process 1 terminated with the following error:\n"
    assert read(f"{HEADER}\n{FRAMES}{wrapper}{TEXT}") == read(TEXT)


def test_closing_quotes_end_the_message_of_a_lost_worker():
    text = SAMPLES["engines/celery-lost-worker.log"]
    assert read(f"{text}worker: Warm shutdown\n") == read(text)
    assert frame_names(from_text(text)) == ["mark_as_worker_lost"]


def test_values_that_loguru_draws_are_not_source():
    for name in "loguru/ascii.log", "loguru/default.log":
        printed = text_of(from_text(SAMPLES[name]))
        assert ("fail(*args)" in printed, "<function" in printed) == (True, False)


def test_structlog_keeps_notes_members_and_a_syntax_errors_place():
    _, audit, group, rule = map(from_text, SAMPLES["structlog/frames.jsonl"].splitlines())
    assert (audit.__notes__, rule.filename) == (["in aisle 3"], "rule.txt")
    assert type(group.exceptions[1].__cause__) is KeyError
    as_text = re.sub(r'(?<="lineno": )(\d+)', r'"\1.0"', SAMPLES["structlog/frames.jsonl"])
    assert read(as_text) == read(SAMPLES["structlog/frames.jsonl"])


def test_reply_with_no_stack_is_lambdas_only_if_it_looks_so():
    late = {"errorMessage": "Task timed out after 3.00 seconds"}
    assert read(json.dumps(late)) == [("RemoteError", late["errorMessage"], None)]
    named = {**late, "errorType": "Sandbox.Timedout"}
    assert read(repr(named)) == [("Timedout", late["errorMessage"], None)]
    other = {"errorType": "Invalid", "errorMessage": "no", "status": 400}
    assert read(json.dumps(other), '\n{"errorMessage": "no"}') == []
