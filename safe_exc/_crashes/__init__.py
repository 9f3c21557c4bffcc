"""What a dead worker leaves behind.

A worker that dies raises nothing, so it must write its story beforehand. Its parent gives it a file
that the two share, and reads that after the death.

    journal     the file, and where each thing lies in it
    facts       what goes in it: a task's name, the worker's policies, the count of kills for memory
    worker      the worker's side: it notes each task
    handlers    ``faulthandler`` and the signals, which the worker shares with the user's code
    story       a journal, read
    parent      the parent's side: it holds each worker's journal until that worker has ended
    death       a story, as a ``WorkerDied``
"""
