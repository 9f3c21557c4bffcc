"""Whatever is done to a tool's text, reading it ends with a result or ``DecodeError``."""

import contextlib

import pytest
from helpers import text_of
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from reading import SAMPLES, read

from safe_exc import DecodeError, from_text
from safe_exc._json.trust import Trust
from safe_exc._text.log import Log, json_search
from safe_exc._text.printed import Printed
from safe_exc._text.read import rebuild

READERS = sorted({name.partition("/")[0] for name in SAMPLES})
WRAPPINGS = '{"log":"', "2026-03-01T09:00:00Z stderr P ", "#012", "\r", "```\n", "\n", "web | "


def samples_of(reader):
    return [text for name, text in SAMPLES.items() if name.startswith(f"{reader}/")]


def lines_of(reader):
    return sorted({line for text in samples_of(reader) for line in text.splitlines(keepends=True)})


def survives(text):
    for _, found in Log([text], json_search(None)):
        with contextlib.suppress(DecodeError):
            assert not isinstance(found, Printed) or text_of(rebuild(found, Trust(None)))
    with contextlib.suppress(DecodeError):
        assert isinstance(from_text(text), BaseException)


@pytest.mark.parametrize("reader", READERS)
@settings(max_examples=settings().max_examples // 2)
@given(data=st.data())
def test_damaged_sample(reader, data):
    text = data.draw(st.sampled_from(samples_of(reader)))
    patches = st.sampled_from([*lines_of(reader), *WRAPPINGS]) | st.text(
        st.characters(), max_size=3
    )
    for _ in range(data.draw(st.integers(1, 5))):
        start = data.draw(st.integers(0, len(text)))
        stop = start + data.draw(st.sampled_from([0, 1, 10, 100, 1000]))
        text = text[:start] + data.draw(patches) + text[stop:]
    survives(text)


@pytest.mark.parametrize("reader", READERS)
@settings(max_examples=settings().max_examples // 2)
@given(data=st.data())
def test_its_lines_in_any_order(reader, data):
    survives("".join(data.draw(st.lists(st.sampled_from(lines_of(reader)), max_size=40))))


@pytest.mark.parametrize("reader", READERS)
@settings(max_examples=settings().max_examples // 20)
@given(data=st.data())
def test_one_stretch_repeated_many_times(reader, data):
    """A pattern that backtracked would take hours over this, and the test's limit would end it."""
    text = data.draw(st.sampled_from(samples_of(reader)))
    start, size = (
        data.draw(st.integers(0, len(text))),
        data.draw(st.sampled_from([1, 2, 5, 40, 400])),
    )
    survives(text[:start] + text[start : start + size] * (200_000 // size) + text[start:])


@settings(max_examples=settings().max_examples // 4)
@given(st.lists(st.tuples(st.sampled_from(sorted(SAMPLES)), st.integers(1, 3000)), max_size=5))
def test_samples_in_one_long_log_read_as_they_do_alone(parts):
    """The search passes over most of the log, which comes in chunks that end anywhere."""
    log = "".join("09:00:00 INFO all is well\n" * quiet + SAMPLES[name] for name, quiet in parts)
    chunks = (log[n : n + 4099] for n in range(0, len(log), 4099))
    expected = [each for name, _ in parts for each in read(SAMPLES[name])]
    # A worker's report alone and a caller's traceback after it count as one failure.
    assume(all(name != "dask/worker.log" for name, _ in parts[:-1]))
    assert read(*chunks) == expected
