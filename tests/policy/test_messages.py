"""What is certainly a secret is masked in a stored message. The tables are model-labelled."""

import dataclasses
import json
import pickle
import threading
import types

import pytest
from helpers import ExceptionGroup, caught, raised, text_of, through_dumps, through_json

import safe_exc
from safe_exc import Placeholder, Policy, integrations

S = "hunter" + "2-x9-7741"
JWT = "eyJhbGciOiJIUzI1NiJ9." + "eyJzdWIiOiIxMjM0In0.c2lnbmF0dXJl"
KEY = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC" + "BKcwggSjAgEAAoIBAQC7"
URL = f"postgres://app:{S}@db/orders"


def stored_pickle(exc, policy=None):
    return pickle.dumps(integrations.wrap(exc, stored=True, policy=policy))


def with_its_text(pack):
    def write(exc, policy=None):
        with safe_exc.install(policy=policy):
            return pack(exc, text_of(exc)).encode()

    return write


def read_text(data):
    return integrations.unpack_text(data.decode())[0]


ROUTES = {
    "json": (
        lambda exc, policy=None: json.dumps(safe_exc.to_dict(exc, policy=policy)).encode(),
        lambda data: safe_exc.from_dict(json.loads(data)),
    ),
    "stored pickle": (stored_pickle, pickle.loads),
    "stored text": (with_its_text(integrations.pack_stored), read_text),
    "text channel": (with_its_text(integrations.pack_text), read_text),
}
each_route = pytest.mark.parametrize(("write", "read"), ROUTES.values(), ids=ROUTES)

# Each text, and the part of it to mask.
SECRETS = [
    (f"no route to {URL}", S),
    ("redis://:pw1@cache/0 is down", "pw1"),
    ("amqp://guest:p@ss@broker//", "p@ss"),
    (f"401 for url: https://api.example/v1?page=2&api_key={S}#top", S),
    ("GET https://db.example/?password=swordfish failed", "swordfish"),
    ("PUT https://b.example/k?X-Amz-Signature=0a1b2c3d4e5f6a7b8c", "0a1b2c3d4e5f6a7b8c"),
    (f"refused Bearer {S} at noon", S),
    ("refused Bearer abc.def.ghi at noon", "abc.def.ghi"),
    ("sent {'Authorization': 'Basic dXNlcjpwdzE='}", "Basic dXNlcjpwdzE="),
    ("sent Authorization: Basic dXNlcjpwdzE= twice", "dXNlcjpwdzE="),
    (f"{JWT} has expired", JWT),
    (f"bad: -----BEGIN RSA PRIVATE KEY-----\n{KEY}\nAb==\n-----END RSA", f"\n{KEY}\nAb==\n"),
    (f"bad: -----BEGIN PRIVATE KEY-----\\n{KEY}... and so on", f"\\n{KEY}"),
    (f"bad port in postgres://app:{S}/x+@db/orders", f"{S}/x+"),
    (f"cannot clone https://ghp_{S}0123@git.example/a.git", f"ghp_{S}0123"),
    (f"sent X-Api-Key: {S} twice", S),
    (f"['mysql', '--password', '{S}'] failed", S),
    (f"mysql --password {S} failed", S),
    ("sent Bearer abcdefghijklmnopqr twice", "abcdefghijklmnopqr"),
    (f"host=db user=app password={S} is wrong", S),
    (f"rejected {{'user': 'ann', 'client_secret': '{S}'}}", S),
]
ORDINARY = [
    "unexpected token=')' after 4096 bytes",
    "unexpected token='user_name' or token=123456",
    "password is required: true",
    "password=None, secret=False, api_key=''",
    "Bearer authentication failed",
    "Bearer token-based access is off",
    "Bearer JWT expected, or a bearer access_token.",
    'WWW-Authenticate: Bearer realm=api, error="invalid_token"',
    "Authorization: Bearer <token>",
    "Authorization: token missing",
    "must start with -----BEGIN PRIVATE KEY----- and end with -----END PRIVATE KEY-----",
    "no -----BEGIN PRIVATE KEY----- header in this file",
    "use postgres://user:{password}@host, or mysql://u:***@host, or ftp://u:%s@host",
    "https://example.org:8080/a?key=name&page=2, ssh://git@example.org",
    "{'password': 'This field is required.', 'token_type': 'refresh_1'}",
    "connect(password=settings.db_password, token=tokens[1], secret=load_v2())",
    "['--password', '--user2'], --token TOKEN, --password is required, unexpected token: line42x",
    "no image docker://python:3.11@sha256:0a1b, and http://host:80/icon@2x.png",
    "[Errno 2] No such file: '/run/secrets/db_password'",
]


