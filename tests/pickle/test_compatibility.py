"""What a release stored opens whole in every later one. Never rewrite a file in samples/."""

import functools
import pickle

import pytest
import stored
import stored_details
import stored_engines
import stored_references
import stored_systems
import stored_together
from helpers import TESTS, caught, isolated, python, succeeds, without_safe_exc

import safe_exc

SAMPLES = TESTS / "samples"


@pytest.mark.parametrize("folder", sorted(SAMPLES.glob("*-python*")), ids=lambda path: path.name)
def test_stored_sample_opens_whole(folder):
    stored.check(folder)


@pytest.mark.parametrize("folder", sorted(SAMPLES.glob("*-references")), ids=lambda path: path.name)
def test_stored_references_lead_where_they_did(folder):
    stored_references.check(folder)


@pytest.mark.full
@pytest.mark.parametrize("folder", sorted(SAMPLES.glob("*-engines")), ids=lambda path: path.name)
@isolated(engine=True)
def test_what_each_engine_sent_opens_whole(folder):
    for engine in stored_engines.ENGINES:
        stored_engines.check(folder, engine)


def test_what_this_release_stores_opens_whole(tmp_path):
    folder = tmp_path / "python{}.{}".format(*stored.sys.version_info)
    succeeds(python(stored.__file__, "write", folder))
    stored.check(folder)
    succeeds(python(stored_references.__file__, tmp_path))
    stored_references.check(tmp_path)
    succeeds(python(stored_together.__file__, folder))
    stored_together.check(folder)
    succeeds(python(stored_systems.__file__, "write", tmp_path / "here"))
    stored_systems.check(tmp_path / "here")


@pytest.mark.parametrize("folder", sorted(SAMPLES.glob("*-from-*")), ids=lambda path: path.name)
def test_what_each_system_stored_opens_whole(folder):
    stored_systems.check(folder)


@pytest.mark.parametrize("folder", sorted(SAMPLES.glob("*-together")), ids=lambda path: path.name)
def test_failures_that_were_stored_together_open_whole(folder):
    stored_together.check(folder)


@pytest.mark.parametrize("folder", sorted(SAMPLES.glob("*-details")), ids=lambda path: path.name)
@isolated
def test_stored_details_open_whole(folder):
    stored_details.check(folder)


@pytest.mark.full
@pytest.mark.parametrize("version", [1, 2])
@isolated(engine=True)
def test_samples_use_every_step(version):
    from safe_exc._pickle.read import STEPS

    used = set()
    for step, run in list(STEPS[version].items()):
        STEPS[version][step] = lambda *args, step=step, run=run: (used.add(step), run(*args))[1]
    stored.check(SAMPLES / f"v{version}-python3.15")
    stored_references.check(SAMPLES / f"v{version}-references")
    for engine in ("pool", "ray", "dask"):
        stored_engines.check(SAMPLES / f"v{version}-engines", engine)
    assert used == set(STEPS[version])


@pytest.mark.full
@isolated(engine=True)
def test_what_each_engine_sends_opens_without_safe_exc():
    import distributed.worker  # noqa: F401

    for engine in stored_engines.ENGINES:
        with safe_exc.install():
            data = stored_engines.send(engine, caught(open, "missing/a"))
        got = without_safe_exc(data, functools.partial(stored_engines.receive, engine))
        assert (type(got), got.errno) == (FileNotFoundError, 2), engine


@pytest.mark.parametrize("name", ["Culprit", "Diagnosis"])
def test_report_that_the_first_release_pickled_finds_its_class(name):
    assert pickle.loads(f"csafe_exc._diagnose\n{name}\n.".encode()) is getattr(safe_exc, name)
