import collections
import copy
import datetime
import decimal
import http
import json
import linecache
import os
import pathlib
import pickle
import sys
import threading
import uuid
import zlib

import jsonschema
import pytest
from failures import FAILURES, QuotaError
from helpers import (
    ROOT,
    BaseExceptionGroup,
    ExceptionGroup,
    caught,
    isolated,
    printed,
    raised,
    through_json,
)

import safe_exc
from safe_exc import DecodeError, Placeholder, RemoteError, from_dict, to_dict

SCHEMA = jsonschema.Draft202012Validator(
    json.loads((ROOT / "docs/failure.schema.json").read_text())
)
ZONE = datetime.timezone(datetime.timedelta(hours=2))
VALUES = [
    [None, True, 1, 1.5, -0.0, "größe", {"a": [{}]}],
    [(1, (2,)), b"\xff", bytearray(b"a"), {1, 2}, frozenset({(1, "a")}), 2j],
    {1: "a", (2, 3): "b", None: "c", "$type": "tuple", "__type__": "x"},
    [float("nan"), float("-inf"), 2**53 + 1, -(7**200)],
    ["\ud83d\ude00", "\\ud800 \udc00", {"\udfff": "\x00"}],
    [datetime.date(2024, 2, 29), datetime.time(1, 2, fold=1), datetime.timedelta(-1, 5, 7)],
    [datetime.datetime(2024, 1, 1, 3, 4, 5, 6), datetime.datetime(2024, 1, 1, tzinfo=ZONE)],
    [decimal.Decimal("1.10"), decimal.Decimal("NaN"), uuid.UUID(int=7)],
    [pathlib.Path("a/b\udc80"), pathlib.PureWindowsPath("C:/x"), pathlib.PurePosixPath("/y")],
]


def document(**changes):
    record = {
        "class": "ValueError",
        "module": "builtins",
        "message": "m",
        "args": ["m"],
        "frames": [],
    }
    return {"format": "safe_exc", "version": 1, "exceptions": [{**record, **changes}]}


def frame(**changes):
    return {"file": "/no/such/file.py", "line": 1, "function": "f", **changes}


@pytest.mark.parametrize("value", VALUES)
def test_value_survives(value):
    exc = raised(KeyError("k"), value=value)
    SCHEMA.validate(to_dict(exc))
    assert repr(through_json(exc).value) == repr(value)


def test_integer_too_long_to_print():
    assert through_json(ValueError(10**9000)).args == (10**9000,)


@pytest.mark.parametrize("name", FAILURES)
def test_document_fits_the_schema_and_is_stable_on_a_second_hop(name):
    exc = caught(FAILURES[name][0])
    SCHEMA.validate(to_dict(exc, locals=True))
    assert printed(through_json(through_json(exc))) == printed(exc)


def test_subclass_of_a_json_type_travels_as_its_base():
    values = [http.HTTPStatus.NOT_FOUND, collections.OrderedDict(a=1), sys.version_info]
    assert through_json(KeyError(values)).args[0] == [404, {"a": 1}, tuple(sys.version_info)]


class Request:
    def __repr__(self):
        return "Request(Authorization: hunter2)"

    def __reduce__(self):
        raise TypeError(repr(self))


def test_placeholder_keeps_the_type_but_no_repr():
    exc = raised(KeyError("k"), request=Request())
    for source in (exc, safe_exc.loads(safe_exc.dumps(exc))):
        assert "hunter2" not in json.dumps(to_dict(source))
        assert through_json(source).request.type_name == "test_json.Request"


def test_message_stays_the_same_and_the_class_exact_where_it_can():
    quoting, unrelated = KeyError(threading.Lock()), raised(QuotaError("a", limit=1), x=Request())
    assert str(through_json(quoting)) == str(quoting)
    assert type(through_json(unrelated)) is QuotaError


class Login(Exception):
    def __init__(self, user, password):
        self.user, self.password = user, password

    def __str__(self):
        return f"{self.user} ({len(self.password)} characters)"


def test_secret_names_are_masked():
    secret = "hunter" + "2"
    exc = raised(
        Login("ann", secret),
        sent={"headers": {"X-Api-Key": secret}, "pairs": [(b"cookie", secret)]},
    )
    exc.author, exc.max_tokens, exc.tokenizer = "bo", 5, "bpe"
    assert secret not in json.dumps(to_dict(exc))
    got = through_json(exc)
    assert (got.password, got.author, got.max_tokens, got.tokenizer) == ("<masked>", "bo", 5, "bpe")
    assert str(got) == "ann (7 characters)"


def test_list_of_two_names_is_not_a_header():
    assert through_json(KeyError(["password", "user"])).args == (["password", "user"],)


