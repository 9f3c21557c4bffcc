"""Classes that the receiver lacks, and classes that say how they want to travel."""

import abc
import copy
import enum
import gc
import io
import os
import pickle
import sys
import threading
import urllib.error

import pytest
from failures import FAILURES, Delegating, Reducing
from helpers import (
    caught,
    elsewhere,
    frame_names,
    import_source,
    printed,
    raised,
    through_dumps,
    through_json,
    through_pickle,
)

import safe_exc

SOURCE = """
import threading

class Base(KeyError):
    pass

def rebuild(key):
    exc = Private(key)
    exc.rebuilt = True
    return exc

class Private(Base):
    __slots__ = ("slot",)

    def __init__(self, key):
        super().__init__(key)
        self.slot = 7

    def __reduce__(self):
        return rebuild, self.args

    def __str__(self):
        return "private " + self.args[0]
"""
TRANSPORTS = [through_dumps, through_pickle]


def send_private():
    from private_module import Private

    return safe_exc.dumps(raised(Private("k"), extra=[1]))


def relay(data):
    exc = safe_exc.loads(data)
    assert isinstance(exc, KeyError)
    assert isinstance(exc, safe_exc.RemoteError)
    assert (type(exc).__module__, type(exc).__name__) == ("private_module", "Private")
    assert (str(exc), exc.slot, exc.extra) == ("private k", 7, [1])
    return pickle.dumps(exc)  # With no install() here.


def arrive(data):
    from private_module import Private

    exc = pickle.loads(data)
    assert type(exc) is Private
    assert (exc.slot, vars(exc)) == (7, {"rebuilt": True, "extra": [1]})
    return safe_exc.origin(exc).pid, frame_names(exc)


@pytest.mark.parametrize(
    "middle", [None, "raise RuntimeError", "raise SystemExit", "Private = 3", "class Private: pass"]
)
def test_missing_class_stands_in_and_becomes_real_again(tmp_path, middle):
    has, lacks = tmp_path / "has", tmp_path / "lacks"
    has.mkdir(), lacks.mkdir()
    (has / "private_module.py").write_text(SOURCE)
    if middle is not None:
        (lacks / "private_module.py").write_text(middle)
    data = elsewhere(send_private, paths=[has])
    onward = elsewhere(relay, data, paths=[lacks])
    first_pid = safe_exc.origin(safe_exc.loads(data)).pid
    assert elsewhere(arrive, onward, paths=[has]) == (first_pid, ["caught", "throw"])


class Registering(Exception, metaclass=abc.ABCMeta):
    def __init_subclass__(cls, *, code):
        cls.code = code


def test_stand_in_inherits_a_base_whose_subclasses_need_arguments():
    class Local(Registering, OSError, code=1):
        pass

    got = through_dumps(Local("m"))
    assert isinstance(got, Registering)
    assert isinstance(got, OSError)
    assert not isinstance(Registering(), type(got))
    assert type(through_dumps(Local())) is type(got)


def test_class_that_cannot_be_hashed():
    class Comparing(type):
        def __eq__(cls, other):
            return cls is other

    odd = Comparing("Odd", (KeyError,), {})
    with safe_exc.install():
        assert type(safe_exc.sanitize(odd(1))) is odd
    assert through_dumps(odd(1)).args == (1,)


def test_missing_base_exception_is_not_caught_as_an_exception():
    class Abort(BaseException):
        pass

    assert not isinstance(through_dumps(Abort()), Exception)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, safe_exc.sanitize])
def test_stand_in_can_be_copied(duplicate):
    got = through_dumps(caught(FAILURES["local_class"][0]))
    again = duplicate(got)
    assert (type(again), str(again), again.hint) == (type(got), "it is gone", "retry")


def test_class_that_gained_slots_since_it_was_sent(tmp_path):
    old = import_source(tmp_path, "evolving", "class E(Exception): pass")
    data = safe_exc.dumps(raised(old.E(), code=4))
    import_source(tmp_path, "evolving", "class E(Exception): __slots__ = ('code',)")
    assert safe_exc.loads(data).code == 4
    del sys.modules["evolving"]


class Discreet(Exception):
    def __init__(self, user, key):
        super().__init__(f"{user} was refused")
        self.user, self.key = user, key


