"""Decide where a message ends. Python prints nothing there, so other output can run on from it."""

import enum
import re
from collections.abc import Sequence

from .._model.origin import is_origin_note
from . import patterns
from .printed import OS_ERROR, Printed

# How many unsettled lines go with a failure. The rest of a log can be very long.
MAX_UNSETTLED = 30
UNSETTLED = "the lines below may be more of the message, or other output"

_LEVEL = r"(?:DEBUG|INFO|NOTICE|WARN|WARNING|ERROR|CRITICAL|FATAL)"
_OTHER_OUTPUT = re.compile(
    "|".join(
        [
            # Records that start with something other than a time or a level.
            r"""(?:time|ts|timestamp|level|lvl|at|event)=(?:\S+|'[^']*'|"[^"]*") \w+=""",
            rf"(?:[\w.\[\]()/:-]{{1,80}} (?:[|-] )?){{1,3}}\[?{_LEVEL}(?:\]| +[|:-]|: )",
            r"(?:\[[^\]]{1,60}\] ?){1,3}\[?\d{4}-\d\d-\d\d[T ]\d\d:",
            r"\d{1,3}(?:\.\d{1,3}){3}(?::\d{1,5})? - |<\d{1,3}>(?:1 \d|[A-Z][a-z]{2} )",
            r"(?i:\[(?:debug|info|notice|warn|warning|error)\])|[\w.-]{1,60} +\| +\S.{0,40}\d:\d\d",
            # Prompts.
            r"(?:\([\w. -]{1,60}\) ?){0,2}(?:\[?[\w.-]{1,60}@[\w.-]{1,60}[: ].{0,200}?[$#%>](?: |$)"
            r"|(?:PS )?[A-Z]:\\[^>]{0,200}>|PS /|[~/][^\s$#]{0,200} ?[$#](?: |$)"
            r"|[$%\u279c\u276f](?: |$)"
            r"|[\w.-]{1,60}:\S{1,200} [\w.-]{1,60}\$(?: |$)|(?:ba|z)?sh-[\d.]{1,9}[$#])",
            r"\(Pdb\)|ipdb>",
            # What runs a program says how that ended.
            r"g?make(?:\[\d+\])?: |npm (?:ERR!|error) |##\[|Error: Process completed |ninja: ",
            r"\S{1,100} exited with code \d|exit status \d{1,3}$|command terminated with ",
            r"(?:Segmentation fault|Aborted|Bus error)(?: \(core dumped\))?$|zsh: |-?bash: ",
            r"\s*\[end of output\]|error: subprocess-exited|(?:START|END|REPORT) RequestId: ",
            r"Sentry is attempting to send |\s{0,3}\d{1,3}%\|",
            # The start of something else: a report, a crash, or more of a web page.
            r"-{75}$|[=_-]{1,200} .{1,400} [=_-]{5,200}$|_ .{70,400} _$|Fatal Python error: ",
            r"</(?:details|pre|code)>|\{code\}|Timeout \([\d:.]{7,20}\)!$",
            r"Raised during: |Request (?:information:|data not supplied)$",  # Django's mail.
        ]
    )
)
_FENCE = re.compile(r" {0,3}(?:`{3,9}|~~~)(\w{0,20}) *")
_FIRST_WORD = re.compile(r"\W{0,3}\w+")
_DIGITS = re.compile(r"\d+")
_SOMEONE_SPEAKS = re.compile(r"(?<![\w'-])(?:I|[Mm]y|[Tt]hanks?|[Aa]ny(?:one| ideas?| help))\b|\?$")
# Lines that hang from the one above: indented, in a list or brackets, or as "DETAIL: ...".
_HANGS = re.compile(r"[ \t]|[-*] |[A-Z]{4,20}(?: \d{1,9})?: |\[\w{1,20}: |\([A-Z]|\W{1,9}$")
_A_REPR = re.compile(r"""[bu]?(['"]).*\1|-?[\d.]+L?|[\w.]*\(.*\)|<.*>|None|True|False""")
_NOT_PLAIN_TEXT = re.compile(r"""[{}"']|\\.|%\W{0,3}\d{0,3}\w""")
_MAY_DROP_NEWLINES = re.compile(r"""\.(?:join|split|r?strip|replace)\(| if |\br["']""")
# When Python itself raises one of these, with no ``raise`` in sight, the message is one line.
_ONE_LINE_CLASSES = {
    *("AttributeError", "IndexError", "KeyError", "ModuleNotFoundError", "NameError"),
    *("OverflowError", "RecursionError", "TypeError", "UnboundLocalError", "ValueError"),
    *("UnicodeDecodeError", "UnicodeEncodeError", "ZeroDivisionError"),
}


class Setting(enum.Enum):
    """What is above a traceback says what to expect below it."""

    ALONE = enum.auto()
    # Records, prompts or someone's words. Each is told apart by its start, or by a blank line.
    IN_A_LOG = enum.auto()
    # A program prints what it likes, so any line can be more of that.
    IN_FREE_OUTPUT = enum.auto()


def is_other_output(line: str) -> bool:
    return bool(patterns.is_log_record(line) or _OTHER_OUTPUT.match(line) or _FENCE.fullmatch(line))


def _shape(line: str) -> str | None:
    word = _FIRST_WORD.match(line)
    return word and _DIGITS.sub("0", word[0])