def test_source_and_attributes_can_be_left_out():
    exc = raised(OSError(2, "gone"), rows="private rows")
    text = json.dumps(to_dict(exc, source=False, attributes=False))
    assert "private rows" not in text
    assert "raise exc" not in text
    got = from_dict(json.loads(text))
    assert (str(got), got.errno, vars(got)) == (str(exc), 2, {})
    assert "raise exc" not in printed(got)


CALLS = []


class Recording(type):
    def __new__(mcs, *args):
        CALLS.append("metaclass")
        return super().__new__(mcs, *args)

    def __init__(cls, *args):
        CALLS.append("metaclass")

    def __call__(cls, *args):
        CALLS.append("call")


class Watched(Exception, metaclass=Recording):
    def __init_subclass__(cls):
        CALLS.append("subclass")

    __new__ = __init__ = __setstate__ = __setattr__ = __reduce__ = lambda *_: CALLS.append("method")
    __str__ = lambda self: CALLS.append("str")  # noqa: E731
    size = property(lambda self: 1, lambda self, value: CALLS.append("setter"))

    def method(self):
        return "real"


class Finalised(Exception):
    def __del__(self):
        CALLS.append("del")


@pytest.mark.parametrize("pin", [False, True])
@pytest.mark.parametrize("name", ["Watched", "Missing", "Finalised"])
def test_reading_calls_none_of_the_classs_code(name, pin):
    CALLS.clear()
    bases = ["test_json:Watched", "test_json:Finalised", "builtins:Exception"]
    data = document(
        module=__name__, bases=bases, pin_message=pin, attributes={"size": 2}, **{"class": name}
    )
    got = from_dict(data)
    assert Watched in type(got).__mro__
    assert isinstance(got, RemoteError) == (name != "Watched")
    del got
    assert CALLS == []


@isolated
def test_reading_and_printing_import_nothing(tmp_path):
    (tmp_path / "canary.py").write_text("class Boom(Exception): pass")
    sys.path.append(str(tmp_path))
    sys.modules["lazy"] = lazy = type(sys)("lazy")
    lazy.__getattr__ = lambda name: __import__("canary")
    documents = [
        document(module="canary", bases=["canary:Boom", "lazy:Boom"], **{"class": "Boom"}),
        document(fields={"name": "canary", "name_from": "Bom"}, **{"class": "ImportError"}),
        document(fields={"name": "canary.sub"}, **{"class": "ModuleNotFoundError"}),
        to_dict(KeyError(VALUES)),
    ]
    before = set(sys.modules)
    received = [from_dict(data) for data in documents]
    assert set(sys.modules) == before
    for exc in received:
        printed(exc)
    assert "canary" not in sys.modules


def test_data_cannot_shadow_a_method_or_set_a_dunder():
    names = dict.fromkeys(
        ["method", "with_traceback", "add_note", "__class__", "__cause__", "__x__", "ok"], 1
    )
    got = from_dict(
        document(module=__name__, attributes=names, fields=names, **{"class": "Watched"})
    )
    assert (vars(got), got.method()) == ({"ok": 1}, "real")


class Sneaky(Exception, SystemExit):
    pass


@pytest.mark.parametrize("exc", [SystemExit(1), KeyboardInterrupt(), Sneaky()])
def test_exits_arrive_only_when_allowed(exc):
    got = through_json(exc)
    assert isinstance(got, RemoteError)
    assert not isinstance(got, (SystemExit, KeyboardInterrupt))
    assert printed(got) == printed(exc)
    assert type(through_json(exc, allow=[type(exc)])) is type(exc)
    group = through_json(BaseExceptionGroup("g", [exc]))
    assert isinstance(group, Exception)
    assert isinstance(group.exceptions[0], RemoteError)


def test_allow_replaces_the_default():
    exc = ExceptionGroup("g", [KeyError("k"), ValueError("v"), QuotaError("a", limit=1)])
    got = through_json(exc, allow={LookupError, QuotaError})
    key, value, quota = got.exceptions
    assert (isinstance(key, LookupError), isinstance(key, KeyError)) == (True, False)
    assert (isinstance(value, ValueError), type(quota)) == (False, QuotaError)
    assert printed(got) == printed(exc)


@pytest.mark.parametrize("allow", [KeyError, ["KeyError"]])
def test_allow_takes_a_collection_of_classes(allow):
    with pytest.raises(TypeError, match="allow takes"):
        from_dict(document(), allow=allow)


