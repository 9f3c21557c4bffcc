"""Find what is certainly a secret in a message, and leave every ordinary word as it is.

`Masker` takes any ``token=...`` for a secret, which suits a value. A person reads a message, so
there we mask only a shape that nothing else has, or a value that we know to be a secret.
"""

import functools
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

from .._util import secrets
from .._util.cpython import raw_environment
from .._util.lazy import lazy_pattern
from .._util.secrets import KEY_START, MASK, Masker, words_of
from .held import held_by

# A shorter value would turn up in other words by chance.
MIN_LENGTH = 6
# Past this many known values, one pass over a text is faster than a search for each.
MANY = 64

# In each of these, the secret is the group, unless that is only words.
_UNLESS_WORDS = [
    lazy_pattern(rf"(?s){KEY_START}((?:(?!-----).)+)(?=-----END)"),
    lazy_pattern(rf"{KEY_START}((?:(?:\s|\\+[rn])*[A-Za-z0-9+/=]{{16,}})+)"),  # Its end is cut off.
    secrets.AUTHORIZATION,
    lazy_pattern(r"\b(?i:bearer) ([\w.~+/=-]+)"),
    secrets.WEB_TOKEN,
]
_IN_A_URL = [
    secrets.URL_PASSWORD,
    # A password with a slash in it, which is often why the URL was refused.
    lazy_pattern(r"""://[^/\s:@'"]*:(?!\d*[/?#])([^\s@'"]{1,200})(?=@)"""),
    # A token in the user's place.
    lazy_pattern(r"://(?=[A-Za-z_-]{0,200}\d)([\w-]{20,200})(?=@)"),
]
# Beside ``name=`` and ``'name': ``, there are a header, a password and a command's option.
_NAME = lazy_pattern(
    r"""(?<![\w-])(?=([\w-]{1,64}))"""
    r"""(?:\1(?:=(?!=)|['"]: ?)|(?i:x-[\w-]{1,62}|password): |--[\w-]{1,62}(?:['"],)? )"""
)
_WORDS = lazy_pattern(r"(?:\W*(?:[A-Z]?[a-z_]{1,14}|[A-Z]{1,12}|\d{1,3})\b){0,50}\W*")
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
        # The lengths of those values, by their last characters.
        self._lengths: dict[str, set[int]] = {}
        self._learned: dict[int, object] = {}
        variables = tuple(raw_environment().items())
        self._add(_in_the_environment(variables, secret_names, public_names))

    def learn(self, holder: object) -> None:
        """Remember each secret that an exception or a value holds, by its name or by its shape."""
        if id(holder) not in self._learned:
            self._learned[id(holder)] = holder
            for name, text in held_by(holder).texts:
                if name is not None and is_certain(self, name, text) and not _is_sentence(text):
                    self._add([text])
                self._add(_shaped_in(self, text))

    def _add(self, values: Iterable[str]) -> None:
        for value in values:
            # A message may escape it as a repr or a URL does, or leave out the "Bearer" before it.
            scheme, _, rest = value.strip().partition(" ")
            value = rest if scheme.lower() in ("basic", "bearer", "token") else value.strip()
            escaped = re.sub(r"[^\w.~-]", lambda match: f"%{ord(match[0]):02X}", value)
            for form in {value, repr(value)[1:-1], escaped} - self._known:
                if len(form) >= MIN_LENGTH:
                    self._known.add(form)
                    self._lengths.setdefault(form[-MIN_LENGTH:], set()).add(len(form))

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
                for length in self._lengths.get(text[end - MIN_LENGTH : end], ()):
                    if length <= end and text[end - length : end] in self._known:
                        yield end - length, end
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
    if not secrets.MARKS.search(text) and "--" not in text:
        return  # Most texts are a few plain words.
    for shape in _IN_A_URL if "@" in text else ():
        for match in shape.finditer(text):
            if not (_STAND_IN.fullmatch(match[1]) or text.startswith("@sha256:", match.end())):
                yield match.span(1)
    for shape in _UNLESS_WORDS:
        for match in shape.finditer(text):
            is_word = _WORDS.fullmatch(match[1]) and not _has_joined_words(match[1])
            if not (is_word or _AUTH_PARAMETER.fullmatch(match[1]) or MASK in match[1]):
                yield match.span(1)
    yield from _named_in(masker, text)


def _shaped_in(masker: Masker, text: str) -> list[str]:
    """Return the secrets whose shape shows them here, and that are secrets anywhere."""
    found = (text[start:end] for start, end in _certain_in(masker, text))
    return [each for each in found if is_certain(Masker(), "password", each)]


def _has_joined_words(text: str) -> bool:
    """Whether it is like "abc.def.ghi", and not like "token-based"."""
    is_joined = " " not in text and any(mark in text.strip(".") for mark in "-.")
    return is_joined and not text.startswith(("token-", "auth-"))


def _named_in(masker: Masker, text: str) -> Iterator[Span]:
    """Find the secrets that follow their names."""
    end = 0
    for name in _NAME.finditer(text):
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
        if is_secret and value and not value.startswith("--") and not _STAND_IN.fullmatch(value):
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
    return _names_a_secret(masker, name) or _looks_random(value)


def _looks_random(value: str) -> bool:
    return len(value) >= 12 and _is_mixed(value) and "." not in value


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
def _in_the_environment(
    variables: tuple[Any, ...], secret_names: frozenset[str], public_names: frozenset[str]
) -> list[str]:
    masker, found = Masker(secret_names, public_names), []
    for name, value in (map(os.fsdecode, pair) for pair in variables):
        # In a program's data a "key" is seldom a secret, but STRIPE_KEY is one.
        is_a_key = name.upper().endswith(("_KEY", "_PASS", "_PW")) and _looks_random(value)
        is_public = words_of(name) in map(words_of, public_names) or name == "PWD"
        if not is_public and is_certain(masker, "password" if is_a_key else name, value):
            found.append(value)
        found += _shaped_in(masker, value)  # As in DATABASE_URL.
    return found
