"""Records in a pickle, and back. There are two ways to write, and one to read.

`message`     The exception is the whole message, so we run the pickler and can try again.
`embedded`    The exception is inside someone else's pickle, so there is only one try.
`read`        Runs the steps that either of them wrote.

Beneath those:

`format`      What a stored pickle holds. Start here.
`steps`       One thing as one step.
`write`       A graph of records as steps, for either way of writing.
`routes`      Whether that pickle is ours to write, and with which defaults.
`picklers`    Which pickler is calling, and what it can do.
`scan`        Which parts of a value a pickler would refuse.
`salvage`     Replaces those parts.
`tolerant`    Replaces the parts that fail to load.
`fallback`    What a receiver without safe_exc runs.
`version1`    The steps of the first format.
"""
