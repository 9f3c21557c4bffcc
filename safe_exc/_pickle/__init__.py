"""Records in a pickle, and back. There are two ways to write, and one to read.

`message`     The exception is the whole message, so we run the pickler (`write`), and can retry.
`embedded`    The exception is inside someone else's pickle, so there is only one try. It gets the
              `bare` reduction, an `attachment`, or a message. `memory` keeps many of them linear.
`short_way`   Does either job for a little plain data, which is what most failures are.
`read`        Runs the steps that any of them wrote.

Beneath those:

`format`      What a stored pickle holds. Start here.
`steps`       One thing as one step.
`values`      Gets a record's values ready. `scan` finds the parts that a pickler would refuse, and
              `salvage` replaces them.
`picklers`    What a pickler can do. `caller` finds the one that is calling.
`tolerant`    Replaces the parts that fail to load.
`fallback`    What a receiver without safe_exc runs.
`legacy`      The forms that are no longer written.
"""
