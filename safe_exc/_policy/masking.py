"""Mask a record's secrets while its names, and the whole of each text, are still there.

Dropping an attribute would lose the name that shows an argument to be a password, and cutting a URL
would lose its shape. So this comes first. What lies inside containers is never cut in half, and the
JSON codec masks it as it writes.
"""

import functools
from collections.abc import Callable
from typing import Any

from .._model.engines import hidden_attributes
from .._model.graph import printed_links
from .._model.layout import layout_of
from .._model.objects import HEADER_ATTRIBUTES, headers_of
from .._model.placeholder import Placeholder
from .._model.record import Record
from .._traceback.stack import Stack
from .._util.attempt import or_else
from .._util.secrets import MASK, Masker
from .._util.text import message_of, name_of, repr_of
from .held import held_by
from .redaction import Redactor

# Python prints no more members of a group than this.
PRINTED_MEMBERS = 15


def printed(root: BaseException) -> set[int]:
    """By id(), the exceptions whose messages a traceback shows. Those keep their words."""
    found, pending = set(), [root]
    while pending:
        if id(exc := pending.pop()) not in found:
            found.add(id(exc))
            cause, context, *members = printed_links(exc)
            before = context if cause is None else cause
            pending += (*members[:PRINTED_MEMBERS], *([] if before is None else [before]))
    return found


def mask_by_name(record: Record, masker: Masker) -> None:
    """Also makes the record's state into attributes, and its notes into text."""
    own = dict(record.attributes or {})
    if record.state is not None and isinstance(record.state[0], dict):
        own = {**record.state[0], **own}
    for name in hidden_attributes(record.source):
        if name in own:
            own[name] = Placeholder(name_of(type(own[name])), None, "its library hides it")
    for name in HEADER_ATTRIBUTES:
        if name in own and not isinstance(own[name], dict):
            own[name] = or_else(None, headers_of, own[name]) or own[name]
    if own.get("__notes__") is not None:
        own["__notes__"] = _notes_as_printed(own["__notes__"])
    record.attributes, record.recipe, record.state = own, None, None
    # A constructor's arguments often stay in ``args`` as well.
    secrets = {
        id(value)
        for name, value in (*own.items(), *(record.fields or {}).items())
        if type(value) in (str, bytes) and len(value) > 1 and masker.is_secret(name, value)
    }
    if secrets:
        _replace_quoted(record, lambda value: MASK if id(value) in secrets else value)


def mask_by_shape(record: Record, masker: Masker, *, is_printed: bool) -> None:
    """Mask the texts that a cut could shorten: the message, the notes, and what it is made from."""
    shown = (is_printed and record.message) or ""

    def masked(value: Any) -> Any:
        if type(value) is bytes:
            return masker.in_bytes(value)
        result = masker.in_text(value) if type(value) is str else value
        # Masking more of it than of the message that shows it would hide nothing.
        return masker.in_message(value) if result is not value and value in shown else result

    _replace_quoted(record, masked)
    in_message = masker.in_message if is_printed else masker.in_text
    record.message = record.message and in_message(record.message)
    record.group = record.group and (in_message(record.group[0]), record.group[1])
    if record.attributes and (notes := record.attributes.get("__notes__")) is not None:
        record.attributes["__notes__"] = list(map(in_message, notes))


def mask_frames(record: Record, masker: Masker) -> None:
    """Mask a secret that is written in the source, or is the value of a local."""
    if not isinstance(stack := record.frames, Stack):
        return
    sites = {id(site): site for site in stack.sites}.values()
    texts = [site.text or "" for site in sites]
    texts += (text for site in sites for _, text in (*site.around, *site.variables))
    values = (value for site in sites for _, value in site.values)
    if any(_holds_one(masker, each) for each in ("\n".join(texts), *values)):
        redactor = Redactor(masker.in_message, keeps=functools.partial(_is_clean, masker))
        record.frames = stack.changed(redactor.site)


def mask_for_pickle(
    record: Record, masker: Masker, message: str | None, may_hide: Callable[[object], bool]
) -> None:
    """Leave the record alone unless its message or its plain data holds a secret.

    Then it goes as under ``redact``, except that an object stays if we can see that it has none.
    """
    masker.learn(record.recipe)  # An extension type shows its state only there.
    values = message, record.args, record.fields, record.attributes, record.state, record.recipe
    if any(_holds_one(masker, value) for value in values if value):
        record.message, keeps = message, functools.partial(_is_clean, masker)
        Redactor(masker.in_message, is_opaque=may_hide, keeps=keeps).apply(record)


def _holds_one(masker: Masker, value: object) -> bool:
    """Whether a text, or plain data with text in it, has a secret."""
    if type(value) is str:
        return masker.in_message(value) != value
    return any(_holds_one(masker, text) for _, text in held_by(value, opens_objects=False).texts)


def _is_clean(masker: Masker, value: object) -> bool:
    texts, is_all = held_by(value)
    return is_all and not any(_holds_one(masker, text) for _, text in texts)


def _replace_quoted(record: Record, replace: Any) -> None:
    """Replace the values that a builtin class makes its message from."""
    added = layout_of(record.cls).added
    record.args = tuple(map(replace, record.args))
    record.fields = {k: v if k in added else replace(v) for k, v in (record.fields or {}).items()}


def _notes_as_printed(notes: Any) -> list[str]:
    if type(notes) not in (list, tuple):
        return [repr_of(notes)]
    texts = (message_of(note) for note in notes)
    return ["<note str() failed>" if text is None else text for text in texts]
