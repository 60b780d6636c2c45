"""What a rerun needs from a guest: its steps, and the answers that came from outside."""

from collections.abc import Callable
from typing import TypeVar

from emu.errors import Error
from emu.instrument.steps import Step

Answer = TypeVar("Answer")


class Strayed(Error):
    """A replay did something that the saved run did not."""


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
