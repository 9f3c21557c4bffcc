"""Find what is certainly a secret in a message, and leave every ordinary word as it is.

`Masker` takes any ``token=...`` for a secret, which suits a value. A person reads a message, so
there we mask only a shape that nothing else has, or a value that we know to be a secret.
"""

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator
from itertools import islice
from types import MemberDescriptorType
from typing import Any

from .._model.layout import read_state
from .._model.objects import field_names
from .._util import secrets
from .._util.attempt import or_else
from .._util.cpython import raw_environment
from .._util.lazy import lazy_pattern
from .._util.secrets import KEY_START, MASK, Masker, words_of
from .._util.text import BOUNDARIES

# A shorter value would turn up in other words by chance.
MIN_LENGTH = 6
# How far we look into one value or exception.
MAX_PARTS, MAX_DEPTH = 1000, 5
# Past this many known values, one pass over a text is faster than a search for each.
MANY = 64

# In each of these, the secret is the group, unless that is only words.
_UNLESS_WORDS = [
    lazy_pattern(rf"(?s){KEY_START}((?:(?!-----).)+)(?=-----END)"),
    lazy_pattern(rf"{KEY_START}((?:(?:\s|\\+[rn])*[A-Za-z0-9+/=]{{16,}})+)"),  # Its end is cut off.
    secrets.AUTHORIZATION,
    secrets.BEARER,
    secrets.WEB_TOKEN,
]
_WORDS = lazy_pattern(r"(?:\W*(?:[A-Z]?[a-z_]{1,19}|[A-Z]{1,12}|\d{1,3})\b){0,50}\W*")
_AUTH_PARAMETER = lazy_pattern(r"[a-z_]+=\w.*")
# What stands where a secret would, in a format string, a usage text or another library's log.
_STAND_IN = lazy_pattern(
    r"\$?\{\w*(?:[.\[(!:].*)?\}?|<[\w ]*>?|%(?:\(\w+\))?[sr]|\$[A-Z_]+|\*+|\.+"
)
# A word or a place. People do set a password to "postgres", which must not vanish from messages.
_ORDINARY = lazy_pattern(
    r"(?s)[A-Za-z][a-z]{1,13}(?<!.secret)(?<!.password)|[A-Z]{1,12}|\w[\w+]*://.*"
    r"|(?![A-Za-z0-9/+]{40}\Z)(?:[~.]{0,2}/|[A-Z]:\\).*|.*\.(?:json|pem|key|txt|ya?ml)"
)
_ENDS_IN_A_SECRET = lazy_pattern(
    rf"(?:\b(?:{secrets.SECRET})|password|passwd|secret|token|apikey)$"
)

Span = tuple[int, int]


class MessageMasker(Masker):
    """A `Masker` that also knows the secrets in the environment, and in what it has `learn`ed."""

    def __init__(self, secret_names: frozenset[str], public_names: frozenset[str]) -> None:
        super().__init__(secret_names, public_names)
        self._known: set[str] = set()
        # The same values, by their last characters.
        self._by_end: dict[str, list[str]] = {}
        self._learned: dict[int, BaseException] = {}
        variables = tuple(raw_environment().items())
        self._add(_in_the_environment(variables, secret_names, public_names))

    def learn(self, exc: BaseException) -> None:
        """Remember each value that `exc` holds under a secret's name."""
        if id(exc) not in self._learned:
            self._learned[id(exc)] = exc
            for name, text in texts_in(exc):
                if name is not None and is_certain(self, name, text) and not _is_sentence(text):
                    self._add([text])

    def _add(self, values: Iterable[str]) -> None:
        for value in values:
            # A message may quote its repr, or leave out the "Bearer" before it.
            scheme, _, rest = value.strip().partition(" ")
            value = rest if scheme.lower() in ("basic", "bearer", "token") else value.strip()
            for form in {value, repr(value)[1:-1]} - self._known:
                if len(form) >= MIN_LENGTH:
                    self._known.add(form)
                    self._by_end.setdefault(form[-MIN_LENGTH:], []).append(form)

    def in_message(self, text: str) -> str:
        return _masked(text, self._spans(text))

    def in_text(self, text: str) -> str:
        return super().in_text(self.in_message(text))

    def secrets_in(self, text: str) -> list[str]:
        return [*super().secrets_in(text), *(text[a:b] for a, b in self._spans(text))]

    def _spans(self, text: str) -> list[Span]:
        return [*self._known_in(text), *_certain_in(self, text)]

    def _known_in(self, text: str) -> Iterator[Span]:
        if len(self._known) > MANY:
            for end in range(MIN_LENGTH, len(text) + 1):
                for value in self._by_end.get(text[end - MIN_LENGTH : end], ()):
                    if text.endswith(value, 0, end):
                        yield end - len(value), end
            return
        for value in self._known:
            end = 0
            while (start := text.find(value, end)) >= 0:
                yield start, (end := start + len(value))


def _masked(text: str, spans: list[Span]) -> str:
    pieces: list[str] = []
    done = -1
    for start, end in sorted(spans):
        if start > done:
            pieces += text[max(done, 0) : start], MASK
        done = max(done, end)
    return "".join([*pieces, text[done:]]) if pieces else text


# BY SHAPE


def _certain_in(masker: Masker, text: str) -> Iterator[Span]:
    if not secrets.MARKS.search(text):
        return  # Most texts are a few plain words.
    for match in secrets.URL_PASSWORD.finditer(text):
        if not _STAND_IN.fullmatch(match[1]):
            yield match.span(1)
    for shape in _UNLESS_WORDS:
        for match in shape.finditer(text):
            is_word = _WORDS.fullmatch(match[1]) and not _has_joined_words(match[1])
            if not (is_word or _AUTH_PARAMETER.fullmatch(match[1]) or MASK in match[1]):
                yield match.span(1)
    yield from _named_in(masker, text)


