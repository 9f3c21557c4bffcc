"""Every exception class that we can make an instance of."""

import builtins
import contextlib
import importlib
import json
import pickle
import sys
import warnings

import pytest
from failures import describe
from helpers import ExceptionGroup, elsewhere, printed, raised, through_pickle
from library_failures import LIBRARIES

import safe_exc
from safe_exc._cli.check import sample_instance

BUILTINS = sorted(
    {c for c in vars(builtins).values() if isinstance(c, type) and issubclass(c, BaseException)},
    key=lambda cls: cls.__name__,
)
FIELDS = {
    OSError: {"errno": 5, "strerror": "bad", "filename": "a", "filename2": b"b"},
    BlockingIOError: {"characters_written": 12},
    ImportError: {"msg": "gone", "name": "pkg", "path": "/pkg"},
    SyntaxError: {"msg": "no", "filename": "f", "lineno": 2, "offset": 1, "text": "x y\n"},
    StopIteration: {"value": [1]},
    SystemExit: {"code": (3,)},
    NameError: {"name": "nme"},
    AttributeError: {"name": "atr"},
    UnicodeDecodeError: {"object": b"abc", "start": 1, "end": 3, "reason": "r", "encoding": "e"},
    UnicodeEncodeError: {"object": "abc", "start": 1, "end": 3, "reason": "r", "encoding": "e"},
    UnicodeTranslateError: {"object": "abc", "start": 1, "end": 3, "reason": "r"},
}
# Importing these opens a browser or a window, or prints.
NOISY = {"antigravity", "this", "idlelib", "turtledemo", "__phello__", "__hello__"}


@pytest.mark.parametrize("cls", BUILTINS)
def test_builtin_keeps_its_fields_under_every_protocol(cls):
    exc = sample_instance(cls)
    fields = {
        k: v for base, some in FIELDS.items() if isinstance(exc, base) for k, v in some.items()
    }
    for name, value in fields.items():
        setattr(exc, name, value)
    raised(exc)
    copies = [through_pickle(exc, protocol) for protocol in range(pickle.HIGHEST_PROTOCOL + 1)]
    for got in (*copies, safe_exc.from_dict(safe_exc.to_dict(exc), allow=[*BUILTINS, type(exc)])):
        assert type(got) is type(exc)
        assert {name: getattr(got, name) for name in fields} == fields
        assert (repr(got.args), vars(got), printed(got)) == (repr(exc.args), {}, printed(exc))


@pytest.mark.parametrize(
    "make", [lambda: OSError(None, "reset"), lambda: OSError(None, None), lambda: OSError(2, None)]
)
def test_os_error_field_that_is_none_prints_as_before(make):
    assert str(through_pickle(make())) == str(make())


def import_all(modules):
    warnings.simplefilter("ignore")
    for name in modules:
        with contextlib.suppress(Exception):
            importlib.import_module(name)


def send_every_class(modules):
    import_all(modules)
    classes, pending = set(), [BaseException]
    while pending:
        classes.add(cls := pending.pop())
        pending += cls.__subclasses__()
    sent = []
    for cls in classes:
        exc = sample_instance(cls)
        if isinstance(exc, BaseException):
            if getattr(cls.__reduce__, "__module__", "").endswith("urllib3.exceptions"):
                # Its reducers blank the text that a sample has in place of a pool.
                exc = pickle.loads(pickle.dumps(exc))
            raised(exc)
            forms = safe_exc.dumps(exc), pickle.dumps(safe_exc.sanitize(exc))
            sent.append((describe(exc, ["e.args"]), *forms, json.dumps(safe_exc.to_dict(exc))))
    return sent


def differences(modules, sent):
    import_all(modules)
    found = []
    for seen, sealed, plain, text in sent:
        arrived = (
            describe(got, ["e.args"]) for got in (safe_exc.loads(sealed), pickle.loads(plain))
        )
        found += [(seen, got) for got in arrived if got != seen]
        if printed(got := safe_exc.from_dict(json.loads(text))) != seen["printed"]:
            found.append((seen["printed"], printed(got)))
    return found


@pytest.mark.parametrize(
    ("libraries", "at_least"), [([], 250), pytest.param(LIBRARIES, 900, marks=pytest.mark.slow)]
)
def test_every_class_makes_the_round_trip(libraries, at_least):
    nested = ["email.errors", "http.client", "urllib.error", "xml.dom", "xml.sax", "xmlrpc.client"]
    modules = [*sorted(sys.stdlib_module_names - NOISY), *nested, *libraries]
    sent = elsewhere(send_every_class, modules)
    print(len(sent), "classes")
    assert len(sent) >= at_least
    assert elsewhere(differences, modules, sent) == []


def test_group_args_hold_the_members_that_arrived():
    got = through_pickle(ExceptionGroup("two", [KeyError(1), KeyError(2)]))
    assert [id(member) for member in got.args[1]] == [id(member) for member in got.exceptions]
