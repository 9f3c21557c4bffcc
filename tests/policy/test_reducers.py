"""What a reducer keeps out of a bare pickle stays out of ours."""

import copyreg
import io
import pickle

import cloudpickle
import pytest
from helpers import frame_names, raised
from sending import EACH_PLACE, EACH_ROUTE, SECRET, assert_clean, dump, scrub

import safe_exc
from safe_exc import Policy, integrations


class Scrubs(Exception):
    def __init__(self, word):
        super().__init__(word)

    def __reduce__(self):
        return Scrubs, (scrub(self.args[0]),)


class Blanks(Exception):
    def __init__(self, word, user="ann"):
        super().__init__(f"{user} was refused")
        self.word, self.user = word, user

    def __reduce__(self):
        return type(self), ("***", self.user)


class LeavesOut(Exception):
    def __init__(self, word=None):
        super().__init__("refused")
        self.word = word

    def __reduce_ex__(self, protocol):
        return LeavesOut, ()


class BecomesPublic(Exception):
    def __reduce__(self):
        return as_public_error(self)


class Vault(Exception):
    pass


def as_public_error(_error):
    return RuntimeError, ("the vault refused",)


@EACH_ROUTE
@EACH_PLACE
@pytest.mark.parametrize(
    ("cls", "expected"),
    [
        (Scrubs, (Scrubs, "[gone]")),
        (Blanks, (Blanks, "ann was refused")),
        (LeavesOut, (LeavesOut, "refused")),
        (BecomesPublic, (RuntimeError, "the vault refused")),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_reducer_of_the_class(write, read, put, find, cls, expected):
    assert_clean(data := write(put(raised(cls(SECRET)))))
    got = find(read(data))
    assert (type(got).__name__, str(got)) == (expected[0].__name__, expected[1])
    assert got.__traceback__ is not None


@EACH_ROUTE
@EACH_PLACE
def test_reducer_in_copyreg(write, read, put, find, monkeypatch):
    monkeypatch.setitem(copyreg.dispatch_table, Vault, as_public_error)
    assert_clean(data := write(put(raised(Vault(SECRET), word=SECRET))))
    assert repr(find(read(data))) == "RuntimeError('the vault refused')"


class PassesAll(Exception):
    def __init__(self, user):
        super().__init__(f"{user} was refused")
        self.user, self.session = user, Session("")

    def __reduce__(self):
        return PassesAll, (self.user,)


@EACH_ROUTE
def test_what_a_harmless_reducer_never_saw_is_added(write, read):
    exc = raised(PassesAll("ann"), tries=3)
    exc.session.word = SECRET  # The constructor makes a new session, and that one travels.
    assert_clean(data := write(exc))
    assert (read(data).user, read(data).tries) == ("ann", 3)


@EACH_ROUTE
def test_reducer_that_hides_something_is_obeyed_whole(write, read):
    exc = raised(Blanks(SECRET), tries=3, backwards=SECRET[::-1], __notes__=["kept"])
    exc.__cause__ = KeyError("k")
    got = read(write(exc))
    assert vars(got) == {"word": "***", "user": "ann", "__notes__": ["kept"]}
    assert (repr(got.__cause__), exc.word) == ("KeyError('k')", SECRET)


class Renames(Exception):
    """Keeps each argument under another name, and only if it was given."""

    def __init__(self, user, word=None, pin=0, **extra):
        super().__init__(f"{user} was refused")
        self.user, self.reason = user, None
        if word:
            self.auth = f"Bearer {word}"
        if pin:
            self.code = pin
        vars(self).update(extra)

    def __reduce__(self):
        return self.sends


def by_user(user):
    return Renames(user)


@EACH_ROUTE
@pytest.mark.parametrize("given", [{"word": SECRET}, {"pin": 4711}, {"more": SECRET}], ids=str)
@pytest.mark.parametrize(
    "sends",
    [(Renames, ("ann",)), (Renames, ("ann", None, None)), (by_user, ("ann",))],
    ids=["left out", "None", "by a function"],
)
def test_argument_that_is_left_out_stays_behind_under_any_name(
    write, read, given, sends, monkeypatch
):
    monkeypatch.setattr(Renames, "sends", sends, raising=False)
    assert vars(read(write(raised(Renames("ann", **given))))) == {"user": "ann", "reason": None}


def with_cause(error, text):
    error.__cause__ = Exception(text)
    return error


class Envelope(Exception):
    def __reduce__(self):
        return with_cause, self.args


def explained(text):
    return with_cause(Explains(), text)


class Explains(Exception):
    def __reduce__(self):
        return explained, ("the text",)


class ExplainsInItsState(Exception):
    def __reduce__(self):
        return type(self), (), {"__cause__": Exception("the text")}


@EACH_ROUTE
def test_cause_that_a_wrappers_reducer_sets_arrives(write, read):
    inner = raised(ValueError(1))
    got = read(write(Envelope(inner, "the text")))
    assert (repr(got), repr(got.__cause__)) == ("ValueError(1)", "Exception('the text')")
    assert (frame_names(got)[-1], inner.__cause__) == ("throw", None)


@EACH_ROUTE
@pytest.mark.parametrize("cls", [Explains, ExplainsInItsState])
def test_cause_that_a_reducer_sets_replaces_the_exceptions_own(write, read, cls):
    exc = raised(cls())
    exc.__cause__ = KeyError("k")
    assert repr(read(write(exc)).__cause__) == "Exception('the text')"


def raised_afresh(cls):
    try:
        raise KeyError
    except KeyError:
        return raised(cls())


class GainsAContext(Exception):
    def __reduce__(self):
        return raised_afresh, (GainsAContext,)


@EACH_ROUTE
def test_context_that_a_reducer_adds_by_chance_does_not_replace_the_chain(write, read):
    exc = raised(GainsAContext())
    exc.__cause__ = OSError("the cause")
    assert repr(read(write(exc)).__cause__) == "OSError('the cause')"


class Login:
    def __init__(self, address):
        self.address, self.word = address, SECRET

    def __str__(self):
        return self.address


class Connection(Login):
    def close(self):
        pass


class TimedOut(Exception):
    def __init__(self, link, what):
        super().__init__(f"{link}: {what}")
        self.link, self.what = link, what

    def __reduce__(self):
        return type(self), (None, scrub(self.what))


@EACH_ROUTE
@EACH_PLACE
@pytest.mark.parametrize(
    ("link", "what", "expected"),
    [
        (Connection("db-7:5432"), "timed out", "db-7:5432: timed out"),
        (Connection(f"postgres://app:{SECRET}@db-7"), "timed out", "None: timed out"),
        (Connection("db-7:5432"), f"{SECRET} timed out", "None: [gone] timed out"),
        (Login(SECRET), "timed out", "None: timed out"),
    ],
    ids=["resource", "secret in its name", "scrubbed as well", "no resource"],
)
def test_message_still_names_a_resource(write, read, put, find, link, what, expected):
    assert_clean(data := write(put(raised(TimedOut(link, what)))))
    got = find(read(data))
    assert (str(got), got.link) == (expected, None)


class Subclass(Scrubs):
    pass


@EACH_ROUTE
def test_subclass_that_an_inherited_reducer_forgets(write, read):
    assert repr(read(write(raised(Subclass(SECRET))))) == "Subclass('[gone]')"


def with_a_table(base):
    class Pickler(base):
        def __init__(self, file):
            self.dispatch_table = {**copyreg.dispatch_table, Vault: as_public_error}
            super().__init__(file)

    return Pickler


def with_an_override(base):
    class Pickler(base):
        def reducer_override(self, obj):
            if isinstance(obj, Vault):
                return as_public_error(obj)
            return getattr(super(), "reducer_override", lambda _: NotImplemented)(obj)

    return Pickler


def with_persistent_ids(base):
    class Pickler(base):
        def persistent_id(self, obj):
            return "vault" if isinstance(obj, Vault) else None

    return Pickler


class Unpickler(pickle.Unpickler):
    def persistent_load(self, _key):
        return RuntimeError("kept apart")


def dump_out_of_sight(pickler, obj):
    """So that the calling line does not say which pickler it is."""
    list(map(pickler(file := io.BytesIO()).dump, [obj]))
    return file.getvalue()


@EACH_PLACE
@pytest.mark.filterwarnings("ignore:safe_exc withheld")
@pytest.mark.parametrize("kind", [with_a_table, with_an_override, with_persistent_ids])
@pytest.mark.parametrize("base", [pickle.Pickler, pickle._Pickler, cloudpickle.CloudPickler])
@pytest.mark.parametrize("send", [dump, dump_out_of_sight])
@pytest.mark.parametrize(
    "policy", [None, Policy(redact=str.strip), Policy(max_bytes=9000)], ids=["", "redact", "bound"]
)
def test_reducer_of_the_pickler(put, find, kind, base, send, policy):
    exc = put(raised(Vault(SECRET), word=SECRET))
    vars(exc).pop("lock", None)
    with safe_exc.install(policy=policy):
        assert_clean(data := send(kind(base), exc))
    got = Unpickler(io.BytesIO(data)).load()
    assert isinstance(got, Exception)
    if policy is None:
        assert str(find(got)) == (
            "kept apart" if kind is with_persistent_ids else "the vault refused"
        )


class Session:
    def __init__(self, word):
        self.word = word

    def __repr__(self):
        return f"Session({self.word})"


class BlankingPickler(pickle.Pickler):
    def reducer_override(self, obj):
        return (Session, ("",)) if type(obj) is Session else NotImplemented


def test_redact_does_not_show_what_the_picklers_override_would_blank():
    exc = raised(ValueError(Session(SECRET)))
    parcel = integrations.wrap(exc, BlankingPickler, policy=Policy(redact=str))
    assert_clean(pickle.dumps(parcel))


class KeepsOneSlot(Exception):
    __slots__ = ("user", "word")

    def __getstate__(self):
        return {"user": self.user}


@EACH_ROUTE
def test_slot_that_getstate_leaves_out_stays_behind(write, read):
    exc = raised(KeepsOneSlot("refused"))
    exc.user, exc.word = "ann", SECRET
    assert_clean(data := write(exc))
    assert read(data).user == "ann"
