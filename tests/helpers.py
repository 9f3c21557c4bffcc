"""What the tests share: fresh processes, and ways to compare exceptions."""

import atexit
import collections
import contextlib
import functools
import io
import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from unittest import mock

from systems import WINDOWS, contained

import safe_exc

if sys.version_info >= (3, 11):
    from builtins import BaseExceptionGroup, ExceptionGroup
else:
    from exceptiongroup import BaseExceptionGroup, ExceptionGroup

__all__ = ["BaseExceptionGroup", "ExceptionGroup"]

TESTS = Path(__file__).parent
ROOT = TESTS.parent
TEST_FOLDERS = sorted({path.parent for path in TESTS.glob("*/test_*.py")})


def throw(exc):
    raise exc


def caught(func, *args, **kwargs):
    try:
        func(*args, **kwargs)
    except BaseException as exc:
        return exc
    raise AssertionError(f"{func} did not raise")


def raised(exc, **attributes):
    vars(exc).update(attributes) if attributes else None
    return caught(throw, exc)


def text_of(exc):
    return "".join(traceback.format_exception(exc))


def printed(exc):
    return re.sub(r"0x[0-9a-f]{6,}", "0x", text_of(exc))


def frame_names(exc):
    return [frame.f_code.co_name for frame, _ in traceback.walk_tb(exc.__traceback__)]


def through_dumps(exc, **options):
    return safe_exc.loads(safe_exc.dumps(exc, **options))


def through_pickle(exc, protocol=None):
    return pickle.loads(pickle.dumps(safe_exc.sanitize(exc), protocol))


def through_json(exc, allow=None, **options):
    text = json.dumps(safe_exc.to_dict(exc, **options), allow_nan=False, ensure_ascii=False)
    return safe_exc.from_dict(json.loads(text.encode()), allow=allow)


def installed_pickle(exc, policy=None, protocol=None):
    with safe_exc.install(policy=policy):
        return pickle.dumps(exc, protocol)


# Under a policy: how to write a failure, and how to read it.
POLICY_ROUTES = {
    "dumps": (lambda exc, policy: safe_exc.dumps(exc, policy=policy), safe_exc.loads),
    "json": (
        lambda exc, policy: json.dumps(safe_exc.to_dict(exc, policy=policy)).encode(),
        lambda data: safe_exc.from_dict(json.loads(data)),
    ),
    "install": (installed_pickle, pickle.loads),
}


def without_safe_exc(data, load=pickle.loads):
    """Load a pickle as a process would that cannot import safe_exc."""
    ours = {name: None for name in sys.modules if name.partition(".")[0] == "safe_exc"}
    with mock.patch.dict(sys.modules, ours):
        return load(data)


