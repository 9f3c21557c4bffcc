"""Where a message ends."""

import pytest
from helpers import caught, raised, text_of

from safe_exc import fingerprint, from_text

MARK = "[safe_exc: the lines below may be more of the message, or other output]"
RECORD = "2026-03-01 09:00:00,120 ERROR the job failed\n"


def traceback_of(message):
    """Its source says nothing about the message."""
    return text_of(raised(RuntimeError(message)))


def parts(text):
    got = from_text(text)
    return str(got), getattr(got, "__notes__", [])


@pytest.mark.parametrize(
    "line",
    [
        *("```", "~~~", "</details>"),
        *("ann@node-1:~/shop$ ls", "(venv) ann@node-1 shop % ", "[ann@node-1 shop]$ ", "$"),
        *("root@4f2a:/srv# exit", "node-1:shop ann$ ls", "bash-5.2$ ", "/srv # ", "\u279c  shop"),
        *(r"PS C:\shop> ", r"(base) C:\Users\ann>python job.py", ">>> ", "In [4]: ", "(Pdb) "),
        'ts=1772355600 level=info msg="done"',
        "shop.jobs - INFO - done",
        "[main] WARN  - retrying",
        "[info] done",
        "[worker-1] [2026-03-01 09:00:01] done",
        '192.0.2.1 - - [01/Mar/2026:09:00:01] "GET /" 500',
        "<14>1 2026-03-01T09:00:01Z node-1 job - - - done",
        *("make[2]: *** [all] Error 1", "npm ERR! code 1", "##[error]Process completed"),
        *(
            "Error: Process completed with exit code 1.",
            "web-1 exited with code 1",
            "exit status 1",
        ),
        *("      [end of output]", "Segmentation fault (core dumped)", " 40%|████      | 4/10"),
        "concurrent.futures.process._RemoteTraceback: ",
    ],
)
@pytest.mark.parametrize("message", ["no disk", "no disk\nand no tape"])
def test_other_output_ends_it(message, line):
    assert parts(f"{traceback_of(message)}{line}\nand so on\n") == (message, [])


@pytest.mark.parametrize(
    "message",
    [
        "2 errors in Order\nsku\n  Field required\ncount\n  Not a number",
        "duplicate key\nDETAIL:  Key (day)=(2026-03-01 09:00:00) exists.\n[SQL: INSERT]",
        "\nArrays differ\n\nMismatched elements: 1 / 3\n x: array([1])",
        "bad reply:\n```json\n{}\n```\nexpected a list",
        "bad reply: ```python\nx = 1\n```\nexpected JSON",
        "ffmpeg said:\n\nno such codec",
        "write to ann@example.org\nor call, if 50% | 60% fail\nsee #012 and #013",
    ],
)
@pytest.mark.parametrize(
    "form", ["{}", "$ python job.py\n{}$ ", f"{RECORD}{{}}{RECORD}", "Look:\n\n````\n{}````\nWhy?"]
)
def test_message_of_several_lines_survives(message, form):
    assert parts(form.format(traceback_of(message))) == (message, [])


@pytest.mark.parametrize("form", ["`{}`", "```{}```", "It says:\n```\n{}```\nWhy?"])
def test_code_block_that_closes_on_the_last_line(form):
    text = form.format(traceback_of("no `disk`").rstrip("\n"))
    assert parts(text) == ("no `disk`", [])


def test_paragraphs_of_a_text_that_is_only_a_traceback():
    assert parts(traceback_of("no disk\n\nFree some space.")) == ("no disk\n\nFree some space.", [])


@pytest.mark.parametrize(
    ("above", "below"),
    [("", "\nWhat am I doing wrong?"), (RECORD, "\nRestarting"), ("loading\n", "Shutting down")],
)
def test_unsettled_lines_are_kept_apart(above, below):
    text = traceback_of("no disk")
    assert parts(f"{above}{text}{below}") == ("no disk", [MARK, below.strip()])
    assert fingerprint(from_text(f"{above}{text}{below}")) == fingerprint(from_text(text))


@pytest.mark.parametrize("more", ["\nsku\n  Required", "\nDETAIL: sda\n[SQL: INSERT]", "\n- sda"])
def test_lines_that_hang_from_it_are_its_own_among_any_output(more):
    text = f"loading\n{traceback_of('no disk' + more)}Shutting down\n"
    assert parts(text) == ("no disk" + more, [MARK, "Shutting down"])


def test_only_the_start_of_a_long_unsettled_stretch_is_kept():
    _, notes = parts("loading\n" + traceback_of("no disk") + "tick\n" * 5000)
    assert notes == [MARK, *["tick"] * 30]


def one_line(disk):
    raise RuntimeError(f"disk {disk} is full")


def two_lines(disk):
    raise RuntimeError(f"disk {disk} is full\n\nFree some space") from None


@pytest.mark.parametrize("fail", [one_line, two_lines, int, (0).__rtruediv__])
@pytest.mark.parametrize("above", ["", RECORD, "loading\n"])
def test_line_that_raised_it_shows_the_end(fail, above):
    exc = caught(fail, "sda" if fail in (one_line, two_lines, int) else 1)
    assert parts(f"{above}{text_of(exc)}Shutting down\n") == (str(exc), ["Shutting down"])


def quotes_a_log(output):
    raise RuntimeError(f"the backup said\n{output}")


def joins(problems):
    raise RuntimeError("\n".join(problems))


def test_newline_in_the_source_promises_a_line_only_if_it_is_certain():
    for exc in caught(quotes_a_log, "ERROR no disk"), caught(joins, ["no disk"]):
        assert parts(text_of(exc) + RECORD) == (str(exc), [])


def test_words_above_a_code_block_say_nothing_about_the_message():
    message = "no disk\nThe end"
    assert parts(f"The job fails.\n```\n{traceback_of(message)}```") == (message, [])
