"""Damaged documents give an exception that prints, or DecodeError, and nothing else."""

import contextlib
import json
import sys

from failures import FAILURES
from helpers import caught, printed
from hypothesis import given
from hypothesis import strategies as st
from test_json import VALUES

import safe_exc

EXAMPLES = [caught(func) for func, _ in FAILURES.values()] + [KeyError(value) for value in VALUES]
DOCUMENTS = [json.dumps(safe_exc.to_dict(exc, locals=True)) for exc in EXAMPLES]
# Printing these would run their own code on damaged attributes, so they print as stand-ins.
HAVE_GETATTR = {type(exc).__name__ for exc in EXAMPLES if hasattr(type(exc), "__getattr__")}


def places(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


# Pieces of real documents make mutations that get past the first checks.
PIECES = sorted(
    {json.dumps(holder[key]) for text in DOCUMENTS for holder, key in places(json.loads(text))}
)
KEYS = sorted(
    {key for text in DOCUMENTS for _, key in places(json.loads(text)) if isinstance(key, str)}
)
CLASSES = sorted(n for n, c in vars(sys.modules["builtins"]).items() if isinstance(c, type))
EDGES = [
    None,
    True,
    -1,
    0,
    1,
    2,
    2**31 - 2,
    2**31,
    10**30,
    1.5,
    float("nan"),
    "",
    "\0",
    "\ud800",
    "a\nb",
    [],
    {},
]
REPLACEMENTS = st.one_of(
    st.sampled_from(EDGES).map(json.dumps),
    st.sampled_from(PIECES),
    st.sampled_from(CLASSES).map(json.dumps),
    st.integers(0, 3).map(lambda n: json.dumps({"$type": "exception", "value": n})),
    st.text(max_size=5).map(json.dumps),
).map(json.loads)
ACTIONS = st.sampled_from(["replace", "replace", "delete", "add", "class"])
MUTATIONS = st.tuples(
    st.integers(0, 10**6), ACTIONS, REPLACEMENTS, st.sampled_from(KEYS), st.sampled_from(CLASSES)
)


@given(st.sampled_from(DOCUMENTS), st.lists(MUTATIONS, min_size=1, max_size=3))
def test_mutated_document(text, mutations):
    data = json.loads(text)
    for number, action, value, name, cls in mutations:
        found = list(places(data))
        holder, key = found[number % len(found)]
        if action == "class":
            with contextlib.suppress(LookupError, TypeError, AttributeError):
                data["exceptions"][0].update({"class": cls, "module": "builtins"})
        elif action == "delete":
            del holder[key]
        elif action == "add" and isinstance(holder, dict):
            holder[name] = value
        else:
            holder[key] = value
    try:
        exc = safe_exc.from_dict(data)
    except safe_exc.DecodeError as error:
        problem = str(error)
    else:
        assert isinstance(exc, Exception)
        runs_code = any(name in json.dumps(data) for name in HAVE_GETATTR)
        assert printed(safe_exc.from_dict(data, allow=()) if runs_code else exc)
        assert isinstance(safe_exc.from_dict(safe_exc.to_dict(exc)), Exception)
        return
    assert ": " in problem