@each_route
@pytest.mark.parametrize(("text", "secret"), SECRETS)
def test_secret_is_masked_and_the_rest_stays(write, read, text, secret):
    error = raised(ValueError(text), __notes__=[text])
    got, expected = read(data := write(error)), text.replace(secret, "<masked>")
    assert (type(got), str(got), got.args) == (ValueError, expected, (expected,))
    assert got.__notes__ == [expected]
    assert secret.strip().partition("\n")[0].encode() not in data
    assert str(read(write(got))) == expected
    assert str(error) == text


@each_route
@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_words_stay(write, read, text):
    got = read(write(raised(ValueError(text), __notes__=[text])))
    assert (type(got), got.args, got.__notes__) == (ValueError, (text,), [text])


@each_route
@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("BILLING_API_KEY", S, S),
        ("PGPASSWORD", "supersecret", "supersecret"),
        ("DB_PASSWORD", "12345678", "12345678"),
        ("GITHUB_TOKEN", f"{S}\n", S),
        ("SECRET_KEY_BASE", S, S),
        ("GPG_PASSPHRASE", "correct horse battery", "correct horse battery"),
        ("AWS_SECRET_ACCESS_KEY", "/" + KEY[:39], "/" + KEY[:39]),
        ("SMTP_PASSWORD", "back\\slash-9", "back\\slash-9"),
        ("DATABASE_URL", URL, S),
        ("STRIPE_KEY", S, S),
        ("DB_PASS", "p@ss/word-7", "p%40ss%2Fword-7"),
    ],
)
def test_secret_variable_is_masked_wherever_it_is(write, read, monkeypatch, name, value, secret):
    monkeypatch.setenv(name, value)
    error = raised(PermissionError(f"{secret} was refused"), tried=[{"with": secret.encode()}])
    error.__cause__ = KeyError(secret)
    got = read(data := write(error))
    assert secret[-6:].encode() not in data
    assert (str(got), got.__cause__.args) == ("<masked> was refused", ("<masked>",))
    assert got.tried == [{"with": b"<masked>"}]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("POSTGRES_PASSWORD", "postgres"),
        ("SECRET_KEY", "development"),
        ("TOKEN_LIMIT", "1000000"),
        ("USE_PASSWORD", "true"),
        ("AUTH_HOST", "auth0.example.org"),
        ("TOKEN_MODEL", "gpt-4o-mini"),
        ("PWD", "/srv/app-2"),
        ("SSH_AUTH_SOCK", "/tmp/ssh-x1/agent"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "keys/service-7.json"),
        ("SENTRY_DSN", "https://errors.example.org/1"),
        ("BUILD_ID", S),
        ("PARTITION_KEY", "customer_id"),
    ],
)
def test_ordinary_variable_stays(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert str(through_json(ValueError(f"no {value} here"))) == f"no {value} here"


class LoginError(Exception):
    def __init__(self, user, password):
        self.user, self.password = user, password

    def __str__(self):
        return f"{self.user} cannot log in with {self.password}"


@dataclasses.dataclass(slots=True)
class Settings:
    api_key: str


@each_route
def test_class_that_prints_its_secret_attribute(write, read):
    error = raised(RuntimeError(f"gave up: {S}"))
    error.__cause__ = LoginError("ann", S)
    got = read(data := write(error))
    assert S.encode() not in data
    assert isinstance(got.__cause__, LoginError)
    assert (str(got), got.__cause__.user) == ("gave up: <masked>", "ann")
    assert str(got.__cause__) == "ann cannot log in with <masked>"


@each_route
@pytest.mark.parametrize(
    "held",
    [
        {"token": S},
        {"params": {"db": {"password": S}}},
        {"auth": ("ann", S)},
        {"sent": [("X-Api-Key", S)]},
        {"settings": Settings(S)},
        {"request": types.SimpleNamespace(headers={"Authorization": f"Token {S}"})},
    ],
    ids=lambda held: next(iter(held)),
)
def test_value_that_the_failure_holds_under_a_secrets_name(write, read, held):
    data = write(raised(ValueError(f"{S} is wrong"), **held))
    assert S.encode() not in data
    assert str(read(data)) == "<masked> is wrong"


@pytest.mark.parametrize(
    "held",
    [{"token": "user_name"}, {"token": "3.14159"}, {"errors": {"password": ["Too short."]}}],
)
def test_value_that_is_only_under_such_a_name_stays_in_the_message(held):
    message = f"bad: {list(held.values())}"
    assert str(through_json(raised(ValueError(message), **held))) == message


@each_route
def test_each_member_of_a_large_group_has_its_own(write, read):
    members = [LoginError("ann", f"{S}-{n}") for n in range(150)]
    got = read(data := write(raised(ExceptionGroup("many", members))))
    assert S.encode() not in data
    assert {*map(str, got.exceptions)} == {"ann cannot log in with <masked>"}


def test_many_secrets_that_end_alike():
    """In quadratic time, this would take minutes."""
    message = " ".join(f"db://app:{n}-{S}@host" for n in range(20_000))
    assert str(through_json(ValueError(message))) == " ".join(["db://app:<masked>@host"] * 20_000)


@each_route
def test_secret_in_a_line_of_source(write, read):
    error = caught(lambda: int("postgres://app:written-out-1@db"[:3]))
    assert b"written-out" not in (data := write(error))
    assert 'int("postgres://app:<masked>@db"[:3])' in text_of(read(data))


@each_route
def test_fields_that_a_builtin_message_is_made_from(write, read):
    got = read(write(raised(FileNotFoundError(2, "No such file", URL))))
    assert (type(got), got.errno) == (FileNotFoundError, 2)
    assert got.filename == "postgres://app:<masked>@db/orders"


@each_route
def test_one_field_turns_it_off(write, read):
    assert str(read(write(raised(ValueError(URL)), Policy(mask_messages=False)))) == URL


@each_route
def test_redact_sees_the_text_first_and_cannot_unmask_it(write, read):
    error = raised(ValueError(f"no route to {URL}"))
    whole = Policy(redact=lambda text: text.replace(URL, "[database]"))
    assert str(read(write(error, whole))) == "no route to [database]"
    spoiling = Policy(redact=lambda text: text.replace("postgres://", ""))
    assert str(read(write(error, spoiling))) == "no route to app:<masked>@db/orders"


@each_route
def test_cut_cannot_unmask_it(write, read):
    data = write(raised(ValueError(f"{URL} " * 500)), Policy(max_bytes=2500))
    assert S[:7].encode() not in data
    assert str(read(data)).startswith("postgres://app:<masked>@db")


def test_a_policys_own_names_count(monkeypatch):
    monkeypatch.setenv("CUSTOMER_IBAN", "DE02-1203-0000")
    monkeypatch.setenv("PAGE_TOKEN", S)
    policy = Policy(secret_names=["iban"], public_names=["page_token"])
    assert str(through_json(ValueError(f"DE02-1203-0000 {S}"), policy=policy)) == f"<masked> {S}"


def test_a_live_channel_is_masked_only_on_request():
    error = raised(ValueError(URL))
    assert str(through_dumps(error)) == str(pickle.loads(pickle.dumps(integrations.wrap(error))))
    assert str(through_dumps(error)) == URL
    assert S.encode() not in safe_exc.dumps(error, policy=Policy(mask_messages=True))
    with safe_exc.install(policy=Policy(mask_messages=True)):
        assert S.encode() not in pickle.dumps(error) + pickle.dumps(ValueError(URL))


def test_a_stored_pickle_loses_only_the_objects_that_hold_the_secret():
    objects = {"retry": types.SimpleNamespace(after=3), "lock": threading.Lock()}
    response = types.SimpleNamespace(url=URL, status_code=401)
    got = pickle.loads(data := stored_pickle(raised(OSError(URL), response=response, **objects)))
    assert S.encode() not in data
    assert (type(got.response), got.response.status_code) == (Placeholder, 401)
    assert got.retry == objects["retry"]


@pytest.mark.full
@each_route
def test_secret_that_lies_deep_in_a_librarys_objects(write, read):
    import httpx
    import pydantic

    response = httpx.Response(401, request=httpx.Request("GET", f"https://ann:{S}@example.org"))
    login = pydantic.create_model("Login", password=str, tries=int)
    for error in caught(response.raise_for_status), caught(login, password=S):
        assert S.encode() not in (data := write(error))
        assert isinstance(got := read(data), type(error))
        assert str(got) == str(error).replace(S, "<masked>")


def test_a_stored_placeholder_shows_no_repr():
    class Connection:
        def __repr__(self):
            return URL

    assert S.encode() not in stored_pickle(raised(OSError("down"), connection=Connection()))
