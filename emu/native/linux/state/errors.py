"""How a system call fails, or ends its process."""

import errno
import os

# Linux's numbers, for the errors that other hosts number differently.
_ERRORS = {
    errno.EAGAIN: 11,
    errno.ENAMETOOLONG: 36,
    errno.ENOSYS: 38,
    errno.ENOTEMPTY: 39,
    errno.ELOOP: 40,
    errno.EOVERFLOW: 75,
    errno.ENOTSOCK: 88,
    errno.ENOTSUP: 95,
    errno.ETIMEDOUT: 110,
}


class Exited(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


class Unmodelled(OSError):
    """A form of a known call that has no model. The guest gets an error; the report, `name`."""

    def __init__(self, name: str, code: int = errno.EINVAL) -> None:
        super().__init__(code, os.strerror(code))
        self.name = name


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def linux_error(error: OSError) -> int:
    code = error.errno or errno.EIO
    return _ERRORS.get(code, code)
