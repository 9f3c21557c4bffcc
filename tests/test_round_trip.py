"""Each kind of failure, by each transport, with the receiver in another process."""

import functools
import json
import pickle

import pytest
from failures import FAILURES, describe
from helpers import caught, elsewhere
from library_failures import LIBRARY_FAILURES

import safe_exc

EVERY = {**FAILURES, **LIBRARY_FAILURES}
VIAS = ["sanitize", "install", "dumps", "json"]


def send(names, via):
    sent = {}
    for name in names:
        func, expressions = EVERY[name]
        exc = caught(func)
        if via == "install":
            safe_exc.install()
        encode = {
            "sanitize": lambda e: pickle.dumps(safe_exc.sanitize(e)),
            "install": pickle.dumps,
            "dumps": safe_exc.dumps,
            "json": lambda e: json.dumps(safe_exc.to_dict(e), allow_nan=False),
        }[via]
        sent[name] = describe(exc, expressions), encode(exc)
    return sent


def receive(sent, via):
    decode = {"dumps": safe_exc.loads, "json": lambda data: safe_exc.from_dict(json.loads(data))}
    load = decode.get(via, pickle.loads)
    return {name: describe(load(data), EVERY[name][1]) for name, (_, data) in sent.items()}


@functools.cache
def both_sides(names, via):
    sent = elsewhere(send, names, via)
    return {name: seen for name, (seen, _) in sent.items()}, elsewhere(receive, sent, via)


@pytest.mark.parametrize("via", VIAS)
@pytest.mark.parametrize("name", FAILURES)
def test_failure_arrives_whole(name, via):
    sent, got = both_sides(tuple(FAILURES), via)
    assert not any(value.startswith("raises") for value in sent[name]["values"].values())
    assert got[name] == sent[name]


@pytest.mark.full
@pytest.mark.parametrize("via", VIAS)
@pytest.mark.parametrize("name", LIBRARY_FAILURES)
def test_library_failure_arrives_whole(name, via):
    sent, got = both_sides(tuple(LIBRARY_FAILURES), via)
    assert not any(value.startswith("raises") for value in sent[name]["values"].values())
    if via == "json":  # It holds no objects.
        del sent[name]["values"], got[name]["values"]
    assert got[name] == sent[name]