class DropsByGetstate(Discreet):
    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "key"}


class DropsByReduce(Discreet):
    def __reduce__(self):
        return type(self), (self.user, None), {"user": self.user}


@pytest.mark.parametrize("cls", [DropsByGetstate, DropsByReduce])
def test_class_keeps_an_attribute_from_travelling(cls):
    exc = raised(cls("ann", "hunter2"), __notes__=["kept"])
    stored = safe_exc.dumps(exc), pickle.dumps(safe_exc.sanitize(exc)), safe_exc.to_dict(exc)
    assert "hunter2" not in repr(stored)
    for got in (through_dumps(exc), through_pickle(exc), safe_exc.from_dict(stored[2])):
        assert (type(got), got.user, got.__notes__) == (cls, "ann", ["kept"])


class ReduceRaises(Discreet):
    def __reduce__(self):
        raise TypeError("no")


class ReduceIsWrong(Discreet):
    def __reduce__(self):
        return type(self), ()


class ReduceNeedsItself(Discreet):
    def __reduce__(self):
        return type(self), (self.user, self)


@pytest.mark.parametrize("send", TRANSPORTS)
@pytest.mark.parametrize("cls", [ReduceRaises, ReduceIsWrong, ReduceNeedsItself])
def test_reducer_that_does_not_work_is_passed_over(cls, send):
    got = send(raised(cls("ann", "k")))
    assert (type(got), str(got), got.key) == (cls, "ann was refused", "k")


@pytest.mark.parametrize("send", TRANSPORTS)
def test_what_the_reducer_rebuilds_is_not_replaced_by_a_placeholder(send):
    exc = Reducing("job")
    exc.guard = (n for n in ())
    got = send(exc)
    assert (type(got), type(got.guard)) == (Reducing, type(threading.Lock()))


class ReadsItsArgument(Exception):
    def __init__(self, inner):
        super().__init__("wrapped")
        self.code = inner.code
        self.inner = inner

    def __reduce__(self):
        return ReadsItsArgument, (self.inner,), {}


@pytest.mark.parametrize("send", TRANSPORTS)
def test_constructor_is_given_a_complete_exception(send):
    exc = ReadsItsArgument(raised(KeyError(), code=[5]))
    exc.__cause__ = exc.inner
    got = send(exc)
    assert (got.code, got.inner) == ([5], got.__cause__)


class Withholding(Delegating):
    def __getstate__(self):
        return {}


class Indexing(Exception):
    def __getattr__(self, name):
        try:
            return self.row[name]
        except KeyError:
            raise AttributeError(name) from None


class Counting(Exception):
    def __len__(self):
        return self.row.count()


class Row:
    def count(self):
        return 2

    def __getitem__(self, name):
        raise KeyError(name)

    def __reduce__(self):
        raise TypeError("stays here")


@pytest.mark.parametrize("send", [*TRANSPORTS, through_json])
@pytest.mark.parametrize("cls", [Withholding, Indexing, Counting])
def test_class_whose_methods_need_a_lost_part_still_prints(cls, send):
    exc = raised(cls("abc"), row=Row())
    got = send(exc)
    assert isinstance(got, type(exc))
    assert printed(got) == printed(exc)


def test_still_prints_when_json_leaves_attributes_out():
    with urllib.error.HTTPError("http://a/", 404, "Not Found", {}, io.BytesIO()) as http:
        for exc in raised(Delegating("abc")), raised(Counting(), row=Row()), raised(http):
            got = through_json(exc, attributes=False)
            assert isinstance(got, type(exc)) or hasattr(type(exc), "__del__")
            assert printed(got) == printed(exc)
    assert type(through_json(Delegating("abc"))) is Delegating


class ByName(Exception):
    def __reduce__(self):
        return "BY_NAME"


class ByLookup(Exception):
    def __reduce__(self):
        return look_up, ()


def look_up():
    return BY_LOOKUP


BY_NAME, BY_LOOKUP = ByName(), ByLookup()


