"""Read tracebacks as people have them. `log` takes text through these steps, in this order:

skim        passes over the stretches in which no failure can be
unwrap      undoes what a container or syslog did to each line
in_json     finds what is inside the objects that `json_lines` gathers, strings too
translator  has `printers` rewrite other tools' tracebacks as Python would print them
scanner     finds where a traceback starts, under any of the `prefixes`, and `block` follows it
grammar     parses one into a `printed.Printed`, with the text that `engines` quote
ending      decides where its message ends
repeats     counts a failure once, however often its engine logs it

`read` then makes the exception. `unread` keeps count of what none of this could read. `mixed`
keeps the lines of several processes apart, for both `translator` and `scanner`.
"""
