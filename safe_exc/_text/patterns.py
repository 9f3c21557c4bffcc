"""The kinds of line in a printed traceback, and in the log around one."""

import re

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

COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
FRAME = re.compile(r'  File "(.*)", line (\d{1,9}|None|\?|-1)(?:, in (.*))?')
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
_LOG_RECORD = re.compile(
    r"[\[(<]?(?:\d{2,4}[-/]\d\d[-/]\d\d|\d\d?:\d\d:\d\d|[A-Z][a-z]{2} +\d\d? \d\d:"
    r"|[IWEF]\d{4} \d\d:| *\d+\.\d+\]"
    r"|(?:TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|ERROR|CRITICAL|FATAL)\b)"
    # What shells, schedulers and Python itself print around a traceback.
    r"|\$ |>>>|In ?\[[\d ]{0,9}\]:|\{\"|(?:Killed|Terminated|Aborted)$|Process finished with "
    r"|(?:make|srun|slurmstepd): |Exception (?:in thread|ignored) |Process [\w:-]+:$"
    r"|\S{1,300}:\d+: \w*Warning: |\tat [\w.$]+\("
)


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
