"""Many processes that print at once, and text that would cost too much to take at its word."""

import itertools
import json
import random
import tracemalloc
from collections import Counter

import pytest
from failures import classic
from helpers import caught, frame_names, python, text_of
from reading import SAMPLES, read

import safe_exc
from safe_exc import from_text
from safe_exc._cli import main
from safe_exc._text import json_lines, prefixes
from safe_exc._text.log import Log, json_search

HEADER = "Traceback (most recent call last):"
TEXT = text_of(caught(classic))


def mixed(texts, prefix="", seed=None):
    """Each writer prints a line in turn, or with a seed, in any order."""
    turns = [n for row in itertools.zip_longest(*map(str.splitlines, texts)) for n in having(row)]
    if seed is not None:
        random.Random(seed).shuffle(turns)
    lines = [iter(text.splitlines()) for text in texts]
    return "".join(f"{prefix.format(n)}{next(lines[n])}\n" for n in turns)


def having(row):
    return (n for n, line in enumerate(row) if line is not None)


@pytest.fixture
def summary(tmp_path, capsys):
    def run(text):
        (tmp_path / "job.log").write_text(text)
        status, (out, err) = (
            main(["show", "--json", str(tmp_path / "job.log")]),
            capsys.readouterr(),
        )
        return status, [(row["count"], row["class"]) for row in json.loads(out)], err

    return run


@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize(
    ("text", "prefix"),
    [
        (TEXT, "[rank{}]: "),
        (TEXT, "[pod/job-{:x}zk] 09:00:00 "),
        (SAMPLES["faulthandler/two-threads.log"], "{:3}: "),
        (SAMPLES["rich/version-12.log"], "{:3}: "),
        (SAMPLES["unindented/group.log"].replace("\n|", "\n |"), "{:3}: "),
    ],
    ids=["ranks", "pods", "dumps", "rich", "groups"],
)
def test_512_writers_are_all_counted(text, prefix, seed):
    assert Counter(read(mixed([text] * 512, prefix, seed))) == {read(text)[0]: 512}


def test_too_many_writers_are_refused(summary, monkeypatch):
    monkeypatch.setattr(prefixes, "MAX_OPEN", 10)
    assert summary(mixed([TEXT] * 10, "{}: ")) == (0, [(10, "LookupError")], "")
    status, _, complaint = summary(mixed([TEXT] * 11, "{}: "))
    assert (status, "so the counts are wrong" in complaint) == (1, True)


def traceback_in(function, own):
    frames = (f'  File "a.py", line {len(x)}, in {x}\n    go()\n' for x in ("main", function))
    return f"{HEADER}\n{''.join(frames)}{own}\n"


@pytest.mark.parametrize("count", [2, 3, 40])
def test_copies_of_one_traceback_come_apart_without_a_prefix(count):
    texts = [f"Process Process-{n}:\n" + traceback_in("f", f"KeyError: {n}") for n in range(count)]
    assert read(mixed(texts)) == [("KeyError", str(n), "1 in f") for n in range(count)]
    assert frame_names(from_text(mixed(texts))) == ["main", "f"]


def test_copies_come_apart_though_one_starts_after_another_has_ended():
    whole = traceback_in("f", "KeyError: 1")
    rest = whole.removeprefix(f"{HEADER}\n")
    text = f"{HEADER}\n{whole}Process Process-3:\n{whole}{rest}"
    assert read(text) == read(whole) * 3


def test_traceback_that_was_cut_short_long_ago_is_not_waited_for():
    quoting = traceback_in("f", "OSError: it said\nKeyError: 1")
    *_, last = read(traceback_in("f", ""), TEXT * 5, quoting)
    assert last == ("OSError", "it said\nKeyError: 1", "1 in f")


@pytest.mark.parametrize("seed", range(40))
def test_other_mixtures_are_right_or_get_a_warning(summary, seed):
    texts = traceback_in("f", "KeyError: 1"), traceback_in("load", "ValueError: no")
    status, rows, complaint = summary(text := mixed(texts, seed=seed))
    if status:
        assert "are mixed here" in complaint or "could not be read" in complaint
    else:
        assert sorted(read(text)) == read(*texts)
    assert sorted(rows) == [(1, "KeyError"), (1, "ValueError")]