def records_in(folder):
    files = sorted(Path(folder).glob("*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def logged(folder):
    """Count the failures in a log of failures, by the last part of their class and their task."""
    counts = collections.Counter()
    for record in records_in(folder):
        task = record["task"] and record["task"].rpartition(".")[2]
        counts[record["class"].rpartition(".")[2], task] += record["count"]
    return counts


def debug(exc, *commands):
    """Return what pdb prints for these commands, in the frames of `exc`."""
    import pdb  # Slow to import, and each test's process imports this module.

    out = io.StringIO()
    debugger = pdb.Pdb(stdin=io.StringIO("\n".join([*commands, "q\n"])), stdout=out, readrc=False)
    debugger.reset()
    debugger.interaction(None, exc.__traceback__)
    return out.getvalue()


def environment(*paths):
    search = [*paths, TESTS, *TEST_FOLDERS, Path(safe_exc.__file__).parent.parent]
    # Without bytecode files, each of a thousand processes would compile the package again.
    # Windows would write to a pipe in its own code page.
    settings = {"PYTHONDONTWRITEBYTECODE": "", **({"PYTHONIOENCODING": "utf-8"} if WINDOWS else {})}
    return {**os.environ, **settings, "PYTHONPATH": os.pathsep.join(map(str, search))}


@functools.cache
def private_network():
    """The prefix that runs a command with loopback alone, where the kernel allows it."""
    with contextlib.suppress(OSError):
        probe = ["unshare", "--net", "ip", "link", "set", "lo", "up"]
        if subprocess.run(probe, capture_output=True).returncode == 0:
            return ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    return []


def keep_on_loopback(env, home):
    """Without these Ray reports usage, and asks outside addresses where it is running."""
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    env = {k: v for k, v in env.items() if not k.lower().endswith("_proxy")}
    env.update(HOME=home, RAY_USAGE_STATS_ENABLED="0", AWS_EC2_METADATA_DISABLED="true")
    return env | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


_RAY_CLUSTER = """
import ray, sys
ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=2 * 10**8)
print("address", ray.get_runtime_context().gcs_address, flush=True)
sys.stdin.read()
ray.shutdown()
"""


@functools.cache
def shared_ray():
    """Start the cluster that Ray's tests share, since starting one takes longer than most do.

    Each test is a job of its own there, and so has workers of its own. Returns the prefix that
    joins the cluster's network, and the variables that lead to it.
    """
    stack = contextlib.ExitStack()
    home = stack.enter_context(tempfile.TemporaryDirectory())
    command = [*private_network(), sys.executable, "-c", _RAY_CLUSTER]
    options = {"env": keep_on_loopback(environment(), home), "cwd": home}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    cluster = stack.enter_context(contained(command, **options, **pipes))

    @atexit.register
    def stop():
        with stack, contextlib.suppress(subprocess.TimeoutExpired):
            cluster.communicate(timeout=30)

    address = next(line for line in cluster.stdout if line.startswith(b"address ")).split()[1]
    prefix = private_network() and ["nsenter", f"--net=/proc/{cluster.pid}/ns/net"]
    return prefix, {"HOME": home, "SAFE_EXC_TEST_RAY": address.decode()}


def python(
    *args, paths=(), stdin=b"", timeout=240, cwd=None, engine=False, executable=None, variables=()
):
    """Run Python with a timeout and a memory cap. With `engine`, keep it on loopback too.

    With ``engine="ray"``, it can reach the shared cluster.
    """
    env, prefix = environment(*paths) | dict(variables), []
    with contextlib.ExitStack() as stack:
        # Windows removes no folder that a process is in, even one that is being killed.
        home = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=WINDOWS))
        if engine:
            env = keep_on_loopback(env, home)
            prefix = [] if "SAFE_EXC_TEST_REDIS" in env else private_network()
        if engine == "ray":
            prefix, leads = shared_ray()
            env |= leads
        # Files, because an engine's helper processes can hold a pipe open.
        out, err = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(2))
        command = [*prefix, executable or sys.executable, *map(str, args)]
        options = {"env": env, "cwd": cwd or home, "stdout": out, "stderr": err}
        with contained(command, stdin=subprocess.PIPE, **options) as process:
            process.communicate(stdin, timeout)
        out.seek(0), err.seek(0)
        texts = (file.read().decode(errors="replace") for file in (out, err))
        texts = (text.replace(os.linesep, "\n") for text in texts)
        return subprocess.CompletedProcess(command, process.returncode, *texts)


def succeeds(result):
    assert result.returncode == 0, f"{result.stdout[-4000:]}\n{result.stderr[-8000:]}"
    return result.stdout


_CALL = """
import importlib, pickle, sys
module, name, args, kwargs, answer = pickle.load(sys.stdin.buffer)
func = getattr(importlib.import_module(module), name)
result = getattr(func, "body", func)(*args, **kwargs)
with open(answer, "wb") as file:
    pickle.dump(result, file)
"""


def elsewhere(func, *args, kwargs=None, must_be_quiet=False, **options):
    """Call a module-level function in a new process, and return its result."""
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer")
        request = pickle.dumps((func.__module__, func.__name__, args, kwargs or {}, str(answer)))
        result = python("-c", _CALL, stdin=request, **options)
        succeeds(result)
        if must_be_quiet:
            assert re.findall(r"Warning: safe_exc.*", result.stdout + result.stderr) == []
        return pickle.loads(answer.read_bytes())


def isolated(test=None, **options):
    """Run a test in a new process, for those that depend on or change global state."""
    if test is None:
        return functools.partial(isolated, **options)

    @functools.wraps(test)
    def launch(**fixtures):
        # A hook that fails leaves its library to run bare, which an easy case would not notice.
        is_floor = any(mark.name == "floor" for mark in getattr(launch, "pytestmark", ()))
        must_be_quiet = is_floor and fixtures.get("mode") != "broken"
        elsewhere(test, kwargs=fixtures, **{"must_be_quiet": must_be_quiet, **options})

    launch.body = test
    return launch


def import_source(folder, name, source):
    import importlib.util

    path = Path(folder, f"{name}.py")
    path.write_text(source, encoding="utf-8")
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location(name, path))
    sys.modules[name] = module
    exec(compile(source, str(path), "exec"), vars(module))
    return module
