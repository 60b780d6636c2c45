"""What a rerun needs from a guest: its steps, and the answers that came from outside."""

from collections.abc import Callable, Mapping
from types import UnionType
from typing import Any, TypeVar

from emu.errors import InputError

Answer = TypeVar("Answer")

# Plain data that only its guest understands; the key "do" says what kind of step it is.
Step = Mapping[str, Any]


def step_field(step: Step, key: str, kind: type | UnionType) -> Any:
    """A field of a step, which may have come from a damaged trace."""
    value = step.get(key)
    if not isinstance(value, kind):
        raise InputError(f"a {step.get('do')!r} step cannot have {type(value).__name__} as {key}")
    return value


class EndOfTrace(BaseException):
    """From `ask`, when a cut trace holds no more of the invocation that is running."""


# What ends an invocation from outside. An engine reports it as stopped, and raises the cause.
INTERRUPTIONS = (KeyboardInterrupt, EndOfTrace)


class Journal:
    """This base keeps nothing. Recording and replay each subclass it."""

    active = False  # whether anything is recorded or replayed, so that a guest can skip the work
    replaying = False

    def step(self, step: Step) -> None:
        """Note a step, just before the machine performs it."""

    def failed(self, error: BaseException) -> None:
        """Note that the last step raised."""

    def ask(self, question: str, answer: Callable[[], Answer]) -> Answer:
        """Something from outside the guest, as plain data (tuples come back as lists).

        A replay returns the saved answer without calling `answer`, and stops if `question` is not
        the one that was saved.
        """
        return answer()