def test_header_that_comes_in_the_middle_of_a_chain_gets_a_warning(summary):
    text = TEXT.replace("\nThe above", f"\n{HEADER}\nThe above") + "KeyError: 1\n"
    assert "mixed with another's" in summary(text)[2]


def test_mixed_failures_get_no_frames_that_may_be_wrong(summary):
    text = mixed([traceback_in("f", "KeyError: 1"), traceback_in("load", "ValueError: no")])
    assert read(text) == [("KeyError", "1", None), ("ValueError", "no", None)]
    assert "mixed with another" in from_text(text).__notes__[0]
    assert summary(mixed([TEXT, TEXT]))[:2] == (1, [(2, "LookupError")])


def test_traceback_that_was_cut_short_is_not_mixed_with_the_next(summary):
    status, rows, said = summary(traceback_in("f", "") + TEXT + TEXT)
    assert (status, rows) == (0, [(2, "LookupError"), (1, "safe_exc.RemoteError")])
    assert "line 1: a traceback here has no end" in said


@pytest.mark.posix("fork")
def test_real_processes_that_fail_together(summary):
    script = """
import multiprocessing as mp
def fail(barrier):
    barrier.wait()
    raise KeyError(1)
context = mp.get_context("fork")
barrier = context.Barrier(4)
for each in [context.Process(target=fail, args=[barrier]) for _ in range(4)]:
    each.start()
"""
    status, rows, complaint = summary(python("-c", script).stderr)
    assert (status, rows) == (0, [(4, "KeyError")]) or "line " in complaint


@pytest.mark.parametrize("time", ["1700000000s ", "1.1,1 ", "123456789.1ms|"])
def test_prefix_with_many_times(time):
    """A pattern that tried each way to read each of them would not end."""
    prefix = time * (480 // len(time))
    lines = f"| {HEADER}", '|   File "a.py", line 1, in f', "done", "| KeyError: 1"
    assert read("".join(f"{prefix}{line}\n" for line in lines)) == [("KeyError", "1", "1 in f")]


def test_repeats_are_bounded_and_the_rest_are_counted():
    text = f'{HEADER}\n  File "a.py", line 1, in f\n  [Previous line repeated {{}} more times]\nE\n'
    assert len(frame_names(from_text(text.format(5000)))) == 5001
    got = from_text(text.format(999_999))
    assert (len(frame_names(got)), "994,999 more repeats" in got.__notes__[0]) == (5001, True)


def peak_memory(first, line, count):
    tracemalloc.start()
    try:
        chunks = itertools.chain([first], itertools.repeat(line * 100, count // 100), [TEXT])
        *_, (_, last) = Log(chunks, json_search(None), 500)
        assert last.name == "LookupError"
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("first", "line"),
    [
        ('{"weights": [\n', "0.25, 1.5e-3,\n"),
        ('{"format": "safe_exc", "exceptions": [\n', "0.25, 1.5e-3,\n"),
        ("{\n", '  "inner": {\n'),
        (f'{HEADER}\n  File "a.py", line 1, in f\n', "    an indented line\n"),
        ("", f"{HEADER}\n"),
    ],
    ids=range(5),
)
def test_memory_stops_growing_after_something_that_never_ends(first, line, monkeypatch):
    monkeypatch.setattr(json_lines, "MAX_LINES", 500)
    monkeypatch.setattr("safe_exc._text.skim._KEPT", 1000)
    assert peak_memory(first, line, 12_000) < 1.5 * peak_memory(first, line, 3000)


@pytest.mark.parametrize("sort_keys", [False, True])
def test_object_past_the_limit_still_gives_its_failures(summary, monkeypatch, sort_keys):
    monkeypatch.setattr(json_lines, "MAX_LINES", 30)
    document = safe_exc.to_dict(caught(classic))
    rows = [{"id": n, "error": TEXT} for n in range(50)]
    text = json.dumps({"rows": rows, "the last": document}, indent=2, sort_keys=sort_keys)
    assert summary(text) == (0, [(51, "LookupError")], "")
