"""Check that the first release, which is in FOLDER, opens what this one writes.

python tests/first_release.py FOLDER
"""

import collections
import http
import json
import pickle
import sys

import cloudpickle
from failures import QuotaError
from helpers import python, raised, succeeds

import safe_exc
from safe_exc import integrations

READER = """
import json, pickle, sys
sys.path.insert(0, sys.argv[1])
import safe_exc
assert not hasattr(safe_exc, "Policy"), "this is not the first release"
pickles, awkward, text, guarded = pickle.load(sys.stdin.buffer)
for installed in (False, True):
    for got in (*map(pickle.loads, pickles), safe_exc.from_dict(json.loads(text))):
        assert (type(got), got.filename, got.status) == (FileNotFoundError, "a.csv", 410), got
    assert "QuotaError: ann is over 5" in str(pickle.loads(awkward))
    assert pickle.loads(guarded)().run() == "ran"
    safe_exc.install()
"""


def main():
    class Base:
        def run(self):
            return "ran"

    guarded = cloudpickle.dumps(safe_exc.entrypoint(type("Guarded", (Base,), {})))
    exc = FileNotFoundError(2, "no such file", "a.csv")
    raised(exc, status=http.HTTPStatus.GONE, recent=collections.deque([1]))
    exc.__cause__ = raised(QuotaError("ann", limit=5))
    policy = safe_exc.Policy(source="function", locals="values", labels={"run": 7})
    with safe_exc.install():
        pickles = [pickle.dumps(each) for each in (exc, integrations.wrap(exc))]
        awkward = pickle.dumps(exc.__cause__)
    request = pickles, awkward, json.dumps(safe_exc.to_dict(exc, policy=policy)), guarded
    succeeds(python("-c", READER, sys.argv[1], stdin=pickle.dumps(request)))


if __name__ == "__main__":
    main()
