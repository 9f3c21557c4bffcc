"""Read tracebacks as people have them. `log` takes text through these steps, in this order:

skim        passes over the stretches in which no failure can be
unwrap      undoes what a container or syslog did to each line
in_json     finds what is inside each JSON object (`json_lines`) or Python literal, strings too
suffixes    undoes what a log put after each line
translator  has `printers` rewrite other tools' tracebacks as Python would print them
scanner     finds where a traceback starts, under any prefix (`prefixes`), and `block` follows it
grammar     parses one into a `printed.Printed`, with the text that `engines` quote
mixed       counts those whose lines are mixed, with no prefix to tell them apart
ending      decides where its message ends
packed      pairs it with the line of data that we may have written beneath it

`copies` counts a failure once, however often its engine logs it, and `unread` counts what none of
this could read. `read` then makes the exception.
"""
