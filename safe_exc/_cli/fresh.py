"""Load pickles in a new process, as a worker would.

In the process that wrote them, cloudpickle finds each class in its cache, and never builds it.
"""

import json
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

SECONDS = 120

# It imports nothing of ours. A load can print, so the answers go to a file, one line each.
_LOADER = """
import json, os, pickle, sys
with open(sys.argv[1], "rb") as file:
    sys.path[:], pickles = pickle.load(file)
with open(sys.argv[2], "w", buffering=1) as answers:
    for data in pickles:
        try:
            pickle.loads(data)
            problem = None
        except BaseException as error:
            problem = f"{type(error).__name__}: {error}"
        print(json.dumps(problem), file=answers)
os._exit(0)
"""


def load_elsewhere(pickles: list[bytes]) -> list[str | None]:
    """For each pickle, why it does not load, or None if it does."""
    problems: list[str | None] = []
    while rest := pickles[len(problems) :]:
        with tempfile.TemporaryDirectory() as folder:
            request, answers = Path(folder, "request"), Path(folder, "answers")
            request.write_bytes(pickle.dumps((sys.path, rest)))
            answers.touch()
            command = [sys.executable, "-c", _LOADER, str(request), str(answers)]
            try:
                done = subprocess.run(
                    command, stdin=subprocess.DEVNULL, timeout=SECONDS + len(rest)
                )
                ending = f"loading it ended the process, with status {done.returncode}"
            except subprocess.TimeoutExpired:
                ending = "loading it did not finish"
            problems += map(json.loads, answers.read_text().splitlines())
        if len(problems) < len(pickles):
            problems.append(ending)
    return problems
