"""What a program that was started here would have in force."""

import dataclasses
import sys

from .._policy.setting import VARIABLE, with_import
from .._runtime import environment
from .._runtime.status import status


def print_status() -> int:
    found, remark = status(), None
    if not environment.is_on():
        # So that a policy can be checked before it is switched on.
        given = with_import(environment.policy_setting())
        found = dataclasses.replace(found, problems=tuple(filter(None, [given.problem])))
        if given.policy is not None:
            remark = f"{VARIABLE} is set, but has no effect without SAFE_EXC=1."
    elif "_safe_exc_start" not in sys.modules:
        remark = (
            "Only a program that imports safe_exc is covered, since this Python did not run "
            "safe_exc_start.pth. Install the package into its site-packages."
        )
    print(found)
    if remark is not None:
        print(remark)
    return 1 if found.problems else 0
