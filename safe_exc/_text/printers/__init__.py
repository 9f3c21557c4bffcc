"""One file for each way of printing a traceback that is not Python's. `printer` says what it is."""

from . import (
    aws_lambda,
    dask,
    django,
    exception_first,
    faulthandler,
    ipython,
    loguru,
    pytest,
    rich,
    squashed,
    unindented,
)
from .ipython import error_output

# The first that recognises a line gets it.
PRINTERS = (
    aws_lambda.LOG,
    dask.LOG,
    django.LINK,
    django.END,
    django.TABLE,
    django.OLD_FRAMES,
    faulthandler.TITLED,
    faulthandler.DUMP,
    ipython.FULL,
    ipython.PLAIN,
    loguru.CAUGHT,
    pytest.REPORT,
    rich.BOX,
    exception_first.AZURE,
    squashed.WHOLE,
    squashed.PART,
    exception_first.REPORT,
    unindented.GROUP,
    unindented.FRAMES,
)
# Each takes a JSON object, and gives the failure that it stands for, text that holds that, or None.
RECORDS = (aws_lambda.reply, error_output)
