"""Which names look as if they hold a secret."""

import re

MASK = "<masked>"

# Compiled on first use, by the cache in ``re``.
_WORDS = (
    r"passw(?:or)?d|passphrase|secret|token(?!i[sz])|credential|cookie|authori[sz]ation|bearer"
    r"|(?:api|access|private|signing|encryption|session)[\W_]?key|session[\W_]?id"
    r"|(?<![a-z])(?:auth|pwd|jwt|dsn)(?![a-z])"
)
_QUOTED = r"""b?'(?:[^'\\]|\\.)*'?|b?"(?:[^"\\]|\\.)*"?"""
# name=value and 'name': value, as reprs write them.
_ASSIGNMENT = (
    rf"""(?i)((?:{_WORDS})[\w-]{{0,40}}(?:['"]?\s?[=:]\s?|['"], ))"""
    rf"""(?:{_QUOTED}|\([^)]*\)?|\[[^\]]*\]?|\{{[^}}]*\}}?|(?:bearer |basic )?[^\s,;&)'">\]}}]+)"""
)
_URL_PASSWORD = r"(://[^/\s:@]*:)[^/\s@]+(?=@)"


def is_secret(name: object, value: object) -> bool:
    if isinstance(name, bytes):
        name = name.decode("latin-1")
    if not isinstance(name, str) or value is None:
        return False
    if type(value) is int and name.lower().endswith("tokens"):
        return False  # A count, such as max_tokens.
    return re.search(
        _WORDS, re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", name).lower()
    ) is not None or (re.search(_WORDS, name.lower()) is not None)


def is_secret_pair(value: object) -> bool:
    """Headers often come as a list of (name, value) pairs."""
    if type(value) is not tuple and type(value) is not list:
        return False
    return len(value) == 2 and _is_header_name(value[0]) and is_secret(*value)


def _is_header_name(name: object) -> bool:
    text = name.decode("latin-1") if isinstance(name, bytes) else name
    return isinstance(text, str) and re.fullmatch(r"[\w-]{1,64}", text) is not None


def scrub(text: str) -> str:
    """Mask what an object's own ``repr`` shows under a secret name."""
    return re.sub(_URL_PASSWORD, rf"\1{MASK}", re.sub(_ASSIGNMENT, rf"\1{MASK}", text))
