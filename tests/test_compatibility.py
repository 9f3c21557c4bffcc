"""What a release stored opens whole in every later one. Never rewrite a file in samples/."""

import pytest
import stored
from helpers import TESTS, python, succeeds


@pytest.mark.parametrize("name", ["v1-python3.10", "v1-python3.15"])
def test_stored_sample_opens_whole(name):
    stored.check(TESTS / "samples" / name)


def test_what_this_release_stores_opens_whole(tmp_path):
    folder = tmp_path / "python{}.{}".format(*stored.sys.version_info)
    succeeds(python(stored.__file__, "write", folder))
    stored.check(folder)