@pytest.mark.parametrize("send", [*TRANSPORTS, safe_exc.sanitize])
@pytest.mark.parametrize("singleton", [BY_NAME, BY_LOOKUP])
def test_singleton_is_left_as_it_is(singleton, send):
    exc = KeyError()
    exc.__cause__ = singleton
    assert send(singleton) is send(exc).__cause__ is singleton
    assert safe_exc.origin(singleton) is None


class Refusal(Exception, enum.Enum):
    BUSY = "try later"


class Misnamed(Exception):
    def __reduce__(self):
        return "NO_SUCH_GLOBAL"


def found_by_a_local_function():
    class Local(KeyError):
        def __reduce__(self):
            return (lambda: only), ()

    only = Local("only one")
    return only


@pytest.mark.parametrize("send", TRANSPORTS)
@pytest.mark.parametrize(
    "make", [lambda: Refusal.BUSY, lambda: Misnamed("m"), found_by_a_local_function]
)
def test_reference_that_leads_nowhere_travels_as_a_copy(make, send):
    exc = raised(make())
    got = send(exc)
    assert printed(got) == printed(exc)
    importable = "<locals>" not in type(exc).__qualname__
    assert type(got) is type(exc) if importable else isinstance(got, safe_exc.RemoteError)


@pytest.mark.parametrize("reduction", ["'ONLY'", "find, ()"])
def test_singleton_that_the_receiver_lacks_stands_in(tmp_path, reduction):
    source = f"class Only(KeyError):\n    def __reduce__(self): return {reduction}\n"
    source += "def find(): return ONLY\nONLY = Only('k')\n"
    exc = raised(import_source(tmp_path, "only_here", source).ONLY)
    exc.__cause__ = raised(OSError(5, "why"))
    data = safe_exc.dumps(exc)
    assert safe_exc.loads(data) is exc
    del sys.modules["only_here"]
    # Here the class is still in memory, though its module is gone. In a new process it is not.
    assert stands_in_for_a_key_error(data) == printed(exc)
    assert elsewhere(stands_in_for_a_key_error, data) == printed(exc)


def stands_in_for_a_key_error(data):
    got = safe_exc.loads(data)
    assert isinstance(got, KeyError)
    assert isinstance(got, safe_exc.RemoteError)
    return printed(got)


def test_origin_is_the_first_sender_and_is_invisible():
    import os
    import socket

    exc = raised(KeyError("k"), a=1)
    assert safe_exc.origin(exc) is safe_exc.origin(safe_exc.sanitize(exc)) is None
    got = through_dumps(exc)
    assert safe_exc.origin(got) == safe_exc.Origin(socket.gethostname(), os.getpid())
    assert vars(got) == {"a": 1}
    onward = safe_exc.from_dict(elsewhere(as_json, safe_exc.dumps(got)))
    assert safe_exc.origin(onward).pid == os.getpid()


def as_json(data):
    return safe_exc.to_dict(safe_exc.loads(data))


class Changing(Exception):
    times = 0

    def __str__(self):
        Changing.times += 1
        return f"shown {Changing.times} times"


def test_class_that_lost_nothing_is_not_frozen_though_its_message_changes():
    assert type(through_dumps(raised(Changing()))) is Changing


class Reconnects(Exception):
    def __setstate__(self, state):
        vars(self).update(state, process=os.getpid())


def pid_that_it_sets(data):
    return safe_exc.loads(data).process, os.getpid()


def test_what_setstate_makes_here_wins_over_the_senders_value():
    exc = raised(Reconnects("m"), process=os.getpid())
    got, there = elsewhere(pid_that_it_sets, safe_exc.dumps(exc))
    assert got == there


@pytest.mark.parametrize("send", [through_dumps, through_pickle])
def test_message_stays_when_an_exception_that_it_quotes_loses_a_part(send):
    exc = raised(ValueError("outer", KeyError(row for row in ())))
    assert str(send(exc)) == str(exc)


class CleansUp(Exception):
    times = 0

    def __init__(self, path):
        super().__init__("failed")
        self.label = "job"

    def __getstate__(self):
        return {}

    def __str__(self):
        return self.label

    def __del__(self):
        CleansUp.times += 1


def test_trying_getstate_runs_no_finaliser():
    exc = CleansUp("a.tmp")
    before = CleansUp.times
    safe_exc.dumps(exc)
    gc.collect()
    assert CleansUp.times == before
