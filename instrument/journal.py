"""What a rerun needs from a guest: its steps, and the answers that came from outside."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

Answer = TypeVar("Answer")

# Plain data that only its guest understands; the key "do" says what kind of step it is.
Step = Mapping[str, Any]


class Journal:
    """This base keeps nothing. Recording and replay each subclass it."""

    active = False  # whether anything is recorded or replayed, so that a guest can skip the work
    replaying = False

    def step(self, step: Step) -> None:
        """Note a step, just before the machine performs it."""

    def ask(self, question: str, answer: Callable[[], Answer]) -> Answer:
        """Something from outside the guest, as plain data (tuples come back as lists).

        A replay returns the saved answer without calling `answer`, and stops if `question` is not
        the one that was saved.
        """
        return answer()
