"""Recognise a secret by the name that it is kept under, or by its shape, and mask it."""

import enum
import functools
import numbers
import re
from collections.abc import Iterable
from typing import Any

from .lazy import lazy_pattern

MASK = "<masked>"

# Each pattern below reads a name as its words in lower case, with a space between them.
_KINDS = "api|access|private|signing|encryption|session|secret|master|ssh|auth|account|app|client"
SECRET = (
    r"pass(?:word|wd|phrase|code)s?|pass (?:word|phrase)|pwd|secrets?|token|credentials?|creds"
    r"|cookies?|authori[sz]ation|auth|bearer|jwt|dsn|otp|session ?id"
    rf"|(?:{_KINDS}) ?keys?|(?:{_KINDS}|refresh|oauth) ?tokens|(?:db|smtp|user|admin) ?pass"
)
# The second part is for words that are run together, as in PGPASSWORD or csrftoken.
_HAS_SECRET = lazy_pattern(rf"\b(?:{SECRET})\b|(?:password|passwd|secret|token|apikey)\b")
_IS_SECRET = lazy_pattern(rf"{SECRET}|pin|(?:access|api|auth|client) ?(?:token|secret)")
# Names that are about a secret and do not hold it, and a tokenizer's special tokens.
_HARMLESS = lazy_pattern(
    r" (?:count|type|names?|length|len|size|endpoint|method|scheme|index|limit|expiry|ids|path"
    r"|file|policy|(?<!secret )ur[il])$|\b(?:pad|eos|bos|unk|sep|cls|mask|stop) token\b"
)
_WORD = lazy_pattern(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_A-Za-z]+")
_IN_A_QUERY = frozenset({"key", "sig", "signature", "x amz signature", "x goog signature"})
MAX_NAME, MAX_URL = 200, 4000

# In each shape, the secret is the last group. None of them goes over a stretch of text twice.
URL_PASSWORD = lazy_pattern(r"""://[^/\s:@'"]*:(?!\d+[?#])([^/\s'"]+)(?=@)""")
AUTHORIZATION = lazy_pattern(
    r"""(?i:authorization)['"]?: ?['"]?(?i:basic|bearer|token) ([\w.~+/=-]+)"""
)
# But not a plain word, as in "Bearer token is missing".
_BEARER = lazy_pattern(r"\b(?i:bearer) (?![A-Z]?[a-z]{1,19}(?:[.=]?(?![\w.~+/=-])))([\w.~+/=-]+)")
WEB_TOKEN = lazy_pattern(r"(?<![\w-])(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)")
KEY_START = r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
_SHAPES = [
    lazy_pattern(rf"{KEY_START}(.+?)(?=-----END|\Z)", re.S),
    *(URL_PASSWORD, AUTHORIZATION, _BEARER),
    lazy_pattern(r"\ABearer (?![Tt]oken\Z)(\w+)\Z"),
    WEB_TOKEN,
]
MARKS = lazy_pattern(r"[=:]|-----|eyJ|(?i:bearer )")
_NAME = r"(?<![\w-])([\w-]{1,64})"
_NAME_IN_TEXT = lazy_pattern(rf"""{_NAME}(?:=(?!=)|['"]: ?)""")
_NAME_IN_REPR = lazy_pattern(rf"""{_NAME}(?:['"]? ?[=:](?!=) ?|['"], )""")
_VALUE = lazy_pattern(
    r"""b?'([^'\\]*(?:\\.[^'\\]*)*)'?|b?"([^"\\]*(?:\\.[^"\\]*)*)"?"""
    r"""|(\([^)]*\)?|\[[^\]]*\]?|\{[^}]*\}?|(?i:bearer |basic )?[^\s,;&)'">\]}]+)"""
)
_CONSTANTS = {
    "None": None,
    "null": None,
    "True": True,
    "true": True,
    "False": False,
    "false": False,
}


@functools.lru_cache(maxsize=4096)
def words_of(name: str) -> str:
    """Split a name into words: ``X-Api-Key``, ``apiKey`` and ``API_KEY_2`` all hold "api key"."""
    return " ".join(_WORD.findall(name)).lower()


