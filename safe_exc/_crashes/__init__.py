"""What a dead worker leaves behind.

A worker that dies raises nothing, so it must write its story beforehand. Its parent gives it a file
that the two share, and reads that after the death.

    journal     the file, and where each thing is in it
    recorder    the worker's side: it notes each task as it begins
    fatal       the worker's side: ``faulthandler`` writes to the file, and to the user's too
    watch       the parent's side: it holds each worker's file, and reads its `Story`
    death       a story, as a ``WorkerDied``
    limits      the worker's policies, in a form that outlives it
    memory      the kernel's count of processes killed for memory
    names       what a task is called
"""
