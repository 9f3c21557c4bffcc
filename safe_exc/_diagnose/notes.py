"""What we add to an error from pickling or unpickling. Its class and ``args`` stay as they were."""

import contextvars
import functools
import pickle
import re
import sys
from collections.abc import Iterable, Set

from .._installed import INSTALLED, complete_policy
from .._model.native import cause_of, context_of, link, set_cause, suppresses
from .._pickle.picklers import PicklerTraits
from .._policy.failing_closed import every_policy, rules_under_all
from .._policy.policy import Rules
from .._policy.redaction import redacted
from .._util.text import message_of, name_of
from .advice import advice_for, to_blame
from .paths import Paths
from .search import Search

# So that the note fits a screen.
MAX_CULPRITS, MAX_KEY = 8, 60
_HEADING = "safe_exc: these parts will not pickle:"
_NOT_IN_MAIN = """\
The worker's __main__ has no {0!r}. Pickle sends a function or class by its name.
A worker lacks what was defined in a notebook, at a prompt, after it was forked,
or under `if __name__ == "__main__"`. Move {0!r} to a module that the worker can import."""

# A reducer may use an engine's pickler, whose failure must not start a second search.
_is_searching = contextvars.ContextVar("safe_exc.searching", default=False)


def add_note(error: BaseException, text: str) -> None:
    """Add `text` once. Python 3.10 prints no notes, so there it becomes the last of the causes."""
    if sys.version_info >= (3, 11):
        if text not in vars(error).get("__notes__", ()):
            vars(error)["__notes__"] = [*vars(error).get("__notes__", ()), text]
        return
    chain = [error]
    while (cause := cause_of(chain[-1])) is not None:
        if any(cause is each for each in chain) or cause.args == (text,):
            return
        chain.append(cause)
    note = pickle.PickleError(text)
    link(note, None, context_of(chain[-1]), suppresses(chain[-1]))
    set_cause(chain[-1], note)


def take_culprits(error: BaseException | None) -> str | None:
    """Remove the note that `name_culprits` added, and return it, for the error that wraps this."""
    notes = [] if error is None else vars(error).get("__notes__", [])
    if not (notes and str(notes[-1]).startswith(_HEADING)):
        return None
    text: str = notes.pop()
    if not notes:
        del vars(error)["__notes__"]
    return text


def name_culprits(
    error: BaseException,
    roots: Iterable[tuple[str, object]],
    traits: PicklerTraits,
    spared: Set[type],
    attempt_took: float,
) -> None:
    """Add a note with the path, type and advice for each part of `roots` that will not pickle."""
    if _is_searching.get() or isinstance(error, MemoryError) or not isinstance(error, Exception):
        return
    search, token = Search(traits, spared, attempt_took), _is_searching.set(True)
    try:
        search.run(roots)
        if search.refused:
            rules = _rules_for_a_note()
            add_note(error, redacted(rules.redact, None, _report(search, rules)))
    finally:
        _is_searching.reset(token)
        search.close()


def _rules_for_a_note() -> Rules:
    complete_policy()
    rules = rules_under_all(every_policy())
    # An entrypoint has returned before its result is pickled, so we cannot run its ``redact``.
    limits = [limit for _, limit, _ in INSTALLED.entrypoints.copy().values()]
    may_hide = any("redact" in limit or limit.get("attributes") is False for limit in limits)
    return rules._replace(attributes=False) if may_hide else rules


def _report(search: Search, rules: Rules) -> str:
    """Return the note. It omits why each part was refused: that message may quote a value."""
    paths = Paths(search.roots, functools.partial(_spell_key, rules))
    # Where there are many, paths that differ only in their indexes go together, as rows do.
    is_long = len(search.refused) > MAX_CULPRITS
    groups: dict[tuple[str, str, str | None], list[str]] = {}
    for part in search.refused:
        shown = to_blame(part)
        path, advice = paths.to(shown), advice_for(shown.obj, part.fault or "")
        kind = re.sub(r"\[\d+\]", "[]", path) if is_long else path
        groups.setdefault((kind, name_of(type(shown.obj)), advice), []).append(path)
    lines = [_HEADING]
    for (_, type_name, advice), alike in list(groups.items())[:MAX_CULPRITS]:
        lines.append(f"  {alike[0]} ({type_name})" + (", and more like it" if alike[1:] else ""))
        lines += [f"    {advice}"] if advice else []
    if len(groups) > MAX_CULPRITS or not search.is_complete:
        lines.append("  There may be more. safe_exc.diagnose() finds them all.")
    return "\n".join(lines)


def _spell_key(rules: Rules, key: object, path: str) -> str:
    """Show a key only if it is a short text or a number that no policy keeps back."""
    masker = rules.masker()
    if not rules.attributes or masker.is_secret(path, "") or type(key) not in (str, int):
        return "..."
    if type(key) is str:
        key = masker.in_text(redacted(rules.redact, masker, key))
    return repr(key) if len(repr(key)) <= MAX_KEY else "..."


def say_what_did_not_load(error: BaseException, what: str, *, in_worker: bool) -> None:
    """Add a note with the sentence `what`, and with advice if the worker's script lacks a name."""
    message = (message_of(error) or "") if isinstance(error, AttributeError) and in_worker else ""
    is_in_main = re.search(r"module '__(mp_)?main__'", message)
    name = is_in_main and re.search(r"attribute '([\w.]+)'", message)
    add_note(error, f"safe_exc: {what}" + (f"\n{_NOT_IN_MAIN.format(name[1])}" if name else ""))
