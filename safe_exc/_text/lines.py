"""One line of a log."""

import dataclasses
import unicodedata


@dataclasses.dataclass(slots=True)
class Line:
    number: int
    text: str
    # Whether it has become part of a failure.
    is_used: bool = False


def lines_of(text: str) -> list[str]:
    text = text.removeprefix("\ufeff")
    lines = text.removesuffix("\n").split("\n") if "\n" in text else text.split("\r")
    return [line.rstrip("\r") for line in lines] if "\r" in text else lines


def with_plain_spaces(text: str) -> str:
    """Terminals pad lines, and web pages change spaces."""
    return text.replace("\xa0", " ").rstrip(" \t")


def width_of(text: str) -> int:
    """On a terminal, where a wide character takes two columns."""
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in text)


def indent_of(text: str) -> int:
    return len(text) - len(text.lstrip(" "))
