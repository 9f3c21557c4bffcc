"""The log of failures.

failures  takes each failure, and is all that a healthy program loads
entry     says what goes into its line
places    writes that line, to a folder or to standard error
logged    reads one back
"""