@pytest.mark.parametrize(
    "changes",
    [{}, {"source": "guess()\n"}, {"source": "top = 1\n", "span": [1, 2, 0, 3]}, {"line": 2}],
)
@pytest.mark.parametrize("relative", [False, True])
def test_no_line_from_this_disk_is_printed(tmp_path, monkeypatch, changes, relative):
    (path := tmp_path / "private.py").write_text("top = 1\nprivate = 2\n")
    monkeypatch.syspath_prepend(tmp_path)
    linecache.clearcache()
    text = printed(
        from_dict(document(frames=[frame(file=path.name if relative else str(path), **changes)]))
    )
    assert "private = 2" not in text
    assert ("top = 1" in text) == ("top" in changes.get("source", ""))


@pytest.mark.posix("FIFO")
def test_frame_that_names_a_pipe_or_a_device(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    frames = [
        frame(file=name, source="x\n") for name in (str(tmp_path / "pipe"), "/dev/zero", "\0")
    ]
    assert printed(from_dict(document(frames=frames))).count("    x\n") == 3


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (None, "the document: expected an object, found null"),
        ('{"format": "safe_exc"}', "expected an object, found a string"),
        ({}, "format: this field is missing"),
        ({**document(), "version": 2}, "version: .* newer"),
        ({**document(), "version": True}, "version: expected an integer"),
        ({**document(), "exceptions": []}, "exceptions: expected from 1"),
        (document(cause=1), r"exceptions\[0\].cause: index 1 is out of range"),
        (document(context=-1), "out of range"),
        (document(cause=0), r"exceptions\[0\]: .* forms a cycle"),
        (document(members=[0], group_message=""), "forms a cycle"),
        (document(frames=[frame(), {"line": 1}]), r"frames\[1\].file: this field is missing"),
        (document(frames=[frame(line=2**40)]), r"frames\[0\].line: a line"),
        (
            document(args=[[{"$type": "uuid", "value": "x"}]]),
            r"args\[0\]\[0\].value: .* valid uuid",
        ),
        (document(args=[{"$type": "set", "value": [[]]}]), "cannot be hashed"),
        (document(attributes={"a": {"$type": "eval"}}), "attributes.a..type: .* 'eval'"),
        (document(args=[b"raw"]), "no value of type bytes"),
        (document(**{"class": "a\0"}), "name of a class"),
    ],
)
def test_bad_data_names_the_place_and_the_cause(data, complaint):
    with pytest.raises(DecodeError, match=complaint):
        from_dict(data)


def test_unknown_fields_are_ignored():
    assert str(from_dict({**document(future=1, frames=[frame(future=2)]), "future": 3})) == "m"


def test_loads_refuses_every_truncation_and_every_changed_byte():
    data = safe_exc.dumps(raised(KeyError("k")))
    for n in range(len(data)):
        for bad in (data[:n], data[:n] + bytes([data[n] ^ 1]) + data[n + 1 :]):
            with pytest.raises(DecodeError, match="at byte"):
                safe_exc.loads(bad)


@pytest.mark.parametrize("data", ["text", None, pickle.dumps(3)])
def test_loads_refuses_what_dumps_did_not_write(data):
    with pytest.raises(DecodeError, match="dumps"):
        safe_exc.loads(data)


def test_newer_pickle_is_refused():
    data = safe_exc.dumps(KeyError())
    body = data[17:].replace(b"load\n(K\x02", b"load\n(K\x03")
    data = data[:12] + zlib.crc32(body).to_bytes(4, "big") + data[16:17] + body
    with pytest.raises(DecodeError, match="version 3"):
        safe_exc.loads(data)


def nest(depth, wrap, value=0):
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: (v,), lambda v: {1: v}])
def test_value_of_128_levels_survives_and_a_deeper_one_is_cut(wrap):
    assert through_json(KeyError(nest(128, wrap))).args[0] == nest(128, wrap)
    assert "nested too deeply" in repr(through_json(raised(KeyError(), deep=nest(5000, wrap))).deep)


@pytest.mark.slow
def test_100_000_exceptions_and_1_000_000_frames():
    record = document(frames=[frame(line=n + 1, source="x\n") for n in range(10)])["exceptions"][0]
    records = [{**record, "cause": n + 1} for n in range(99_999)] + [record]
    exc, count = from_dict({**document(), "exceptions": records}), 0
    while exc is not None:
        exc, count = exc.__cause__, count + 1
    assert count == 100_000


def test_data_past_a_limit_is_refused():
    record = document()["exceptions"][0]
    group = {**record, "class": "ExceptionGroup", "group_message": "g"}
    doubling = [{**group, "members": [n + 1, n + 1]} for n in range(60)] + [record]
    colliding = {"$type": "set", "value": [n * (2**61 - 1) for n in range(2000)]}
    for data, complaint in (
        ({**document(), "exceptions": [record] * 200_001}, "200,000"),
        (document(frames=[frame()] * 2_000_001), "2,000,000 frames"),
        (document(args=[nest(129, lambda v: [v])]), "128 levels"),
        (document(args=[[0] * 5_000_001]), "5,000,000 values"),
        ({**document(), "exceptions": doubling}, "share members"),
        (document(args=[colliding]), "one hash"),
    ):
        with pytest.raises(DecodeError, match=complaint):
            from_dict(data)