def _has_joined_words(text: str) -> bool:
    return " " not in text and any(mark in text.strip(".") for mark in "-.")


def _named_in(masker: Masker, text: str) -> Iterator[Span]:
    """Find the secrets among ``name=value`` and ``'name': value``."""
    end = 0
    for name in secrets.NAME_IN_TEXT.finditer(text):
        if name.start() < end or not masker.may_be_secret(name[1]):
            continue
        if (match := secrets.value_after(name)) is None:
            continue
        start, end = match.span(match.lastindex or 0)
        value = text[start:end]
        if secrets.is_in_a_query(name):  # There even a word is one.
            is_secret = _names_a_secret(masker, name[1]) or (len(value) >= 16 and _is_mixed(value))
        elif match[3] is None:
            is_secret = is_certain(masker, name[1], value) and not _is_sentence(value)
        else:  # Without quotes, it may be a line of code.
            is_code = "(" in value or "[" in value or not any(map(str.isdigit, value))
            is_secret = not is_code and is_certain(masker, name[1], value)
        if is_secret and value and not _STAND_IN.fullmatch(value):
            yield start, end


# BY NAME


def is_certain(masker: Masker, name: str, value: str) -> bool:
    """Whether `value`, which is kept under `name`, is a secret wherever it turns up."""
    if len(value) < MIN_LENGTH or not masker.is_secret(name, value):
        return False
    if _ORDINARY.fullmatch(value) or _STAND_IN.fullmatch(value[:100]):
        return False
    if words_of(name) == "token":  # A parser has those too.
        return _is_mixed(value) or (len(value) >= 16 and not value.isidentifier())
    # A name such as AUTH_HOST or TOKEN_MODEL is mostly only about a secret.
    return _names_a_secret(masker, name) or (
        len(value) >= 12 and _is_mixed(value) and "." not in value
    )


def _names_a_secret(masker: Masker, name: str) -> bool:
    """Whether it ends in a secret's word, or is one of the policy's ``secret_names``."""
    is_usual = Masker().is_secret(name, "")
    ends_in_one = _ENDS_IN_A_SECRET.search(words_of(name[-secrets.MAX_NAME :])) is not None
    return masker.is_secret(name, "") and (ends_in_one or not is_usual)


def _is_mixed(value: str) -> bool:
    return any(map(str.isdigit, value)) and any(map(str.isalpha, value))


def _is_sentence(value: str) -> bool:
    """A form's errors are kept under its fields' names, as in {"password": "Too short."}."""
    return " " in value and _WORDS.fullmatch(value) is not None


@functools.lru_cache(maxsize=8)
def _in_the_environment(variables: tuple[Any, ...], *names: frozenset[str]) -> list[str]:
    masker, found = Masker(*names), []
    for name, value in (map(os.fsdecode, pair) for pair in variables):
        if name != "PWD" and is_certain(masker, name, value):
            found.append(value)
        passwords = secrets.URL_PASSWORD.findall(value)  # As in DATABASE_URL.
        found += (each for each in passwords if is_certain(masker, "password", each))
    return found


# WHAT A VALUE HOLDS


def texts_in(root: object, *, opens_objects: bool = True) -> Iterator[tuple[str | None, str]]:
    """Yield the texts that `root` holds, nearest first, each with the name that it is under."""
    pending: list[tuple[Any, Any, int]] = [(None, root, 0)]
    seen: set[int] = set()
    for name, value, depth in pending:
        kind = type(value)
        if issubclass(kind, (str, bytes, bytearray)):
            yield _as_text(name) if isinstance(name, (str, bytes)) else None, _as_text(value)
        elif depth < MAX_DEPTH and id(value) not in seen and kind not in (int, float, type(None)):
            seen.add(id(value))
            if opens_objects or issubclass(kind, (dict, list, tuple, set, frozenset)):
                parts = or_else([], _parts_of, name, value, MAX_PARTS - len(pending))
                pending += [(*part, depth + 1) for part in parts]


def _as_text(value: str | bytes | bytearray) -> str:
    return str.__str__(value) if isinstance(value, str) else str(value, "latin-1")


def _parts_of(name: object, value: Any, room: int) -> list[tuple[Any, Any]]:
    kind = type(value)
    parts: Iterable[tuple[Any, Any]]
    if issubclass(kind, BOUNDARIES):
        return []
    if issubclass(kind, BaseException):
        own = read_state(value)
        parts = (*(own.attributes or {}).items(), *(own.fields or {}).items(), (None, own.args))
    elif issubclass(kind, dict):
        parts = dict.items(value)
    elif issubclass(kind, tuple) and (fields := field_names(value)):
        parts = zip(fields, tuple.__iter__(value), strict=False)
    elif Masker().is_secret_pair(value):
        parts = [(value[0], value[1])]
    elif base := next((b for b in (list, tuple, set, frozenset) if issubclass(kind, b)), None):
        parts = ((name, item) for item in base.__iter__(value))
    elif kind.__dictoffset__:
        parts = dict.items(object.__getattribute__(value, "__dict__"))
    else:
        parts = _slots_of(value)
    return list(islice(parts, max(room, 0)))


def _slots_of(value: object) -> Iterator[tuple[str, Any]]:
    for cls in type(value).__mro__:
        for name, slot in vars(cls).items():
            if type(slot) is MemberDescriptorType:
                with contextlib.suppress(AttributeError):  # It is not set.
                    yield name, slot.__get__(value)
