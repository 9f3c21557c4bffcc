"""What a release stored opens whole in every later one. Never rewrite a file in samples/."""

import pytest
import stored
import stored_engines
import stored_references
from helpers import TESTS, isolated, python, succeeds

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


@pytest.mark.full
@isolated
def test_samples_use_every_step_of_version_1():
    from safe_exc._pickle.reader import STEPS

    used = set()
    for step, run in list(STEPS[1].items()):
        STEPS[1][step] = lambda *args, step=step, run=run: (used.add(step), run(*args))[1]
    stored.check(SAMPLES / "v1-python3.15")
    stored_references.check(SAMPLES / "v1-references")
    stored_engines.check(SAMPLES / "v1-engines", "pool")
    stored_engines.check(SAMPLES / "v1-engines", "ray")
    assert used == set(range(14))
