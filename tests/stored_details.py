"""Samples of what a policy adds, and of the values that JSON writes with more fields.

python tests/stored_details.py FOLDER
"""

import collections
import http
import json
import linecache
import pickle
import sys
import types
from pathlib import Path

import stored

import safe_exc


def write(folder):
    functions = stored.become_worker_1()
    root = stored.catch("load", {"size": 3}, functions)
    root.__cause__ = stored.catch("fail", AttributeError("no", name="sz", obj=range(3)), functions)
    root.status, root.recent = http.HTTPStatus.GONE, collections.deque([1], 5)
    root.reply = types.SimpleNamespace(code=429)
    policy = safe_exc.Policy(locals="values", source="file", labels={"run": 7})
    folder.mkdir(parents=True, exist_ok=True)
    document = safe_exc.to_dict(root, policy=policy)
    (folder / "failure.json").write_text(json.dumps(document, indent=1))
    root.reply = safe_exc.from_dict(document).reply
    (folder / "failure.dumps").write_bytes(safe_exc.dumps(root, policy=policy))
    with safe_exc.install(policy=policy):
        (folder / "failure.pickle").write_bytes(pickle.dumps([root, policy, root.reply], 4))


def check(folder):
    plain, policy, _ = pickle.loads((folder / "failure.pickle").read_bytes())
    assert policy == safe_exc.Policy(locals="values", source="file", labels={"run": 7})
    sealed = safe_exc.loads((folder / "failure.dumps").read_bytes())
    from_json = safe_exc.from_dict(json.loads((folder / "failure.json").read_text()))
    for root in (plain, sealed, from_json):
        assert (root.status, root.recent.maxlen, root.reply.code) == (http.HTTPStatus.GONE, 5, 429)
        assert (safe_exc.origin(root).labels, "step" in dir(root.__cause__.obj)) == ({"run": 7}, 1)
        frame = root.__traceback__.tb_frame
        assert dict(frame.f_locals) == {"row": {"size": 3}}
        assert "".join(linecache.getlines(frame.f_code.co_filename)) == stored.SOURCE


if __name__ == "__main__":
    write(Path(sys.argv[1]))
