"""JSON holds what handlers branch on, and a small document cannot stall the reader."""

import builtins
import collections
import dataclasses
import decimal
import email
import enum
import http
import json
import re
import sys

import pytest
from helpers import import_source, raised, through_dumps, through_json

from safe_exc import DecodeError, Placeholder, from_dict, to_dict
from safe_exc._json import value_reader
from safe_exc._model import synthetic


class Reason(enum.Enum):
    FUNDS = "funds"


class Colour(str, enum.Enum):
    RED = "red"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


def sent(value):
    return through_json(raised(ValueError(), value=value)).value


MEMBERS = [Reason.FUNDS, Colour.RED, http.HTTPStatus.GONE, Access.READ | Access.WRITE, Access(0)]


@pytest.mark.parametrize("member", [*MEMBERS, re.I | re.M], ids=repr)
def test_enum_member_arrives_as_itself(member):
    assert sent(member) is member
    assert next(iter(sent({member: 1}))) is member


ENUMS = """
import enum
class Level(enum.IntEnum):
    HIGH = 3
class Kind(enum.Enum):
    LATE = "late"
class Sly(enum.Flag):
    A = 1
    @classmethod
    def _missing_(cls, value):
        raise SystemExit("the data chose to run this")
"""


def test_enum_that_is_not_imported_stays_so(tmp_path):
    module = import_source(tmp_path, "enums_here", ENUMS)
    data = to_dict(ValueError(module.Level.HIGH, module.Kind.LATE, module.Sly.A))
    data["exceptions"][0]["args"][2]["enum"][1] = "0x6"
    assert type(from_dict(data).args[2]) is Placeholder
    del sys.modules["enums_here"]
    level, kind, _ = from_dict(data).args
    assert (type(level), level, kind.name, kind.value) == (int, 3, "LATE", "late")
    assert "enums_here" not in sys.modules


@pytest.mark.parametrize("maxlen", [None, 5])
def test_deque_arrives_as_a_deque(maxlen):
    got = sent(collections.deque([1, (2,)], maxlen))
    assert (type(got), list(got), got.maxlen) == (collections.deque, [1, (2,)], maxlen)


@dataclasses.dataclass(slots=True)
class Verdict:
    code: int
    reason: object
    password: str = "hunter" + "2"
    hidden: str = dataclasses.field(default="kept out of the repr", repr=False)


def test_placeholder_keeps_a_dataclasss_fields():
    first = through_json(raised(ValueError(), value=Verdict(4, Verdict(5, "late"))))
    for got in (first.value, through_json(first).value, through_dumps(first).value):
        assert (type(got), got.code, got.reason.reason) == (Placeholder, 4, "late")
        assert (got.password, hasattr(got, "hidden")) == ("<masked>", False)
        assert "JSON cannot hold it" in repr(got)


def test_dataclass_that_holds_itself():
    verdict = Verdict(1, None)
    verdict.reason = verdict
    assert sent(verdict).reason.type_name.endswith("Verdict")


class Response:
    def __init__(self):
        self.status_code, self.ok, self.why = 429, False, Reason.FUNDS
        self.text, self._count, self.pin = "private", 1, 1234

    @property
    def size(self):
        raise SystemExit("a property ran")


def test_placeholder_keeps_any_objects_public_numbers():
    got = sent(Response())
    assert (got.status_code, got.ok, got.why, got.pin) == (429, False, Reason.FUNDS, "<masked>")
    assert not any(hasattr(got, name) for name in ("text", "_count", "size"))


def document(*records):
    plain = {"module": "builtins", "class": "ValueError", "message": "x", "frames": []}
    return {"format": "safe_exc", "version": 1, "exceptions": [plain | each for each in records]}


def test_bases_that_do_not_combine_get_only_so_many_tries(monkeypatch):
    classes = [c for c in vars(builtins).values() if isinstance(c, type)]
    bases = [f"builtins:{c.__name__}" for c in classes if issubclass(c, Exception)][:50]
    tries, make = [], synthetic.subclass
    monkeypatch.setattr(synthetic, "subclass", lambda *a, **k: tries.append(1) or make(*a, **k))
    from_dict(document(*({"module": "shop", "class": f"E{n}", "bases": bases} for n in range(200))))
    assert len(tries) < 1500


@pytest.mark.parametrize("hold", [lambda item: item, lambda item: (item,)])
def test_huge_integer_beside_a_decimal_with_its_hash(hold):
    huge = 1 << 4000
    keys = hold(huge), hold(decimal.Decimal(hash(huge)))
    assert type(sent(set(keys))) is Placeholder
    assert sent({keys[0], 1}) == {keys[0], 1}
    data = to_dict(raised(ValueError(), value=keys))
    data["exceptions"][0]["attributes"]["value"]["$type"] = "set"
    with pytest.raises(DecodeError, match="a decimal and a huge integer"):
        from_dict(json.loads(json.dumps(data)))


@pytest.mark.parametrize("field", ["args", "notes"])
def test_args_and_notes_count_toward_the_limit(field, monkeypatch):
    monkeypatch.setattr(value_reader, "MAX_VALUES", 10)
    with pytest.raises(DecodeError, match="more than 10 values"):
        from_dict(document({field: ["x"] * 6}, {field: ["x"] * 6}))


class Proxy:
    def __getattribute__(self, name):
        raise SystemExit("it has no request to stand for")


def test_object_is_read_without_running_its_code():
    assert type(sent(Proxy())) is Placeholder


Login = collections.namedtuple("Login", "user password count")


def test_named_tuple_keeps_its_fields_and_masks_a_secret_one():
    exc = raised(KeyError(), login=Login("ann", "hunter" + "2x9", 3))
    for got in (through_json(exc), through_json(through_json(exc))):
        assert (got.login.user, got.login[0], got.login.count) == ("ann", "ann", 3)
    assert "hunter" not in json.dumps(to_dict(exc))


@pytest.mark.parametrize("fields", [["a"], ["a", "b", 3], ["a", "b", "__class__"]])
def test_wrong_names_for_a_tuples_fields_are_refused(fields):
    document = to_dict(raised(KeyError(), login=Login(1, 2, 3)))
    document["exceptions"][0]["attributes"]["login"]["fields"] = fields
    with pytest.raises(DecodeError, match="a name for each item"):
        from_dict(document)


class Reply:
    def __init__(self, headers):
        self.headers = headers


def as_http_client_has_them(headers):
    return email.message_from_string("".join(f"{k}: {v}\n" for k, v in headers.items()))


@pytest.mark.parametrize("kind", [dict, collections.UserDict, as_http_client_has_them])
def test_response_keeps_the_headers_that_are_known_to_be_harmless(kind):
    exc = raised(OSError(), response=Reply(kind({"Retry-After": "7", "X-Visit": "k9k9"})))
    for got in (through_json(exc), through_json(through_json(exc))):
        headers = got.response.headers
        assert (headers["Retry-After"], headers.get("retry-after")) == ("7", "7")
    assert "k9k9" not in json.dumps(to_dict(exc))
