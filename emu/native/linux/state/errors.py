"""How a system call fails."""

import errno
import os

# Errors that no program sees, for a call that a signal interrupts. With the first, it starts again
# unless a handler runs that lacks SA_RESTART. A call that does not start again gives EINTR.
RESTART, RESTART_ALWAYS, RESTART_UNLESS_HANDLED = 512, 513, 514


class Unmodelled(OSError):
    """A form of a known call that has no model. The guest gets `code`; the report, `name`."""

    def __init__(self, name: str, code: int = errno.EINVAL) -> None:
        super().__init__(code, os.strerror(code))
        self.name = name


class Interrupted(OSError):
    """A signal came while the call waited."""


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def require(condition: object, code: int = errno.EINVAL) -> None:
    if not condition:
        raise failure(code)
