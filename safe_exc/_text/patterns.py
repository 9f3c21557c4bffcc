"""The kinds of line in a printed traceback, and in the log around one."""

import re

from .._util.lazy import lazy_pattern
from .printed import Frame

TITLE = "Traceback (most recent call last)"
HEADER = f"{TITLE}:"
GROUP_HEADER = f"Exception Group {HEADER}"
# As the outermost group has it, with its margin.
GROUP_START = f"  + {GROUP_HEADER}"
CAUSE = "The above exception was the direct cause of the following exception:"
CONTEXT = "During handling of the above exception, another exception occurred:"
SEPARATORS = CAUSE, CONTEXT
FIRST_MEMBER = "+-+---------------- 1 ----------------"
FRAME_START = '  File "'

UNNAMED = "<unknown>"

# A terminal's colours and links.
COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x1b\]8;[^\x07\x1b]*(?:\x07|\x1b\\)")
# Django leaves out a line that it cannot show, and a web page takes "<module>" for a tag.
_FRAME = re.compile(
    r'  File "([^"]*(?:"(?!, )[^"]*)*)"(?=, )(?:, line (\d{1,9}|None|\?|-1))?(?:(, in)(?: (.*))?)?'
)
# What notebooks, editors and chats make of a file's name or a line's number, in Markdown or HTML.
_LINK = lazy_pattern(
    r"\[((?:[^\[\]]|\[\d{0,9}\]){0,300})\]\((?:[\w+.-]{1,30}:|[~/])(?:[^()]|\([^()]*\)){0,999}\)"
    r"|<a (?:[^<>]|<\w+>){0,999}>([^<]{0,300})</a>"
)
_IN_A_LITERAL = lazy_pattern(
    r"\\n(?:[ |]{0,40}File |E   |[│╰])"
    r"|(?:recent call \w+\)[:─╮+ -]{0,400}|, line \d+,? in [\w.<>]{1,200})\\{1,8}[nrx]"
)
# Words that come before a traceback, when that is only a part of some exception's message.
IN_A_MESSAGE = lazy_pattern(r"(?:Error|Exception|^[\w.]*[a-z.][A-Z]\w{0,99}): ")
# A worker's own header, in place of Python's: its task, pid and address.
WORKER_HEADER = re.compile(r"\S[^()]{0,200}\(\) \(pid=(\d{1,9}), ip=([^,)\s]{1,60})(?:, .*)?\)")
# The start of the text that a process pool keeps of a worker's failure.
POOL_TEXT = re.compile(r"[\w.]{0,100}RemoteTraceback:(?: (.*))?")
QUOTES = '"""', "'''"
# A class's name, and then the message.
EXCEPTION = re.compile(r"([^\W\d][\w.<>]*(?:\([\w.]+\))?|<unknown>\.[\w.<>]+)(?::(?: (.*))?)?")
_USUAL_NAME = re.compile(
    r"(?:[\w<>]+\.)*\w*(?:\wError|Exception|Warning|Interrupt|Exit|Iteration|Timeout|Group)"
    r"|(?:[a-z_<][\w<>]*\.)+_*[A-Z][\w.]*"
)
_CAMEL_CASE = lazy_pattern(r"[A-Z]+[a-z\d]+[A-Z]\w*(?::|$)")
_LOG_RECORD = re.compile(
    r"[\[(<]?(?:\d{2,4}[-/]\d\d[-/]\d\d|\d\d?:\d\d:\d\d|[A-Z][a-z]{2} +\d\d? \d\d:"
    r"|[IWEF]\d{4} \d\d:| *\d+\.\d+\]"
    r"|(?:TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|ERROR|CRITICAL|FATAL)\b)"
    # What shells, schedulers and Python itself print around a traceback.
    r"|\$ |>>>|In ?\[[\d ]{0,9}\]:|\{\"|(?:Killed|Terminated|Aborted)$|Process finished with "
    r"|(?:make|srun|slurmstepd): |Exception (?:in thread|ignored) |Process [\w:-]+:$"
    r"|\S{1,300}:\d+: \w*Warning: |\tat [\w.$]+\("
)


def is_escaped(line: str) -> bool:
    """Whether the line holds a whole traceback in a literal, which is read as JSON is."""
    return "\\n" in line and _IN_A_LITERAL.search(line) is not None


def unlinked(line: str) -> str:
    return _LINK.sub(r"\1\2", line) if "](" in line or "</a>" in line else line


def frame_in(line: str) -> Frame | None:
    """Read a line that is one frame's first, as Python indents it."""
    if not line.startswith(FRAME_START) or line.count('", line ') > 1:  # Or several, squashed.
        return None
    if (match := _FRAME.fullmatch(unlinked(line))) is None:
        return None
    number = int(match[2]) if (match[2] or "").isdigit() else None
    return Frame(match[1], number, match[3] and (match[4] or UNNAMED))


def is_header(line: str) -> bool:
    return line.endswith(HEADER) or ("(pid=" in line and bool(WORKER_HEADER.fullmatch(line)))


def is_log_record(line: str) -> bool:
    return _LOG_RECORD.match(line) is not None


def is_exception_line(line: str) -> bool:
    return EXCEPTION.fullmatch(line) is not None and not is_log_record(line)


def names_an_exception(line: str) -> bool:
    """Stricter than `is_exception_line`, for a line that no frame comes before."""
    match = EXCEPTION.fullmatch(line)
    return match is not None and len(match[1]) < 300 and bool(_USUAL_NAME.fullmatch(match[1]))


def looks_like_a_class(line: str) -> bool:
    """Between the two above: ``SoldOut: nut`` does, and ``Result: none`` does not."""
    return names_an_exception(line) or bool(_CAMEL_CASE.match(line) and is_exception_line(line))