class Masker:
    """Masks `secret_names` as well as the usual ones, and never `public_names`."""

    def __init__(self, secret_names: Iterable[str] = (), public_names: Iterable[str] = ()) -> None:
        self._secret = [f" {words_of(name)} " for name in secret_names]
        self._public = {words_of(name) for name in public_names}

    def is_secret(self, name: object, value: object) -> bool:
        """Whether all of `value` must be masked because of its name."""
        text = name.decode("latin-1") if isinstance(name, bytes) else name
        if not isinstance(text, str) or value is None or issubclass(type(value), (bool, enum.Enum)):
            return False
        words = words_of(str.__getitem__(text, slice(-MAX_NAME, None)))
        if words in self._public:
            return False
        if issubclass(type(value), numbers.Number):  # Mostly counts and ids, such as token_count.
            return f" {words} " in self._secret or _IS_SECRET.fullmatch(words) is not None
        if any(secret in f" {words} " for secret in self._secret):
            return True
        if words.endswith("dsn") and type(value) is str and self.in_text(value) != value:
            return False  # Its shape shows which part is the secret.
        return _HAS_SECRET.search(words) is not None and _HARMLESS.search(words) is None

    def is_secret_pair(self, value: Any) -> bool:
        """Whether this is a secret's name and its value. Headers often come as such pairs."""
        if (type(value) is not tuple and type(value) is not list) or len(value) != 2:
            return False
        name = value[0].decode("latin-1") if type(value[0]) is bytes else value[0]
        return type(name) is str and bool(re.fullmatch(_NAME, name)) and self.is_secret(*value)

    def in_text(self, text: str) -> str:
        """Mask each part of `text` that has the shape of a secret. Takes linear time."""
        if not MARKS.search(text):
            return text  # Most texts are a few plain words.
        return self._named_values(_shapes(text), _NAME_IN_TEXT)

    def learn(self, holder: object) -> None:
        """Remember the secrets that `holder` has. That takes a `MessageMasker`."""

    def in_message(self, text: str) -> str:
        """Mask only what is certainly a secret. That takes a `MessageMasker`."""
        return text

    def in_bytes(self, data: bytes | bytearray) -> bytes | bytearray:
        return type(data)(self.in_text(data.decode("latin-1")).encode("latin-1"))

    def secrets_in(self, text: str) -> list[str]:
        """Return the parts of `text` that `in_text` masks."""
        found: list[str] = []
        if MARKS.search(text):
            self._named_values(_shapes(text, found), _NAME_IN_TEXT, found)
        return found

    def in_repr(self, text: str) -> str:
        """Like `in_text`, but also for ``name: value`` and the other ways of a repr."""
        return self._named_values(_shapes(text), _NAME_IN_REPR)

    def _named_values(
        self, text: str, names: re.Pattern[str], found: list[str] | None = None
    ) -> str:
        pieces: list[str] = []
        done = read = 0
        may_be_secret = functools.lru_cache(1024)(self.may_be_secret)
        for name in names.finditer(text):
            if not may_be_secret(name[1]) or name.start() < read:
                continue
            in_query = is_in_a_query(name)
            signs = in_query and words_of(name[1]) in _IN_A_QUERY.difference(self._public)
            if not (signs or self.is_secret(name[1], "")):
                continue
            if (value := value_after(name)) is None:
                continue
            start, read = value.span(value.lastindex or 0)
            bare = value[3] or ""
            sample = 0 if bare.isdigit() and not in_query else _CONSTANTS.get(bare, "")
            is_secret = start < read and (signs or self.is_secret(name[1], sample))
            if is_secret and not text.startswith(MASK, read - len(MASK) + 1):  # Not masked yet.
                pieces += text[done:start], MASK
                done = read
                if found is not None:
                    found.append(text[start:read])
        return "".join([*pieces, text[done:]]) if pieces else text

    def may_be_secret(self, name: str) -> bool:
        return words_of(name) in _IN_A_QUERY or self.is_secret(name, "")


def is_in_a_query(name: re.Match[str]) -> bool:
    return name.string[name.start() - 1 : name.start()] in ("?", "&")


def value_after(name: re.Match[str]) -> re.Match[str] | None:
    """Match a value: in group 1 or 2 if it has quotes, and else in 3. A URL's ends at a "#"."""
    text, start = name.string, name.end()
    is_bare = is_in_a_query(name) and not text.startswith(("'", '"'), start)
    fragment = text.find("#", start, start + MAX_URL) if is_bare else -1
    return _VALUE.match(text, start, len(text) if fragment < 0 else fragment)


def _shapes(text: str, found: list[str] | None = None) -> str:
    for shape in _SHAPES:
        if found is not None:
            found += shape.findall(text)
        text = shape.sub(lambda match: match[0][: match.start(1) - match.start()] + MASK, text)
    return text
