"""From a printed traceback back to an exception."""

import itertools
import multiprocessing
import re
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor

import pytest
from failures import FAILURES, QuotaError, awkward_constructor, classic, os_error
from helpers import (
    ExceptionGroup,
    caught,
    frame_names,
    import_source,
    isolated,
    python,
    raised,
    text_of,
    through_dumps,
    through_json,
)
from systems import WINDOWS

import safe_exc
from safe_exc import DecodeError, RemoteError, fingerprint, from_text
from safe_exc._text.winerror import errno_for


def each_line(prefix):
    return lambda text: "".join(f"{prefix(n)}{line}\n" for n, line in enumerate(text.splitlines()))


FORMS = {
    "plain": str,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "in a log": lambda text: f"09:00:00 INFO start\n{text}09:00:01 INFO next job\nand more\n",
    "in printed output": lambda text: f"epoch 1\nepoch 2\n{text}epoch 3\n",
    "after a record's words": lambda text: re.sub("^(?=Trace|  [+])", "ERROR job 7 failed: ", text),
    "indented": lambda text: "Output:\n" + each_line(lambda n: "\t")(text) + "done\n",
    "timestamps": each_line(lambda n: f"2026-03-01T09:59:{n % 60:02}.{n * 7}Z "),
    "syslog": each_line(lambda n: f"Mar  1 09:00:{n % 60:02} node-7 python[4121]: "),
    "line numbers": each_line(lambda n: f"{n + 8:6}\t"),
    "ids": each_line(lambda n: f"[{n * 7919 + 0xA10000:x}] "),
    "padded": lambda text: "\n".join(line.ljust(200) for line in text.splitlines()),
    "web page": lambda text: text.replace(" ", "\xa0"),
    "midnight": each_line(lambda n: f"Sun Mar {1 + n // 3:2} 11:59:59 {'AP'[n // 3 % 2]}M "),
    "printed": lambda text: f"{text}\n/srv/job.py:3: ResourceWarning: unclosed file\n",
    "before a logged stack": lambda text: f'{text}INFO slow\n  File "a.py", line 1, in f\nDone\n',
    "container": each_line(lambda n: "worker-1  | "),
    "trimmed": lambda text: "\n".join(f"web.1 | {x}".rstrip() for x in text.splitlines()),
    "colour": each_line(lambda n: "\x1b[36m(train pid=4121)\x1b[0m "),
    "rank": each_line(lambda n: "[rank3]: "),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", FAILURES)
def test_every_failure_prints_as_it_did(name, form):
    exc = caught(FAILURES[name][0])
    text = text_of(exc)
    if form == "trimmed":
        text = "".join(f"{line.rstrip()}\n" for line in text.splitlines())
    got = from_text(FORMS[form](text))
    assert [x.rstrip() for x in text_of(got).splitlines()] == [
        x.rstrip() for x in text.splitlines()
    ]
    assert (frame_names(got), fingerprint(got)) == (frame_names(exc), fingerprint(exc))


def windows_says(last_line):
    return from_text(
        f'Traceback (most recent call last):\n  File "C:\\a.py", line 1, in f\n{last_line}'
    )


@pytest.mark.parametrize(
    ("name", "message", "fields"),
    [
        ("FileNotFoundError", r"[WinError 3] No path: 'C:\\a'", (2, 3, "C:\\a", None)),
        (
            "PermissionError",
            r"""[WinError 32] Busy: "O'Neil\\a" -> 'b'""",
            (13, 32, "O'Neil\\a", "b"),
        ),
        ("ConnectionRefusedError", "[WinError 10061] Refused", (10061, 10061, None, None)),
        ("OSError", "[WinError -2147221005] Invalid class string", (22, -2147221005, None, None)),
    ],
)
def test_errors_from_windows_get_their_fields(name, message, fields):
    got = windows_says(f"{name}: {message}")
    assert (type(got).__name__, str(got)) == (name, message)
    assert (got.errno, got.winerror, got.filename, got.filename2) == fields


@pytest.mark.skipif(not WINDOWS, reason="only there does Python know the answer")
def test_each_winerror_has_the_errno_that_python_gives():
    for code in *range(13_000), *range(-2147024896, -2147024600), -1, -2147221005:
        if errno_for(code) != 138 or sys.version_info >= (3, 13):  # Timeouts were added then.
            assert errno_for(code) == OSError(0, "", None, code).errno, code


def test_builtin_classes_get_their_args_and_fields():
    got = from_text(text_of(caught(os_error)))
    assert (type(got), got.errno, got.filename2) == (FileNotFoundError, 2, "missing/b")
    got = from_text(text_of(caught({}.pop, "it's")) + "row 12\n")
    assert (type(got), got.args, got.__notes__) == (KeyError, ("it's",), ["row 12"])
    got = from_text(text_of(caught(compile, "if x:\n    y = = 1", "job.py", "exec")))
    assert (type(got), got.filename, got.lineno, got.text) == (
        SyntaxError,
        "job.py",
        2,
        "y = = 1\n",
    )


def test_same_rules_of_trust_as_json():
    text = text_of(caught(awkward_constructor))
    assert (type(got := from_text(text)), vars(got)) == (QuotaError, {})
    assert isinstance(from_text(text, allow=[KeyError]), RemoteError)
    got = from_text(text.replace("failures.Quota", "tabnanny.Nanny"))
    assert (type(got).__module__, "tabnanny" in sys.modules) == ("tabnanny", False)
    assert not isinstance(from_text(text_of(caught(sys.exit, 3))), SystemExit)


def test_no_line_is_shown_that_the_text_did_not_have():
    text = f'Traceback (most recent call last):\n  File "{__file__}", line 1, in f\nKeyError\n'
    assert "From a printed" not in text_of(from_text(text))


PYTHON_2 = """\
Traceback (most recent call last):
  File "C:\\jobs\\main.py", line 9, in <module>
    import legacy
  File "C:\\jobs\\legacy.py", line 2
    print "a" "b" c
                  ^
SyntaxError: invalid syntax
"""
PYTHON_3_13 = """\
Traceback (most recent call last):
  File \x1b[35m"/srv/job.py"\x1b[0m, line \x1b[35m4\x1b[0m, in \x1b[35m<module>\x1b[0m
    total = 1 + \x1b[31mload\x1b[0m\x1b[1;31m(\x1b[0m
                \x1b[31m~~~~\x1b[0m\x1b[1;31m^\x1b[0m
    ...<3 lines>...
    )
    ^
\x1b[1;35mNameError\x1b[0m: \x1b[35mname 'rwo' is not defined. Did you mean: 'row'?\x1b[0m
"""


def test_what_other_pythons_print():
    got = from_text(PYTHON_2)
    assert (frame_names(got), got.filename, got.offset) == (["<module>"], "C:\\jobs\\legacy.py", 15)
    got = from_text(PYTHON_3_13)
    (frame,) = traceback.extract_tb(got.__traceback__)
    assert (type(got), frame.lineno, frame.line) == (NameError, 4, "total = 1 + load(")
    assert sys.version_info < (3, 11) or (frame.colno, frame.end_lineno) == (12, 8)


def test_syntax_error_in_the_main_script_has_no_header(tmp_path):
    (tmp_path / "job.py").write_text("x = (\n")
    got = from_text(python(tmp_path / "job.py").stderr)
    assert (type(got), got.lineno, hasattr(got, "__notes__")) == (SyntaxError, 1, False)


def test_wide_and_deep_groups():
    exc = ExceptionGroup("wide", [KeyError(n) for n in range(20)])
    assert text_of(from_text(text_of(exc))) == text_of(exc)
    for depth in range(12):
        exc = raised(ExceptionGroup(f"level {depth}", [exc, ValueError("two\nlines")]))
    assert text_of(from_text(text_of(exc))) == text_of(exc)


def test_last_failure_wins():
    first, second = text_of(caught(classic)), text_of(caught(os_error))
    for form, other in itertools.product(["plain", "container", "rank"], repeat=2):
        assert type(from_text(FORMS[form](first) + FORMS[other](second))) is FileNotFoundError


@pytest.mark.parametrize("prefix", ["[rank{}]: ", "{}: ", "09:00:00 (train pid=41{}) "])
def test_lines_of_two_processes_that_are_mixed(prefix):
    texts = text_of(caught(classic)), text_of(caught(lambda: classic() or 1))
    lines = [[prefix.format(n) + x for x in text.splitlines()] for n, text in enumerate(texts)]
    chatter = itertools.repeat(prefix.format(9) + "loss: 0.3", 60)
    mixed = itertools.chain.from_iterable(itertools.zip_longest(*lines, chatter))
    assert text_of(from_text("\n".join(filter(None, mixed)))) == texts[1]


def test_traceback_that_was_cut_short_gives_what_is_there():
    exc = caught(os_error)
    lines = text_of(exc).splitlines()
    got = from_text("\n".join(lines[:-1]) + "\nKilled\n")
    assert (type(got), frame_names(got)) == (RemoteError, frame_names(exc))
    assert got.__notes__ == ["[safe_exc: the traceback was cut short]"]
    got = from_text("\n".join(lines[2:]))
    assert (type(got), frame_names(got)) == (FileNotFoundError, frame_names(exc)[1:])
    assert "start of the traceback is missing" in got.__notes__[0]
    group = text_of(raised(ExceptionGroup("two", [exc, KeyError(1)])))
    got = from_text(group.rpartition("    +---------------- 2")[0])
    assert (len(got.exceptions), got.__notes__[0][-10:]) == (1, "cut short]")


@pytest.mark.parametrize("text", ["", "all done", "ERROR: no\nError: x", b"KeyError: 1", None])
def test_text_with_no_traceback(text):
    with pytest.raises(DecodeError):
        from_text(text)


def test_limits_of_json_apply():
    text = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\n'
    with pytest.raises(DecodeError, match="2,000,000 frames"):
        from_text(f"{text}  [Previous line repeated 99999999999 more times]\nKeyError\n")


def assert_joined(bare):
    got = from_text(text_of(bare))
    assert (type(got), type(got.__cause__)) == (LookupError, ValueError)
    assert (frame_names(got)[0], frame_names(got)[-1]) == ("caught", "classic")
    assert (str(got), fingerprint(got)) == ("no such shard", fingerprint(bare))
    return got


@isolated
def test_text_of_a_pools_worker_is_joined_to_the_callers():
    with ProcessPoolExecutor(1) as pool:
        assert_joined(caught(pool.submit(classic).result, 60))
    with multiprocessing.Pool(1) as pool:
        assert_joined(caught(pool.apply, classic))


@pytest.mark.slow
@isolated(engine=True)
def test_text_of_rays_worker_is_joined_to_the_callers():
    import ray

    ray.init(address="local", num_cpus=1, include_dashboard=False, object_store_memory=10**8)
    bare = caught(ray.get, ray.remote(classic).remote())
    ray.shutdown()
    assert f"(pid={safe_exc.origin(assert_joined(bare)).pid}," in str(bare)


JOB = """
def load(depth, message):
    return parse(depth, message) if depth else 1 / 0

def parse(depth, message):
    return load(depth - 1, message)
"""


def failure_in(folder, source, depth):
    folder.mkdir()
    return caught(import_source(folder, "job", source).load, depth, folder.name)


def test_fingerprint_ignores_lines_folders_and_depth(tmp_path):
    one = failure_in(tmp_path / "a", JOB, 1)
    other = failure_in(tmp_path / "b", "\n\n" + JOB, 30)
    data = safe_exc.dumps(other)
    (tmp_path / "b" / "job.py").write_text("edited = True\n" * 20)
    edited = safe_exc.loads(data)
    forms = other, edited, through_json(one), through_dumps(one), from_text(text_of(edited))
    assert [fingerprint(each) for each in forms] == [fingerprint(one)] * 5
    assert fingerprint(failure_in(tmp_path / "c", JOB, 0)) != fingerprint(one)
    assert fingerprint(KeyError().with_traceback(one.__traceback__)) != fingerprint(one)


def test_fingerprint_follows_its_recipe_for_good():
    text = PYTHON_2.replace("SyntaxError", "IndentationError")
    # SHA-256 of "IndentationError\nmain.py:<module>".
    assert fingerprint(from_text(text)) == "13460edac599f371"
