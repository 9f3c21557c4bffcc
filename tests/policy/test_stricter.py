"""Asking for less never sends more, and ``redact`` misses no text."""

import datetime
import enum
import json
from decimal import Decimal
from pathlib import PurePosixPath
from uuid import UUID

import cloudpickle
import pytest
from helpers import caught, installed_pickle, printed, raised, text_of
from sending import EACH_ROUTE, ROUTES, SECRET, assert_clean, log_in_with_a_literal, scrub

import safe_exc
from safe_exc import Placeholder, Policy, integrations


class LoginError(Exception):
    def __init__(self, user, password):
        super().__init__(user, password)
        self.user, self.password = user, password

    def __str__(self):
        return f"{self.args[0]} cannot log in"


STRICTER = [
    Policy(),
    Policy(attributes=False),
    Policy(redact=lambda text: text.replace("password", "pw").replace("://", " ")),
    *(Policy(max_bytes=size) for size in range(1000, 2600, 200)),
]


@pytest.mark.parametrize("policy", STRICTER, ids=lambda policy: repr(policy)[7:22])
def test_masked_value_stays_masked(policy):
    texts = [f"password={SECRET}", f"redis://app:{SECRET}@cache/0", {"password": SECRET}]
    long = [f"redis://app:{SECRET}{'x' * 900}@cache/0"]
    for exc in (LoginError("ann", SECRET), *(LoginError("ann", "p") for _ in texts + long)):
        if exc.password == "p":
            exc.args += ((texts or long).pop(),)
        document = safe_exc.to_dict(raised(exc, body="x" * 900), policy=policy)
        assert_clean(json.dumps(document).encode())


@EACH_ROUTE
@pytest.mark.parametrize("source", ["line", "none"])
def test_syntax_error_holds_one_line(write, read, source):
    exc = caught(compile, f"connect({SECRET!r})\n\n\nretries = = 3\n", "<settings>", "exec")
    exc.__traceback__ = None
    assert_clean(data := write(exc, Policy(source=source)))
    assert (read(data).lineno, read(data).text.strip()) == (4, "retries = = 3")


@EACH_ROUTE
def test_syntax_error_keeps_its_suggestion_with_one_line(write, read):
    exc = caught(compile, f"connect({SECRET!r})\nimprot os\n", "<settings>", "exec")
    exc.__traceback__ = None
    assert_clean(data := write(exc, Policy(source="line")))
    assert printed(read(data)) == printed(exc)


def local_class(text):
    class Refused(KeyError):
        detail = text

        def __str__(self):
            return self.detail

    return Refused


def test_class_whose_body_holds_a_secret_goes_by_name():
    cls = local_class(f"{SECRET} was refused")
    for exc in (raised(cls()), raised(RuntimeError(), last=raised(cls()))):
        assert_clean(data := ROUTES["cloudpickle"][0](exc, Policy(redact=scrub)))
        got = getattr(got := cloudpickle.loads(data), "last", got)
        assert (isinstance(got, KeyError), str(got)) == (True, "[gone] was refused")
    assert cls.detail == f"{SECRET} was refused"


def test_class_whose_body_holds_none_still_goes_whole():
    cls = local_class("refused")
    assert (
        type(cloudpickle.loads(ROUTES["cloudpickle"][0](raised(cls()), Policy(redact=scrub))))
        is cls
    )


@EACH_ROUTE
def test_name_of_a_time_zone(write, read):
    zone = datetime.timezone(datetime.timedelta(hours=1), f"home of {SECRET}")
    due = datetime.datetime(2020, 1, 1, tzinfo=zone)
    exc = raised(TimeoutError("too late"), due=due, at=due.timetz(), zone=zone)
    assert_clean(data := write(exc, Policy(redact=scrub)))
    assert read(data).due == due


@pytest.mark.parametrize("fields", [{"source": "none"}, {"frames": False}], ids=min)
def test_engines_text_obeys_frames_and_source(fields):
    exc = caught(log_in_with_a_literal)
    with safe_exc.install(policy=Policy(**fields)):
        text = integrations.redact(exc, text_of(exc))
    assert (SECRET in text_of(exc), SECRET in text) == (True, False)
    assert ("log_in_with_a_literal" in text) == ("source" in fields)
    assert text.endswith("PermissionError: 9\n")


class Session:
    def __init__(self, word):
        self.word = word

    def __repr__(self):
        return f"Session({self.word!r})"

    def __reduce__(self):
        return Session, ("***",)


@pytest.mark.parametrize("fields", [{"redact": str.strip}, {"max_bytes": 1000}], ids=min)
def test_policy_does_not_show_what_a_values_reducer_hides(fields):
    exc = raised(ValueError(Session(SECRET)), session=Session(SECRET), body="x" * 5000)
    assert_clean(installed_pickle(exc) + installed_pickle(exc, Policy(**fields)))
    assert_clean(safe_exc.dumps(exc, policy=Policy(**fields)))


class Slotted(Exception):
    __slots__ = ("word",)


@EACH_ROUTE
def test_without_attributes_a_slot_stays_behind_too(write, read):
    exc = raised(Slotted("refused"))
    exc.word = SECRET
    assert_clean(data := write(exc, Policy(attributes=False)))
    assert (str(got := read(data)), hasattr(got, "word")) == ("refused", False)


class Tier(enum.Enum):
    FREE = "free"
    PRIVATE = SECRET


@pytest.mark.parametrize("value", [Tier.FREE, Decimal("1.5"), UUID(int=7), PurePosixPath("/a")])
def test_redact_leaves_a_value_whose_text_it_would_not_change(value):
    exc = raised(ValueError("m"), value=value, other=Tier.PRIVATE)
    got = safe_exc.loads(safe_exc.dumps(exc, policy=Policy(redact=scrub)))
    assert (got.value, type(got.value), type(got.other)) == (value, type(value), Placeholder)


def test_secret_that_holds_another_is_masked_whole_after_redact_has_spoilt_their_shapes():
    exc = raised(ValueError("m"), line="token=abc123 password=abc123-and-more")
    policy = Policy(redact=lambda text: text.replace("=", " is "))
    assert "and-more" not in json.dumps(safe_exc.to_dict(exc, source=False, policy=policy))
