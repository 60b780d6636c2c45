"""A program's random bytes: the host's, or those that follow from a seed."""

import os
from functools import partial

from emu.native.linux.state.outside import Outside, check


class Entropy:
    def __init__(self, seed: int | None, outside: Outside) -> None:
        self.seed, self._outside, self._draws = seed, outside, 0

    def draw(self, size: int) -> bytes:
        if self.seed is None:
            data: bytes = self._outside.ask("random bytes", partial(os.urandom, size), bytes)
            check(len(data) == size, "random bytes")
            return data
        from random import Random

        self._draws += 1
        return Random(self.seed << 64 | self._draws).randbytes(size)
