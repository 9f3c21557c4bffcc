"""A class whose name does not lead to it, and the fields of extension types."""

import pickle
import sys
from unittest import mock

import cloudpickle
import pytest
from helpers import (
    ExceptionGroup,
    caught,
    elsewhere,
    isolated,
    python,
    raised,
    succeeds,
    through_dumps,
    through_json,
    through_pickle,
)

import safe_exc
from safe_exc import integrations
from safe_exc._model import classes
from safe_exc._model.classes import every_exception_class

Misnamed = type("Misnamed", (KeyError,), {"__module__": "native_core"})
TWINS = [type("Panic", (Exception,), {"__module__": "runtime"}) for _ in range(2)]
EACH_WAY = pytest.mark.parametrize("send", [through_dumps, through_pickle, through_json])


@EACH_WAY
def test_the_one_loaded_class_of_that_name_is_used(send):
    assert type(send(raised(Misnamed("k")))) is Misnamed


@EACH_WAY
def test_it_is_also_found_as_an_ancestor(send):
    class Local(Misnamed): ...

    assert isinstance(send(raised(Local("k"))), Misnamed)


@EACH_WAY
def test_name_that_two_classes_have_gives_a_stand_in(send):
    got = send(raised(TWINS[0]("k")))
    assert isinstance(got, safe_exc.RemoteError)
    assert not isinstance(got, tuple(TWINS))


def arrives_as_pytests_own(*pickles):
    return [type(pickle.loads(data)) is pytest.skip.Exception for data in pickles]


def test_real_class_wins_over_a_copy_that_cloudpickle_sent():
    skipped = caught(pytest.skip, "no scanner")
    plain, by_value = (integrations.wrap(skipped, p) for p in (None, cloudpickle.CloudPickler))
    pickles = [pickle.dumps(parcel) for parcel in (by_value, plain, by_value)]
    assert elsewhere(arrives_as_pytests_own, *pickles) == [True] * 3


def hop(data):
    return pickle.dumps(pickle.loads(data))


@pytest.mark.full
@isolated
def test_read_only_field_of_an_extension_type_survives_every_hop():
    import psycopg2.errors

    exc = psycopg2.errors.UniqueViolation("duplicate key")
    exc.__setstate__({"pgcode": "23505"})  # Fills the C field, as the driver does.
    raised(exc, table="users")
    copy = safe_exc.sanitize(safe_exc.sanitize(exc))
    far = pickle.loads(elsewhere(hop, elsewhere(hop, pickle.dumps(copy))))
    for got in (copy, far, through_dumps(through_dumps(exc))):
        assert (type(got), got.pgcode, got.table) == (type(exc), "23505", "users")


CYTHON = """
cdef class DiskError(Exception):
    cdef public int sector
    cdef public object device
"""


@pytest.mark.heavy
@isolated
def test_cython_fields_survive_every_hop(tmp_path):
    (tmp_path / "disk.pyx").write_text(CYTHON)
    succeeds(python("-m", "Cython.Build.Cythonize", "-i", "disk.pyx", cwd=tmp_path))
    sys.path.append(str(tmp_path))
    exc = __import__("disk").DiskError("unreadable")
    exc.sector, exc.device = 7, ["sda"]
    copy = safe_exc.sanitize(raised(exc))
    far = pickle.loads(elsewhere(hop, pickle.dumps(copy), paths=[tmp_path]))
    for got in (copy, far, through_dumps(through_dumps(exc))):
        assert (type(got), got.sector, got.device) == (type(exc), 7, ["sda"])


@pytest.mark.parametrize("dumps", [safe_exc.dumps, cloudpickle.dumps])
def test_one_message_lists_the_loaded_classes_once(dumps):
    """A list for each missing class would take quadratic time."""
    kinds = [type(f"Rule{n}", (Exception,), {"__module__": __name__}) for n in range(30)]
    with safe_exc.install():
        data = dumps(raised(ExceptionGroup("all", [kind() for kind in kinds])))
    with mock.patch.object(classes, "every_exception_class", wraps=every_exception_class) as listed:
        got = pickle.loads(data)
    assert ([type(each) for each in got.exceptions], listed.call_count) == (kinds, 1)
