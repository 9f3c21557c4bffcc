"""Keep an entrypoint's policy with the failure that it raised, and find it again in a message.

An engine pickles a failure long after the entrypoint has raised it, perhaps on another thread and
inside an error of its own. So the policy cannot be a context variable. It is a tag on the
exception itself, and each gate searches its message for tags.
"""

import weakref
from collections.abc import Iterable
from types import TracebackType
from typing import Any

from .._installed import INSTALLED
from .._model.engines import wrapped_cause
from .._model.graph import every_link, exceptions_in, values_of
from .._model.metadata import set_tag, tag_of
from .._model.native import traceback_of
from .._traceback.sites import is_rebuilt, walk
from .._util.cpython import keep_alive_with
from .policy import Policy, merged

# How many objects of a failure's values are searched. An exception that lies deeper still obeys its
# own policy, which then does not spread to the rest of the message.
MAX_SEARCHED = 100_000


class PolicyTag:
    """A policy that is in force for as long as this object lives.

    A failure holds one for the entrypoints that it has come out of. A call that is given a policy
    holds one too, so that the log obeys it.
    """

    __slots__ = ("__weakref__", "policy")

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        INSTALLED.policy_tags.add(weakref.ref(self, INSTALLED.policy_tags.discard))


# A traceback can be sent without its exception, and has room for neither an attribute nor a weak
# reference. So its entries are listed here, for as long as the exception or its last frame lives.
_by_entry: weakref.WeakValueDictionary[tuple[int, ...], PolicyTag] = weakref.WeakValueDictionary()


def _key(entry: TracebackType) -> tuple[int, ...]:
    """Identify `entry` by more than its id(), which a new entry may get once this one is freed."""
    return id(entry), id(entry.tb_frame), id(entry.tb_frame.f_code), entry.tb_lasti


def attach(policy: Policy, exceptions: Iterable[BaseException]) -> None:
    """Add `policy` to what each of these exceptions carries already."""
    outer: dict[PolicyTag | None, PolicyTag] = {}
    for exc in exceptions:
        inner = tag_of(exc)
        if inner not in outer:
            outer[inner] = PolicyTag(policy if inner is None else merged(inner.policy, policy))
        set_tag(exc, tag := outer[inner])
        entries = list(walk(traceback_of(exc)))
        _by_entry.update((_key(entry), tag) for entry in entries)
        # A rebuilt frame is shared with other failures.
        own = [entry.tb_frame for entry in entries if not is_rebuilt(entry.tb_frame)]
        if own:
            keep_alive_with(own[-1], tag)


def holder_of(tb: TracebackType) -> BaseException:
    """Return an exception with only `tb`, and the policy of the failure that `tb` is from."""
    holder, policy = Exception().with_traceback(tb), None
    if INSTALLED.policy_tags:
        for tag in dict.fromkeys(_by_entry.get(_key(entry)) for entry in walk(tb)):
            if tag is not None:
                policy = merged(policy, tag.policy)
    if policy is not None:
        set_tag(holder, PolicyTag(policy))
    return holder


def chain_of(*roots: BaseException) -> list[BaseException]:
    """Return the roots and all that they link to, nearest first.

    An engine may have wrapped a failure.
    """
    found = {id(root): root for root in roots}
    chain = list(found.values())
    for exc in chain:
        for linked in (*every_link(exc), wrapped_cause(exc)):
            if linked is not None and id(linked) not in found:
                found[id(linked)] = linked
                chain.append(linked)
    return chain


def policies_in(
    root: BaseException, handled: BaseException | None, searched: dict[int, Any]
) -> tuple[Policy | None, list[Policy]]:
    """Return the policy nearest to `root` along its links, and every policy in its whole message.

    `handled` is an exception that goes with it. The objects in `searched`, by id(), are known to
    lead to no policy, and more are added if this search finds none.
    """
    if id(root) in searched:
        return None, []
    chain = chain_of(root) if handled is None else chain_of(root, handled)
    linked = [tag.policy for tag in map(tag_of, chain) if tag is not None]
    searched.update((id(exc), exc) for exc in chain)
    values = [value for exc in chain for value in values_of(exc)]
    held = exceptions_in(values, MAX_SEARCHED, searched, with_links=True)
    found = [*linked, *(tag.policy for tag in map(tag_of, held) if tag is not None)]
    if found:
        searched.clear()
    # Many failures of one entrypoint carry the same policy.
    return next(iter(linked), None), list({id(policy): policy for policy in found}.values())
