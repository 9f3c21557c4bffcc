"""The real tools on a failure whose file is gone."""

import io
import json
import linecache
import sys
import traceback

import pytest
from helpers import (
    ExceptionGroup,
    caught,
    debug,
    import_source,
    installed_pickle,
    isolated,
    printed,
    python,
    succeeds,
)

import safe_exc
from safe_exc import Placeholder, Policy

JOB = """\
import functools, threading
OUTSIDE = "not in any function"

def train(rows, lr=0.1):
    total = sum(rows)  # above
    return step(total, lr)

class Steps:
    @functools.wraps(train)
    def step(self, total, lr):
        lock, config = threading.Lock(), {"password": "x" * 3, "sizes": [1, 2]}
        many = list(range(1000))  # before
        scale = total / (lr - 0.1)
        return scale  # after

step = Steps().step
"""


def stored(folder, write=safe_exc.dumps, text=JOB, **fields):
    """What the worker printed, and what it sent. Its file is then deleted."""
    exc = caught(import_source(folder, "job", text).train, [1, 2])
    exc.__traceback__ = exc.__traceback__.tb_next
    sent = printed(exc), write(exc, policy=Policy(**fields))
    (folder / "job.py").unlink()
    del sys.modules["job"]
    linecache.clearcache()
    return sent


@pytest.fixture
def got(tmp_path):
    text, data = stored(tmp_path, locals="values", labels={"task": "t1"}, origin_note=True)
    exc = safe_exc.loads(data)
    assert printed(exc).startswith(text)
    return exc


def assert_shows_its_neighbours(text):
    assert all(part in text for part in ("# before", "total / (lr - 0.1)", "# after")), text


def test_pdb(got):
    assert_shows_its_neighbours(debug(got, "ll"))
    out = debug(got, "up", "ll", "p total + 1", "p lr * 2")
    assert "# above" in out
    assert out.endswith("(Pdb) 4\n(Pdb) 0.2\n(Pdb) ")


def test_only_plain_data_arrives_as_a_value(got):
    values = got.__traceback__.tb_next.tb_frame.f_locals
    assert values["config"] == {"password": "<masked>", "sizes": [1, 2]}
    assert (type(values["lock"]), values["many"].value_repr[:5]) == (Placeholder, "[0, 1")
    with pytest.raises(TypeError, match="cannot use a Placeholder"):
        values["many"][0]


@isolated
def test_ipython(tmp_path):
    from IPython.core.ultratb import VerboseTB

    got = safe_exc.loads(stored(tmp_path, locals="values")[1])
    text = VerboseTB(theme_name="nocolor") if sys.version_info >= (3, 11) else VerboseTB("NoColor")
    assert_shows_its_neighbours(text.text(type(got), got, got.__traceback__))


def test_rich(got):
    from rich.console import Console
    from rich.traceback import Traceback

    console = Console(file=io.StringIO(), width=200)
    console.print(Traceback.from_exception(type(got), got, got.__traceback__, width=200))
    assert_shows_its_neighbours(console.file.getvalue())


def test_pytest(got):
    text = str(pytest.ExceptionInfo.from_exception(got).getrepr())
    assert "# before" in text
    assert ">       scale = total / (lr - 0.1)" in text


def test_sentry(got):
    from sentry_sdk.utils import event_from_exception

    (value,) = event_from_exception(got)[0]["exception"]["values"]
    frame = value["stacktrace"]["frames"][-1]
    lines = *frame["pre_context"], frame["context_line"], *frame["post_context"]
    assert_shows_its_neighbours("\n".join(lines))
    assert "(task=t1)" in value["value"]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Python 3.10 prints no notes")
def test_opentelemetry(got):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    with provider.get_tracer("test").start_as_current_span("call") as span:
        span.record_exception(got)
    (event,) = exporter.get_finished_spans()[0].events
    assert "(task=t1)" in event.attributes["exception.stacktrace"]


def as_json(exc, policy):
    return json.dumps(safe_exc.to_dict(exc, policy=policy)).encode()


@pytest.mark.parametrize("write", [safe_exc.dumps, as_json])
@pytest.mark.parametrize(
    ("source", "amount"), [("none", 0), ("line", 1), ("function", 2), ("file", 3)]
)
def test_how_much_source_travels(tmp_path, write, source, amount):
    data = stored(tmp_path, write, source=source)[1]
    got = safe_exc.from_dict(json.loads(data)) if write is as_json else safe_exc.loads(data)
    listed = "".join(linecache.getlines(traceback.extract_tb(got.__traceback__)[0].filename))
    for needed, part in enumerate(["total / (lr", "# after", "not in any function"], 1):
        assert (part.encode() in data, part in listed) == (amount >= needed,) * 2


def test_json_and_libraries_keep_the_single_line_by_default(tmp_path):
    assert b"# after" not in stored(tmp_path, as_json)[1]
    data = safe_exc.dumps(caught(json.loads, "[1, x"), policy=Policy(source="file"))
    assert b"def raw_decode" not in data


LONG = "def train(rows):\n    for row in rows:\n        if row:\n"
LONG += "".join(f"            n{n} = [\n                {n},\n            ]\n" for n in range(50))
LONG += "            1 / 0\n" + "".join(f"    m{n} = (\n        {n})\n" for n in range(50))


def test_long_function_is_bounded_and_still_lists(tmp_path):
    data = stored(tmp_path, text=LONG)[1]
    lines = [line for line in debug(safe_exc.loads(data), "ll").splitlines() if line[10:].strip()]
    assert 35 < len(lines) < 50
    assert all(any(part in line for line in lines) for part in ("def train", "n49 =", "m5 ="))


@pytest.mark.parametrize("write", [safe_exc.dumps, installed_pickle])
def test_each_line_travels_once(tmp_path, write):
    job = import_source(tmp_path, "job", JOB)
    members = [caught(job.train, [1]), caught(job.step, 1, 0.1), caught(job.step, 1, None)]
    exc = caught(job.train, None)
    exc.__cause__ = ExceptionGroup("all", members)
    members[0].rows = range(3)
    data = write(exc, policy=safe_exc.Policy(source="function"))
    assert [data.count(part) for part in (b"# above", b"# before", b"total / (lr")] == [1, 1, 1]


def run_debug(path, *flags):
    return python("-m", "safe_exc", "debug", path, *flags, stdin=b"ll\nup\np total + 1\nq\n")


def test_debug_command(tmp_path):
    path = tmp_path / "failure"
    path.write_bytes(stored(tmp_path, locals="values")[1])
    refused = run_debug(path)
    assert (refused.returncode, refused.stdout, "--trusted" in refused.stderr) == (1, "", True)
    outputs = [run_debug(path, "--trusted")]
    path.write_bytes(stored(tmp_path, as_json, locals="values", source="function")[1])
    for out in map(succeeds, [*outputs, run_debug(path)]):
        assert_shows_its_neighbours(out)
        assert "(Pdb) 4\n" in out
    assert "there is no failure 2" in run_debug(path, "--number", "2").stderr
