"""Failures of every kind that breaks between processes, and what must hold of each on arrival."""

import asyncio
import dataclasses
import io
import json
import os
import socket
import subprocess
import threading
import traceback
import urllib.error

from helpers import BaseExceptionGroup, ExceptionGroup, caught, printed, raised

FAILURES = {}


def failure(*expressions):
    """Each expression in `e` must have the same repr on both sides."""

    def register(func):
        FAILURES[func.__name__] = func, expressions
        return func

    return register


def describe(exc, expressions=()):
    def shown(func):
        try:
            return func()
        except Exception as error:
            return f"raises {type(error).__name__}"

    return {
        "class": f"{type(exc).__module__}.{type(exc).__qualname__}",
        "builtin bases": [c.__name__ for c in type(exc).__mro__ if c.__module__ == "builtins"][-3:],
        "values": {text: shown(lambda t=text: repr(eval(t, {"e": exc}))) for text in expressions},
        "frames": [(f.f_code.co_name, n) for f, n in traceback.walk_tb(exc.__traceback__)],
        "printed": printed(exc),
    }


class Marker(Exception):
    pass


@failure("e.__cause__.args")
def classic():
    """The root is raised again inside its wrapper's handler, so its context is the wrapper."""
    try:
        try:
            raise LookupError("no such shard") from caught(int, "seven")
        except LookupError as root:
            raise Marker from root
    except Marker as marker:
        raise marker.__cause__


@failure()
def caused_by_itself():
    exc = ArithmeticError("again")
    raise exc from exc


@failure("e.__context__.args", "e.__suppress_context__")
def context_hidden():
    try:
        [].pop()
    except IndexError:
        raise EOFError("queue drained") from None


@failure("e.exceptions[0].__cause__ is e.exceptions[1].exceptions[0].__cause__")
def groups_with_a_shared_cause():
    outage, members = raised(TimeoutError("dns")), [KeyError(1), KeyError(2)]
    for member in members:
        member.__cause__ = outage
    raise ExceptionGroup("all", [members[0], ExceptionGroup("some", members[1:])])


@failure("len(e.__cause__.exceptions)")
def member_caused_by_its_group():
    group = raised(ExceptionGroup("both", [caught(float, "a"), caught(int, "b")]))
    raise group.exceptions[1] from group


@failure("type(e.__cause__.exceptions[0]).__name__")
def caused_by_a_base_group():
    raise RuntimeError("stopped") from BaseExceptionGroup("tasks", [asyncio.CancelledError()])


class ShardErrors(ExceptionGroup):
    def __new__(cls, shard, *errors):
        return super().__new__(cls, f"shard {shard}", errors)

    def __init__(self, shard, *errors):
        self.shard = shard


@failure("e.shard", "e.message")
def group_with_its_own_constructor():
    raise ShardErrors(4, raised(OSError("disk")))


class QuotaError(Exception):
    def __init__(self, user, *, limit):
        super().__init__(f"{user} is over {limit}")
        self.user, self.limit = user, limit


@failure("e.user", "e.limit", "e.args")
def awkward_constructor():
    raise QuotaError("team-a", limit=5)


class Doubling(Exception):
    def __init__(self, what):
        super().__init__(f"missing: {what}")


@failure("e.args")
def constructor_that_formats():
    raise Doubling("config")


class NeedsNew(Exception):
    def __new__(cls, *, code):
        return super().__new__(cls)

    def __init__(self, *, code):
        self.code = code

    def __str__(self):
        return f"code {self.code}"


@failure("e.code")
def awkward_new():
    raise NeedsNew(code=9)


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    field: str


@failure("e.field")
def frozen():
    raise Frozen(field="age")


class Slotted(Exception):
    __slots__ = ("__hidden", "empty", "never")

    def __init__(self):
        self.__hidden, self.empty = 3, None


@failure("e._Slotted__hidden", "e.empty", "hasattr(e, 'never')")
def slots():
    raise Slotted


class ArgsProperty(Exception):
    args = property(lambda self: ("computed", self.number))

    def __init__(self, number):
        self.number = number


@failure("e.args")
def args_property():
    raise ArgsProperty(2)


class Delegating(Exception):
    def __init__(self, target):
        super().__init__("delegates")
        self.target = target

    def __getattr__(self, name):
        return getattr(self.target, name)


@failure("e.upper()")
def delegating_getattr():
    raise Delegating("abc")


class TwoBases(KeyError, PermissionError):
    def __init__(self, one, two, three):
        super().__init__(one + two + three)


@failure("e.args", "isinstance(e, OSError)")
def several_builtin_bases():
    raise TwoBases("a", "b", "c")


class Empty(Exception):
    __hash__ = None

    def __bool__(self):
        return False


@failure("bool(e)")
def falsy():
    raise Empty("no findings") from Empty("none")


class Reducing(Exception):
    def __init__(self, job):
        super().__init__(f"{job} failed")
        self.job, self.guard = job, threading.Lock()

    def __reduce__(self):
        return Reducing, (self.job,)


@failure("e.job", "e.later")
def own_reducer():
    raise raised(Reducing("export"), later=True)


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no message")


@failure("e.args")
def broken_str():
    raise Unprintable("kept")


@failure("e.args", "e.hint")
def local_class():
    class Gone(FileNotFoundError):
        def __str__(self):
            return "it is gone"

    raise raised(Gone(2, "gone"), hint="retry")


@failure("e.rows", "e.more['fine']")
def unpicklable_values():
    with socket.socket() as closed:
        pass
    more = {"fine": [1, 2], "cursor": (n for n in ()), "lock": threading.Lock()}
    raise raised(ConnectionError("reset by", closed), rows=3, more=more)


@failure("e.job['error'] is e", "e.first is e.__cause__")
def attributes_that_point_into_the_graph():
    exc = RuntimeError("job failed")
    exc.job, exc.first = {"error": exc}, caught(awkward_constructor)
    raise exc from exc.first


@failure("e.errno", "e.filename", "e.filename2")
def os_error():
    os.link("missing/a", "missing/b")


@failure("e.object", "e.start", "e.reason")
def unicode_error():
    "é".encode("ascii")


@failure("e.lineno", "e.text", "e.offset")
def syntax_error():
    compile("whille x:\n  pass", "rules.py", "exec")


@failure("e.name")
def attribute_typo():
    threading.Event().waitt()


@failure("e.name")
def name_typo():
    quantity = 1
    return quantity + quantitty  # noqa: F821


@failure("e.pos", "e.doc")
def json_error():
    json.loads("[1,, 2]")


@failure("e.cmd", "e.output")
def process_error():
    raise subprocess.CalledProcessError(cmd=["cc", "a.c"], returncode=1, output=b"error")


@failure("e.code", "e.headers")
def http_error():
    body = io.BufferedReader(io.BytesIO())
    with urllib.error.HTTPError("http://127.0.0.1/", 404, "Not Found", {"a": "b"}, body) as exc:
        raise exc


@failure()
def carets_over_several_lines():
    prices = {"käse": 1}
    return sum(
        [prices["käse"], None],
    )


class LoadsBadly:
    def __reduce__(self):
        return float, ("not a number",)

    def __repr__(self):
        return "LoadsBadly()"


def fails_to_load():
    raise raised(RuntimeError("compile failed"), step="link", graph=LoadsBadly())
