"""A death obeys the parent's policy, and those that only the worker had."""

import functools
import json
from unittest import mock

import dying
import pytest
from dying import SPAWN, assert_segfault, death, lines_of
from helpers import isolated, python, succeeds, text_of

import safe_exc
from safe_exc import Policy
from safe_exc._crashes import journal
from safe_exc._integrations import _deaths

SECRET = "line of the segfault"


def hide(text):
    return text.replace(SECRET, "***")


def shows_secret(died):
    return SECRET in text_of(died) + json.dumps(safe_exc.to_dict(died))


@isolated
def test_each_field_of_the_installed_policy():
    def under(**fields):
        with safe_exc.install(crashes=True, policy=Policy(**fields)):
            return death(dying.segfault, context=SPAWN)

    assert (died := under(frames=False)).__traceback__ is None
    assert dying.ending(died) == dying.SEGFAULT
    assert lines_of(under(source="none"))["segfault"] == ""
    assert lines_of(under(redact=hide))["segfault"].endswith("# The ***.")
    assert safe_exc.origin(under(origin=False)) is None
    assert (under(attributes=False).task, under(attributes=False).signal) == (None, None)
    assert safe_exc.origin(under(labels={"team": "a"})).labels == {"team": "a"}


@isolated
def test_policy_installed_only_in_the_worker():
    safe_exc.install(crashes=True, policy=Policy(frames=True, source="file"))
    assert shows_secret(death(dying.segfault))
    for policy in Policy(frames=False), Policy(source="none"), Policy(redact=hide):
        install = functools.partial(safe_exc.install, policy=policy)
        died = death(dying.in_turn, install, dying.segfault)
        assert (died.task, shows_secret(died)) == ("in_turn", False)


@safe_exc.entrypoint(policy=Policy(frames=False, origin=False))
def private(task):
    task()


def deep(depth=150):
    return deep(depth - 1) if depth else dying.segfault()


@isolated
def test_entrypoints_policy_holds_for_deaths_within_it():
    safe_exc.install(crashes=True)
    nested = dying.in_turn, functools.partial(private, dying.segfault)
    too_deep_to_see = dying.in_turn, functools.partial(private, deep)
    for call in (private, dying.segfault), (private, dying.killed), nested, too_deep_to_see:
        died = death(*call, context=SPAWN)
        assert (died.__traceback__, safe_exc.origin(died)) == (None, None)
    assert_segfault(death(dying.segfault))


def decorate_many(count):
    policies = (Policy(labels={"number": number}) for number in range(count))
    decorate_many.kept = [safe_exc.entrypoint(deep, policy=policy) for policy in policies]
    dying.segfault()


@isolated
def test_more_policies_than_fit_fail_closed():
    safe_exc.install(crashes=True)
    assert shows_secret(death(decorate_many, 100))
    assert not shows_secret(death(decorate_many, 800))


def tell_the_secret():
    raise ValueError(SECRET)


@isolated
def test_policy_holds_in_a_worker_whose_recording_has_failed():
    safe_exc.install(crashes=True, policy=Policy(redact=hide))
    for owner, name in (_deaths, "start_recording"), (journal, "create"):
        with mock.patch.object(owner, name, side_effect=ValueError):
            assert str(dying.by_executor(tell_the_secret)) == "***"


WITHOUT_SOURCE = Policy(source="none")


@pytest.mark.parametrize(
    ("setting", "ending"),
    [
        (json.dumps({"redact": f"{__name__}:hide"}), "# The ***."),
        (f"{__name__}:WITHOUT_SOURCE", ""),
    ],
)
def test_policy_that_the_environment_names(setting, ending):
    code = "from dying import *; [print(lines_of(death(segfault, context=SPAWN))['segfault'][-10:])"
    variables = {"SAFE_EXC_CRASHES": "1", "SAFE_EXC_POLICY": setting}
    result = python("-c", f"{code} for _ in range(2)]", variables=variables)
    assert succeeds(result).splitlines() == [ending] * 2
