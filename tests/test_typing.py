"""What a user's strictly typed program sees."""

from pathlib import Path

import pytest
from helpers import python, succeeds

import safe_exc

PROGRAM = """
from collections.abc import AsyncIterator, Iterator
from typing import Any

from typing_extensions import assert_type

import safe_exc
from safe_exc.testing import assert_survives

@safe_exc.entrypoint
def scale(value: int, *, by: float = 2) -> str:
    return str(value * by)

@safe_exc.entrypoint(skip=[KeyError, OSError], locals=True)
def rows(count: int) -> Iterator[int]:
    yield count

@safe_exc.entrypoint(skip=KeyError)
class Actor:
    @safe_exc.entrypoint
    async def fetch(self, key: str) -> bytes:
        return b""

    @safe_exc.entrypoint
    async def stream(self) -> AsyncIterator[int]:
        yield 1

async def main(error: OSError) -> None:
    assert_type(scale(1, by=3), str)
    assert_type(rows(1), Iterator[int])
    assert_type(await Actor().fetch("k"), bytes)
    assert_type(Actor().stream(), AsyncIterator[int])
    assert_type(safe_exc.sanitize(error), OSError)
    assert_type(safe_exc.sanitize(error, skip=OSError), BaseException)
    assert_type(safe_exc.origin(error), safe_exc.Origin | None)
    assert_type(safe_exc.to_dict(error), dict[str, Any])
    assert_type(safe_exc.diagnose(error)[0].path, str)
    assert_survives(safe_exc.from_dict({}, allow=[OSError]))
    with safe_exc.install() as installation:
        assert_type(installation.hooks, dict[str, str])
    # Strict mode reports an ignore that is not needed, so each of these must be an error.
    scale("1")  # type: ignore[arg-type]
    rows()  # type: ignore[call-arg]
    safe_exc.sanitize("text")  # type: ignore[call-overload]
    safe_exc.sanitise  # type: ignore[attr-defined]
"""


@pytest.mark.full
def test_strictly_typed_program(tmp_path):
    assert Path(safe_exc.__file__).with_name("py.typed").exists()
    (tmp_path / "program.py").write_text(PROGRAM)
    assert "Success" in succeeds(python("-m", "mypy", "--strict", "program.py", cwd=tmp_path))
