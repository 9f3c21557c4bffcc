"""What the tests of logs share: the samples, and a short form of what is found in a text.

Each sample is what the real tool printed for a small program, with its paths changed and the JVM's
frames cut. Those of Sentry, Azure Functions and Airflow are written out in the form that their
pages show. They are in one folder for each reader.
"""

from pathlib import Path

from safe_exc._json.trust import Trust
from safe_exc._text.ending import message_length
from safe_exc._text.log import Log, json_search
from safe_exc._text.read import rebuild

FOLDER = Path(__file__).with_name("samples")
SAMPLES = {
    path.relative_to(FOLDER).as_posix(): path.read_bytes().decode()
    for path in sorted(FOLDER.glob("*/*"))
}


def brief(printed):
    """The class, the message, and the line and function of the innermost frame."""
    rebuild(printed, Trust(None))
    message = "\n".join(printed.lines()[: message_length(printed)])
    place = next((f"{frame.line} in {frame.function}" for frame in printed.frames[-1:]), None)
    return printed.short_name(), message, place


def read(*chunks):
    """Every failure, once it is certain that nothing was left unread."""
    log = Log(chunks, json_search(None))
    found = [brief(printed) for _, printed in log]
    assert log.unread.places.named == []
    return found
