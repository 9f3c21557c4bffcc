"""Which names and texts are masked. The tables are model-labelled."""

import json

import pytest
from helpers import caught, raised, through_dumps, through_json

import safe_exc
from safe_exc import Policy

S = "hunter" + "2x9"
SECRET_NAMES = [
    "password",
    "db_password",
    "dbPassword",
    "PGPASSWORD",
    "passwd",
    "passphrase",
    "pwd",
    "secret",
    "client_secret",
    "SECRET_KEY",
    "token",
    "access_token",
    "refreshToken",
    "csrftoken",
    "api_key",
    "apiKey",
    "APIKey",
    "X-Api-Key",
    "private_key",
    "aws_secret_access_key",
    "Authorization",
    "auth",
    "Cookie",
    "set-cookie",
    "credentials",
    "session_id",
    "jwt",
    "dsn",
]
PUBLIC_NAMES = [
    "secretary",
    "tokenizer",
    "tokens",
    "token_count",
    "token_type",
    "token_ids",
    "pad_token",
    "author",
    "authority",
    "authenticated_at",
    "keyboard",
    "key",
    "primary_key",
    "cache_key",
    "monkey",
    "passenger",
    "passed",
    "bypass",
    "forward_pass",
    "password_file",
    "secret_name",
    "cookiecutter",
    "session",
    "request_id",
    "accessor",
    "auth_method",
    "token_url",
    "user",
]
SECRET_TEXTS = [
    "postgres://app:{}@db:5432/shop",
    "redis://:{}@cache/0",
    "tried amqp://guest:{}@mq and gave up",
    "https://api.example/v1?api_key={}&page=2",
    "https://api.example/v1?page=2&access_token={}#top",
    "https://maps.example/geo?key={}",
    "https://blob.example/f?sv=2020&sig={}",
    "/login?next=/a?token={}",
    "host=db user=app password={} dbname=shop",
    "Bearer {}",
    "sent Authorization: Basic {} and got 401",
    '{{"user": "ann", "password": "{}"}}',
    "-----BEGIN RSA PRIVATE KEY-----{}-----END RSA PRIVATE KEY----- is not valid",
]
PUBLIC_TEXTS = [
    "postgres://app@db:5432/shop",
    "http://host:8080/path?to=ann@example.org",
    "http://host:8080?to=ann@example.org",
    "https://api.example/v1?page=2&max_tokens=100&sort_key=name",
    "git@example.org:team/project.git",
    "the bearer of bad news",
    "Bearer token is missing",
    'Bearer realm="api"',
    "invalid password: too short",
    "token_count=17 secretary=ann key=age",
    "auth=None, use_token=False",
    "-----BEGIN CERTIFICATE-----MIIB-----END CERTIFICATE-----",
    "12:30:45 @ noon",
]


def last_locals(exc):
    return exc.__traceback__.tb_next.tb_frame.f_locals


def fail_with(value):
    raise KeyError


def by_name(name, value, **options):
    return through_json(raised(ValueError(), held={name: value}), **options).held[name]


@pytest.mark.parametrize("name", SECRET_NAMES)
def test_secret_name(name):
    assert by_name(name, S) == "<masked>"
    assert (by_name(name, None), by_name(name, True)) == (None, True)
    assert S not in last_locals(through_dumps(caught(fail_with, {name: S}), locals=True))["value"]


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_public_name(name):
    assert by_name(name, S) == S


def test_number_is_masked_only_under_exactly_a_secrets_name():
    names = "password", "api_key", "pad_token_id", "max_tokens", "token_budget", "auth_timeout"
    assert [by_name(name, 17) for name in names] == ["<masked>"] * 2 + [17] * 4


@pytest.mark.parametrize("text", SECRET_TEXTS)
def test_only_the_secret_part_of_a_text_is_masked(text):
    masked = text.format("<masked>")
    assert by_name("text", text.format(S)) == masked
    assert by_name("text", text.format(S).encode()) == masked.encode()
    assert by_name("text", masked) == masked
    exc = caught(fail_with, text.format(S))
    assert last_locals(through_dumps(exc, locals="values"))["value"] == masked
    assert S not in last_locals(through_dumps(exc, locals=True))["value"]


@pytest.mark.parametrize("text", PUBLIC_TEXTS)
def test_public_text(text):
    assert by_name("text", text) == text


def test_dsn_keeps_all_but_its_password():
    assert by_name("dsn", f"postgres://app:{S}@db/shop") == "postgres://app:<masked>@db/shop"


def test_secret_is_masked_before_a_repr_is_shortened():
    exc = caught(fail_with, "x" * 170 + f" postgres://app:{S * 9}@db")
    assert "hunter" not in last_locals(through_dumps(exc, locals=True))["value"]


def test_policy_adds_and_removes_names():
    policy = Policy(secret_names=["ssn"], public_names=["next_token"])
    names = "ssn", "patientSSN", "nextToken", "token"
    assert [by_name(name, S, policy=policy) for name in names] == ["<masked>"] * 2 + [S, "<masked>"]
    assert by_name("ssn", 123, policy=policy) == "<masked>"


def test_message_keeps_its_words_only_where_a_traceback_prints_it():
    text = "password=swordfish"
    assert through_json(ConnectionError(text)).args == (text,)
    held = raised(RuntimeError("unavailable"), last_error=ConnectionError(text))
    assert "swordfish" not in json.dumps(safe_exc.to_dict(held))


# In quadratic time, each of these would take hours.
@pytest.mark.parametrize(
    "piece",
    [
        *(
            "://a:",
            "token='\\",
            "a",
            "Bearer ",
            "eyJaaaaaaaaa.",
            "password=(",
            "token=1 ",
            "token=",
        ),
        *("-----BEGIN PRIVATE KEY-----", "-----BEGIN PRIVATE KEY-----" + " " * 100_000),
        *("Bearer " + "a." * 100_000, "password='" + "ab " * 100_000, "?key=", "?token={a.#"),
        *("://a:b@", "://a:b/", "://aaaa", "--token ", "x-token: ", "x-" * 100 + " "),
    ],
    ids=lambda piece: piece[:30],
)
def test_a_megabyte_of_near_misses_is_masked(piece):
    text = piece * (1_000_000 // len(piece)) + f"<masked>')]\nhttps://h/?token={S}"
    assert S not in by_name("text", text)
