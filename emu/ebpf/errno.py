"""Linux's error numbers. The host's `errno` module has other values on other systems."""

EPERM = 1
ENOENT = 2
ESRCH = 3
E2BIG = 7
EBADF = 9
EAGAIN = 11
ENOMEM = 12
EACCES = 13
EFAULT = 14
EBUSY = 16
EEXIST = 17
ENODEV = 19
EINVAL = 22
ENOSPC = 28
ERANGE = 34
ENODATA = 61
EPROTO = 71
EOVERFLOW = 75
EMSGSIZE = 90
ENOPROTOOPT = 92
EPROTONOSUPPORT = 93
ESOCKTNOSUPPORT = 94
EOPNOTSUPP = 95
EAFNOSUPPORT = 97
ENETUNREACH = 101
ENOBUFS = 105
EALREADY = 114
ENOTSUPP = 524

NAMES = {number: name for name, number in list(globals().items()) if name.startswith("E")}
