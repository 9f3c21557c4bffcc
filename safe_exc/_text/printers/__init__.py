"""One file for each tool that prints a traceback in its own way. `printer` says what each gives."""

from . import aws_lambda, dask, faulthandler, ipython, pytest, rich, unindented
from .ipython import error_output

# The first that recognises a line gets it.
PRINTERS = (
    aws_lambda.LOG,
    dask.LOG,
    faulthandler.DUMP,
    ipython.FULL,
    ipython.PLAIN,
    pytest.REPORT,
    rich.BOX,
    unindented.GROUP,
    unindented.FRAMES,
)
# Each takes a JSON object, and gives the failure that it stands for, text that holds that, or None.
RECORDS = (aws_lambda.reply, error_output)
