"""What a dead worker leaves behind.

A worker that dies raises nothing, so it must write its story beforehand. Its parent gives it a file
that the two share, and reads that after the death.

    journal     the file, and what is in it: the tasks, the worker's policies, and more
    worker      the worker's side: it notes each task, and points ``faulthandler`` at the file
    parent      the parent's side: it holds each worker's file, and reads its `Story`
    death       a story, as a ``WorkerDied``
"""