@pytest.mark.slow
def test_whatever_to_dict_writes_from_dict_reads(monkeypatch):
    ring = []
    ring.append(ring)
    exc = raised(KeyError(), ring=ring, doubling=nest(100, lambda v: [v, v]))
    exc.colliding = {n * (2**61 - 1) for n in range(2000)}
    got = from_dict(to_dict(exc))
    assert type(got.ring[0]) is type(got.colliding) is Placeholder
    shared = nest(60, lambda inner: ExceptionGroup("g", [inner, inner]), KeyError())
    assert "first only" in from_dict(to_dict(shared)).__notes__[0]
    monkeypatch.setattr("safe_exc._json.write.MAX_EXCEPTIONS", 5)
    monkeypatch.setattr("safe_exc._json.write.MAX_FRAMES", 3)
    got = through_json(nest(9, lambda inner: raised(ExceptionGroup("g", [inner])), KeyError()))
    assert "first 5 exceptions" in got.__notes__[0]


@isolated
def test_small_data_is_cheap():
    """The process has a memory cap and a timeout, which each of these would otherwise meet."""
    import gc

    far = frame(
        line=2_000_000_000,
        first_line=1,
        source="x = y\n",
        span=[2_000_000_000, 2**31 - 2, 0, 2**31 - 2],
    )
    assert "x = y" in printed(from_dict(document(frames=[far])))
    fields = {
        "text": "x\n",
        "lineno": 1,
        "end_lineno": 1,
        "offset": 1,
        "end_offset": 2**40,
        "msg": "m",
    }
    assert len(printed(from_dict(document(fields=fields, **{"class": "SyntaxError"})))) < 200
    record = document()["exceptions"][0]
    quoting = [
        {**record, "args": [{"$type": "exception", "value": (n + 1) % 80}] * 2} for n in range(80)
    ]
    assert str(from_dict({**document(), "exceptions": quoting})) == "m"
    for n in range(5000):
        from_dict(document(**{"class": f"New{n}"}))
    gc.collect()
    assert len(RemoteError.__subclasses__()) < 600


def test_reading_leaves_the_data_unchanged():
    data = to_dict(caught(FAILURES["attributes_that_point_into_the_graph"][0]))
    before = copy.deepcopy(data)
    from_dict(data)
    assert data == before


@pytest.mark.full
def test_extension_type_that_needs_its_constructor_is_caught_as_itself():
    from library_failures import pydantic_invalid

    exc = caught(pydantic_invalid)
    first = through_json(exc)
    for got in (first, through_json(first), safe_exc.loads(safe_exc.dumps(first))):
        assert isinstance(got, type(exc))
        assert printed(got) == printed(exc)
        # An empty list would be a wrong answer.
        with pytest.raises(TypeError, match=r"ValidationError\.errors did not travel"):
            got.errors()


def test_document_whose_numbers_all_became_doubles():
    exc = raised(ExceptionGroup("g", [caught(FAILURES["classic"][0])]))
    got = from_dict(json.loads(json.dumps(to_dict(exc)), parse_int=float))
    assert printed(got) == printed(through_json(exc))
    assert type(safe_exc.origin(got).pid) is int


def lacking(name, obj):
    return {"class": "AttributeError", "fields": {"name": name, "obj": obj}}


HAS_BAD_NAME = {"$type": "placeholder", "of": "T", "reason": "r", "names": ["size", "s\ud800"]}
MISSPELT = {"class": "NameError", "fields": {"name": "siz"}}


@pytest.mark.parametrize(
    "changes",
    [
        {"frames": [frame(source="a = '\ud800' + 1", span=[1, 1, 4, 9])]},
        {**MISSPELT, "frames": [frame(locals=[["s\ud800", "1"]])]},
        {**MISSPELT, "frames": [frame(suggestion="s\ud800")]},
        {"class": "NameError", "fields": {"name": "s\ud800"}, "frames": [frame()]},
        {"class": "ImportError", "fields": {"msg": "m", "name": "os", "name_from": "s\ud800"}},
        lacking("s\ud800", "text"),
        lacking("siz", HAS_BAD_NAME),
        {**lacking("siz", {"$type": "exception", "value": 0}), "attributes": {"s\ud800": 1}},
    ],
)
def test_lone_surrogate_where_python_would_encode_it(changes):
    assert f"{changes.get('class', 'ValueError')}: m" in printed(from_dict(document(**changes)))
