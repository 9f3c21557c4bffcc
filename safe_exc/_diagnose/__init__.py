"""Say why an object will not travel.

report      `diagnose`, which a user calls: every culprit, however long that takes
compare     how a copy of an exception differs from the original
search      the same culprits, found quickly, after an engine has failed to pickle something
notes       what we then add to the engine's error
paths       the way to a culprit, as a programmer would write it
advice      what to do about it
"""

from .._util.lazy import on_first_use

# Reports that the first release pickled hold these names.
__getattr__, __dir__ = on_first_use(globals(), {"Culprit": ".report", "Diagnosis": ".report"})
