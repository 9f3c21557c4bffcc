"""Jobs for programs that never name safe_exc. Only their environment says whether they have it."""

import os
import sys
import threading
import traceback

if os.environ.get("LACKS_SAFE_EXC"):
    sys.modules["safe_exc"] = None

TEAM = "team-" + "a"  # In two parts, so that no line of source holds it.
LACKING = {"LACKS_SAFE_EXC": "1"}
OURS = {"LACKS_SAFE_EXC": "", "SAFE_EXC": "1"}
POLICY = OURS | {"SAFE_EXC_POLICY": '{"redact": "jobs:hide_the_team", "max_bytes": 30000}'}


class OverQuota(Exception):
    def __init__(self, team, limit):
        super().__init__(f"{team} is over {limit}")
        self.limit, self.lock, self.api_key = limit, threading.Lock(), "k" + "123456"


class Unprintable(Exception):
    def __str__(self):
        raise ValueError("no words")

    __repr__ = __str__


def hide_the_team(text):
    return text.replace(TEAM, "[team]")


def job(kind="awkward", counter=None):
    if counter is not None:
        with open(counter, "a") as file:
            file.write(".")
    if kind == "healthy":
        return 42
    if kind == "plain":
        raise LookupError(f"no plan for {TEAM}")
    if kind == "unprintable":
        raise Unprintable
    error = OverQuota(TEAM, 5)
    if kind == "huge":
        error.rows = [os.urandom(50).hex() for _ in range(20_000)]
    if kind == "cycle":
        error.__cause__ = RuntimeError("again")
        error.__cause__.__cause__ = error
        raise error
    try:
        {}["plan"]
    except KeyError as missing:
        raise error from missing


def chain_of(error):
    chain = []
    while error is not None and not any(error is each for each in chain):
        chain.append(error)
        error = error.__cause__
    return chain


def facts_of(error):
    """What a caller can learn from `error`, as plain data."""
    ours = (OverQuota, Unprintable, LookupError)
    found = next((each for each in chain_of(error) if isinstance(each, ours)), None)
    facts = {"caught": type(error).__name__, "printed": "".join(traceback.format_exception(error))}
    if found is None:
        return facts
    origin = sys.modules.get("safe_exc") and sys.modules["safe_exc"].origin(found)
    frames = [frame.name for frame in traceback.extract_tb(found.__traceback__)]
    return facts | {
        "class": type(found).__name__,
        "args": found.args,
        "limit": getattr(found, "limit", None),
        "cause": type(found.__cause__).__name__,
        "last_frame": "".join(frames[-1:]),
        "labels": origin and origin.labels,
    }


def is_whole(facts, team=TEAM):
    got = [facts.get(key) for key in ("class", "args", "limit", "cause", "last_frame")]
    assert got == ["OverQuota", (f"{team} is over 5",), 5, "KeyError", "job"], facts["printed"]
    return True
