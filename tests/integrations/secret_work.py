"""A task with secrets in its message, its attributes and its source.

SAFE_EXC_CASE says whether it has policies, and which part of safe_exc is broken.
"""

import importlib
import os

import safe_exc
from safe_exc._policy.gate import Gate

CASE = os.environ["SAFE_EXC_CASE"]
PASSWORD, EMAIL = "hunter" + "2x9", "ann@" + "example.org"

if CASE == "broken core":
    Gate.apply = None
if CASE == "broken hooks":
    for name in ("celery.store", "dask", "joblib", "_shared", "ray.tasks"):
        hooks = importlib.import_module(f"safe_exc._integrations.{name}")
        hooks.wrap = safe_exc.integrations.to_stored_dict = None


def hiding(secret, label):
    def redact(text):
        return text.replace(secret, f"[{label}]")

    policy = safe_exc.Policy(redact=redact, labels={label: "hidden"})
    return safe_exc.entrypoint(policy=None if CASE == "no policy" else policy)


class LoginError(PermissionError):
    def __init__(self, user, *, password):
        super().__init__(f"{user} cannot log in with {password}")
        self.user, self.tried = user, f"db/{password}"


@hiding(PASSWORD, "password")
def log_in():
    raise LoginError(EMAIL, password="hunter2x9")


@hiding(EMAIL, "email")
def job():
    log_in()


def assert_as_the_case_says(got, sent):
    """`sent` is all that the engine sent or stored."""
    found = [secret.encode() in sent for secret in (PASSWORD, EMAIL)]
    assert found == [CASE == "no policy"] * 2
    assert isinstance(got, PermissionError if CASE == "broken hooks" else LoginError), repr(got)
    if CASE.startswith("broken"):
        assert "<withheld: safe_exc failed to send this LoginError>" in str(got)
    elif CASE == "two policies":
        assert "[email] cannot log in with [password]" in str(got)
        assert (got.user, got.tried) == ("[email]", "db/[password]")
        assert b'LoginError(EMAIL, password="[password]")' in sent.replace(b'\\"', b'"')
        assert safe_exc.origin(got).labels.keys() >= {"password", "email"}
