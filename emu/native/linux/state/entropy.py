"""A program's random bytes, which follow from the seed."""


class Entropy:
    def __init__(self, seed: int) -> None:
        self.seed, self._draws = seed, 0

    def draw(self, size: int) -> bytes:
        from random import Random

        self._draws += 1
        return Random(self.seed << 64 | self._draws).randbytes(size)
