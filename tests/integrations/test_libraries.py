"""PyTorch, multiprocess and what is built on it, pebble and Django, each beside its bare self."""

import multiprocessing
import os
import re
import types
import unittest

import pytest
from failures import awkward_constructor
from helpers import caught, isolated, printed, python
from modes import MODES, SIDE_BY_SIDE, load_work, names_for

import safe_exc

pytestmark = pytest.mark.heavy


@SIDE_BY_SIDE
@isolated(engine=True)
def test_data_loader(mode):
    from torch.utils.data import DataLoader

    def load(name):
        return caught(list, DataLoader(work.Rows(name), num_workers=1, timeout=60))

    work = load_work(mode)
    for name in names_for(mode):
        work.assert_as_the_mode_says(name, load(name), "LookupError")
    assert isinstance(load("awkward_constructor"), RuntimeError)  # As it is bare.
    if mode == "install":
        assert type(load("classic")) is LookupError
        assert safe_exc.origin(load("classic")).labels == {"worker": 0}


@SIDE_BY_SIDE
@isolated(engine=True)
def test_torch_spawn(mode):
    import torch.multiprocessing

    work = load_work(mode)
    error = caught(torch.multiprocessing.spawn, work.fail_as_rank, ("classic",))
    assert isinstance(error, torch.multiprocessing.ProcessRaisedException)
    assert "LookupError: no such shard" in str(error)
    assert printed(error).count("ValueError: invalid literal") == 1
    if mode in ("bare", "broken"):
        assert error.__cause__ is None
    else:
        work.assert_whole("classic", error.__cause__)
        assert safe_exc.origin(error.__cause__).labels == {"rank": 0}


@SIDE_BY_SIDE
@isolated(engine=True)
def test_multiprocess_and_pathos(mode):
    import multiprocess
    from pathos.pools import ProcessPool

    work = load_work(mode)
    with multiprocess.get_context("spawn").Pool(1) as pool:
        for name in names_for(mode):
            got = caught(pool.apply_async(work.fail, [name]).get, 60)
            work.assert_as_the_mode_says(name, got, "LookupError")
    name = names_for(mode)[-1]
    work.assert_as_the_mode_says(name, caught(ProcessPool(1).map, work.fail, [name]), "LookupError")


@MODES
@isolated(engine=True)
def test_datasets_map(mode):
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", HF_DATASETS_OFFLINE="1")
    import datasets

    work = load_work(mode)
    rows = datasets.Dataset.from_dict({"name": ["awkward_constructor"] * 2})
    got = caught(rows.map, work.fail, input_columns="name", num_proc=2)
    work.assert_whole("awkward_constructor", got)


@SIDE_BY_SIDE
@isolated(engine=True)
def test_pebble(mode):
    import pebble

    work = load_work(mode)
    with pebble.ProcessPool(1, context=multiprocessing.get_context("spawn")) as pool:
        for name in names_for(mode):
            got = pool.schedule(work.fail, [name]).exception(60)
            work.assert_as_the_mode_says(name, got, "LookupError")
            assert got.traceback.startswith("Traceback")


MANAGE = """
import sys
sys.modules["tblib"] = None
import work
import django
from django.conf import settings
from django.core.management import execute_from_command_line

settings.configure(SECRET_KEY="x")
if __name__ == "__main__":
    execute_from_command_line(["manage.py", "test", "--parallel", "2", *sys.argv[1:]])
"""
DJANGO_TESTS = """
import threading, unittest
from django.test import SimpleTestCase
import work

@work.guard
class Orders(SimpleTestCase):
    def test_error(self):
        work.fail("local_class")

    def test_failure(self):
        self.assertEqual(1, 2)

    @unittest.expectedFailure
    def test_expected(self):
        work.fail("awkward_constructor")

class Shards(unittest.TestCase):
    def test_each(self):
        self.rows = (row for row in ())
        for number in (1, 2):
            with self.subTest(number=number, lock=threading.Lock()):
                work.fail("awkward_constructor")

class Setup(SimpleTestCase):
    @classmethod
    def setUpClass(cls):
        work.fail("classic")

    def test_never(self): ...
"""


@SIDE_BY_SIDE
def test_djangos_parallel_runner_without_tblib(mode, tmp_path, monkeypatch):
    monkeypatch.setenv("SAFE_EXC_MODE", mode)
    (tmp_path / "manage.py").write_text(MANAGE)
    (tmp_path / "test_shop.py").write_text(DJANGO_TESTS)
    result = python("manage.py", cwd=tmp_path, engine=True, timeout=100)
    out = result.stdout + result.stderr
    if mode in ("bare", "broken"):
        assert "you should install tblib" in out
        return
    assert "FAILED (failures=1, errors=4, expected failures=1)" in out, out
    assert len(re.findall(r"ERROR: test_each .* \(number=\d, lock=", out)) == 2
    assert out.count("QuotaError: team-a is over 5") == 2
    assert "self.assertEqual(1, 2)" in out
    assert "unittest/case.py" not in out


@isolated
def test_djangos_events_still_hold_the_exception():
    from django.test.runner import RemoteTestResult

    safe_exc.install()
    unittest.FunctionTestCase(lambda: int("x")).run(result := RemoteTestResult())
    kind, error, frames = next(event[-1] for event in result.events if event[0] == "addError")
    assert (kind, type(error), type(frames)) == (ValueError, ValueError, types.TracebackType)


@isolated(engine=True)
def test_dataset_class_that_is_decorated():
    from torch.utils.data import DataLoader

    @safe_exc.entrypoint
    class Rows:
        def __len__(self):
            return 1

        def __getitem__(self, _index):
            awkward_constructor()

    loader = DataLoader(Rows(), num_workers=1, multiprocessing_context="fork")
    assert caught(list, loader).limit == 5