class Surroundings:
    """Knows from the lines above a traceback which of those below it are other output."""

    def __init__(self, above: Sequence[str], *, is_first: bool, is_fenced: bool) -> None:
        self.is_fenced = is_fenced
        near: list[str] = []
        for line in reversed(above[-8:]):
            if not line or _FENCE.fullmatch(line):
                break
            near.append(line)
        # A later line that starts as an earlier one did is more of the log, and no message.
        self._shapes = {_shape(line) for line in near if not line.endswith(":")} - {None}
        self.setting = Setting.ALONE if is_first else Setting.IN_A_LOG
        if near and not near[0].endswith(":") and not is_other_output(near[0]):
            self.setting = Setting.IN_FREE_OUTPUT
        self._quotes_code = False

    def ends_message(self, previous: str, line: str) -> bool:
        # A message can have a block of code of its own.
        if previous.count("```") % 2 and not _FENCE.fullmatch(previous):
            self._quotes_code = not self._quotes_code
        if fence := _FENCE.fullmatch(line):
            opens = bool(fence[1] and previous) or (previous.endswith(":") and not self.is_fenced)
            closes, self._quotes_code = self._quotes_code, opens and not self._quotes_code
            return not (opens or closes)
        if _shape(line) in self._shapes:
            self.setting = Setting.IN_A_LOG
            return True
        return is_other_output(line) or patterns.POOL_TEXT.fullmatch(line) is not None


def message_length(printed: Printed) -> int:
    """How many lines are the message. The rest are notes, where something shows that they are."""
    return _known_length(printed) or len(printed.text)


def _known_length(printed: Printed) -> int | None:
    first = printed.text[0] if printed.text else None
    if first is None or printed.place or (printed.name == "KeyError" and _A_REPR.fullmatch(first)):
        return 1
    if (error := OS_ERROR.fullmatch(first)) and error[3]:
        return 1
    notes = (n for n, line in enumerate(printed.text) if n and _is_cut_notice(line or ""))
    lengths = next(notes, None), printed.workers_lines, _length_in_source(printed)
    return min(filter(None, lengths), default=None)


def _is_cut_notice(line: str) -> bool:
    return is_origin_note(line) or line.startswith(("[safe_exc: ", "[NOTE] "))


def _source(printed: Printed) -> str:
    return printed.frames[-1].shown[0] if printed.frames and printed.frames[-1].shown else ""


def newlines_in(source: str) -> int:
    """How many a ``raise`` statement puts in its message, for certain."""
    if "\\n" not in source or not source.lstrip().startswith("raise "):
        return 0
    return 0 if _MAY_DROP_NEWLINES.search(source) else source.count("\\n") - source.count("\\\\n")


def _length_in_source(printed: Printed) -> int | None:
    """The line that raised it can show how the message ends."""
    source, text = _source(printed), printed.lines()
    if not source or len(text) == 1 or "assert" in source:
        return None
    if "raise" not in source:
        goes_on = text[0].endswith(":") or text[1][:1] in (" ", "\t") or not text[0]
        return 1 if printed.name in _ONE_LINE_CLASSES and not goes_on else None
    call = source.rpartition(") from ")[0] or source.removesuffix(")")
    last_words = _NOT_PLAIN_TEXT.split(call[:-1])[-1] if call.endswith(('"', "'")) else ""
    least = newlines_in(source)
    ends = (n + 1 for n, line in enumerate(text) if n >= least and line.endswith(last_words))
    return next(ends, None) if len(last_words) >= 3 else None


def settle(printed: Printed, setting: Setting) -> None:
    """Set apart the lines at the end of a traceback that may not be its own."""
    if printed.members:  # A margin shows which lines are a group's.
        return
    known, text = _known_length(printed), printed.lines()
    end = _own_lines(printed, text, known, setting)
    rest = "\n".join(text[end : end + MAX_UNSETTLED]).strip("\n")
    printed.unsettled = rest.split("\n") if rest else []
    del printed.text[end:]
    notes = text[max(known, printed.workers_lines or 0) : end] if known else ()
    printed.is_in_doubt = bool(rest) or not all(map(_is_cut_notice, notes))


def _own_lines(printed: Printed, text: list[str], known: int | None, setting: Setting) -> int:
    """Take one paragraph after another, for as long as something speaks for each."""
    end = max(known or 1, printed.workers_lines or 1)
    newlines = newlines_in(_source(printed))
    for stop in range(end + 1, len(text) + 1):
        if not text[stop - 1] or (stop < len(text) and text[stop]):
            continue  # No paragraph ends here.
        is_promised = end <= newlines or text[end - 1].endswith(":") or not text[end - 1]
        hanging = [n for n in range(end, stop) if _HANGS.match(text[n])]
        if not text[end]:  # A blank line comes first.
            is_prose = end > newlines and any(map(_SOMEONE_SPEAKS.search, text[end:stop]))
            is_indented = any(text[n][0] in " \t" for n in hanging)
            is_likely = setting is Setting.ALONE or is_promised or is_indented
            if is_prose or end == known or not is_likely:
                break
        if setting is Setting.IN_FREE_OUTPUT and not known and (hanging or not is_promised):
            own = hanging[-1] + 1 if hanging else end
            if own < stop:
                return own
        end = stop
    return end
