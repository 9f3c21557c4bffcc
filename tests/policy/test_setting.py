"""The text of ``SAFE_EXC_POLICY``."""

import pytest

from safe_exc import Policy
from safe_exc._switch.environment import read_setting, with_import

POLICY = Policy(source="none")


def read(text):
    return with_import(read_setting(text))


@pytest.mark.parametrize(
    ("text", "policy"),
    [
        (" \n", None),
        ("{}", Policy()),
        ('{"source": "line", "frames": null}\n', Policy(source="line")),
        (
            '{"secret_names": ["pin"], "max_bytes": 5000}',
            Policy(secret_names=["pin"], max_bytes=5000),
        ),
        ('{"labels": {"team": "a"}}', Policy(labels={"team": "a"})),
        ('{"redact": "builtins:str.upper"}', Policy(redact=str.upper)),
        (f" {__name__}:POLICY ", POLICY),
    ],
)
def test_good_text(text, policy):
    assert read(text)[:2] == (policy, None)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("{source: none}", "a JSON object or module:name"),
        ('\'{"source": "none"}\'', "a JSON object or module:name"),
        ("[]", "not an object"),
        ("[" * 100_000, "a JSON object or module:name"),
        ('{"source": "none", "source": "file"}', "'source' is there twice"),
        ('{"sorce": "none"}', "no field 'sorce'"),
        ('{"source": "all"}', "source"),
        ('{"frames": "false"}', "frames"),
        ('{"max_bytes": 5}', "max_bytes"),
        ('{"secret_names": "pin"}', "secret_names"),
        ('{"redact": "hide"}', 'redact takes "module:name"'),
        ('{"redact": "absent:hide"}', "redact 'absent:hide' does not import"),
        ('{"redact": "os:sep"}', "is not a function"),
        ("os:absent", "'os:absent' does not import"),
        ("os:getcwd", "is not a safe_exc.Policy"),
    ],
    ids=lambda text: text[:40],
)
def test_bad_text_names_the_cause_and_withholds(text, said):
    found = read(text)
    assert said in found.problem
    assert found.policy.redact("hunter2") == "<withheld: see SAFE_EXC_POLICY>"


def test_mistake_never_loosens_the_other_fields():
    policy = read('{"frames": "no", "source": "nothing", "origin": false, "public_names": ["a"]}')[
        0
    ]
    assert (policy.frames, policy.source, policy.origin) == (False, "none", False)
    assert not policy.public_names


def test_module_that_exits_as_it_is_imported(tmp_path, monkeypatch):
    (tmp_path / "script_that_exits.py").write_text("raise SystemExit(3)")
    monkeypatch.syspath_prepend(tmp_path)
    assert "does not import (SystemExit" in read("script_that_exits:POLICY").problem
