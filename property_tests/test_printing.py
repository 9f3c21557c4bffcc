"""Print, parse and print again. Damaged text gives only an exception or ``DecodeError``."""

import contextlib

from failures import FAILURES, QuotaError
from helpers import caught, raised, text_of
from hypothesis import assume, given
from hypothesis import strategies as st

from safe_exc import DecodeError, fingerprint, from_text
from safe_exc.testing import exception_graphs


def make(cls, message, notes, was_raised):
    exc = cls(message, limit=5) if cls is QuotaError else cls(message)
    if notes:
        exc.__notes__ = notes
    return raised(exc) if was_raised else exc


LINES = st.text("ab :|+-^é漢'", max_size=8).filter(lambda line: line == line.strip())
NODES = st.builds(
    make,
    st.sampled_from([ValueError, KeyError, OSError, QuotaError, StopIteration]),
    st.lists(LINES.filter(bool), max_size=3).map("\n".join),
    st.lists(LINES.filter(bool), max_size=2),
    st.booleans(),
)


@given(exception_graphs() | exception_graphs(NODES), st.sampled_from(["", "09:00:01 app[7]: "]))
def test_text_prints_again_as_it_was(exc, prefix):
    text = text_of(raised(exc) if prefix else exc)
    assume(text.replace("\n", "").isprintable())  # Colour codes and other line ends are removed.
    assume(not text.endswith("\n\n"))  # So are blank lines at the end.
    got = from_text("".join(f"{prefix}{line}\n" for line in text.splitlines()))
    assert text_of(got) == text
    assert fingerprint(got) == fingerprint(exc)


TEXTS = [text_of(caught(func)) for func, _ in FAILURES.values()]
PIECES = sorted({line for text in TEXTS for line in text.splitlines(keepends=True)[:30]})


def survives(text):
    with contextlib.suppress(DecodeError):
        got = from_text(text)
        assert isinstance(got, BaseException)
        assert text_of(got)


@given(st.sampled_from(TEXTS), st.data())
def test_damaged_text(text, data):
    for _ in range(data.draw(st.integers(1, 4))):
        start = data.draw(st.integers(0, len(text)))
        stop = start + data.draw(st.sampled_from([0, 1, 10, 100, 10_000]))
        patch = data.draw(st.sampled_from(PIECES) | st.text(st.characters(), max_size=3))
        text = text[:start] + patch + text[stop:]
    survives(text)


@given(st.lists(st.sampled_from(PIECES) | st.text(st.characters(), max_size=20)))
def test_random_text(pieces):
    survives("".join(pieces))
