"""Which thread ran when, in one invocation."""

from array import array
from bisect import bisect_left, bisect_right


class Turns:
    def __init__(self) -> None:
        self._starts, self._threads = array("Q"), array("Q")

    def note(self, instructions: int, thread: int) -> None:
        """It runs from there on. A rerun may say so again."""
        if self._starts and self._starts[-1] == instructions:
            self._threads[-1] = thread
        elif not self._starts or (self._starts[-1] < instructions and self._threads[-1] != thread):
            self._starts.append(instructions)
            self._threads.append(thread)

    def last_end(self, thread: int, instructions: int) -> int:
        """The latest count, up to that one, that it had just run to; 0 if there is none."""
        for index in reversed(range(bisect_left(self._starts, instructions))):
            if self._threads[index] == thread:
                return min([instructions, *self._starts[index + 1 : index + 2]])
        return 0

    def next_start(self, thread: int, instructions: int) -> int | None:
        """Of its first turn after so many, as far as is known."""
        try:
            return self._starts[
                self._threads.index(thread, bisect_right(self._starts, instructions))
            ]
        except ValueError:
            return None
