"""The ``errno`` that Python on Windows gives to each ``winerror``, of which it prints only one."""

# By Windows' own number for the ``errno``, as an error that was sent from there has it.
_CODES = {
    2: (2, 3, 15, 18, 53, 67, 161, 206),  # ENOENT
    4: (10004,),  # EINTR
    7: (10,),  # E2BIG
    8: (11, *range(188, 203)),  # ENOEXEC
    9: (6, 114, 130, 10009),  # EBADF
    10: (128, 129),  # ECHILD
    11: (89, 164, 215),  # EAGAIN
    12: (7, 8, 9, 1816),  # ENOMEM
    13: (5, 16, *range(19, 37), 65, 82, 83, 108, 132, 158, 167, 10013),  # EACCES
    14: (10014,),  # EFAULT
    17: (80, 183),  # EEXIST
    18: (17,),  # EXDEV
    20: (267,),  # ENOTDIR
    22: (10022,),  # EINVAL
    24: (4, 10024),  # EMFILE
    28: (112,),  # ENOSPC
    32: (109, 232),  # EPIPE
    41: (145,),  # ENOTEMPTY
    42: (1113,),  # EILSEQ
    138: (258,),  # ETIMEDOUT
}
_EINVAL = 22
# The errors of sockets, which keep their numbers.
_SOCKETS = range(10000, 12000)
# The upper half of a COM result that holds such a code in its lower half.
_WRAPS_A_CODE = 0x8007


def errno_for(winerror: int) -> int:
    upper, lower = divmod(winerror % 2**32, 2**16)
    code = lower if upper == _WRAPS_A_CODE else winerror
    otherwise = code if code in _SOCKETS else _EINVAL
    return next((errno for errno, codes in _CODES.items() if code in codes), otherwise)
