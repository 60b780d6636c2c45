"""Which pages of memory may have changed in a stretch of a run."""

_PAGE_BITS = 12
_PLACES = 32749  # pages that are this far apart share one; it is a prime


class Footprint:
    """It may name a page that did not change, but misses none."""

    def __init__(self) -> None:
        self._digits = bytearray(b"0" * _PLACES)

    def add(self, start: int, end: int) -> None:
        """A range of addresses."""
        first = (start >> _PAGE_BITS) % _PLACES
        count = min((end - 1 >> _PAGE_BITS) - (start >> _PAGE_BITS) + 1, _PLACES)
        wrapped = max(first + count - _PLACES, 0)
        self._digits[first : first + count] = b"1" * (count - wrapped)
        self._digits[:wrapped] = b"1" * wrapped

    def take(self) -> int:
        """A bit for each place, so that `|` joins two and `&` compares them. It starts afresh."""
        bits, self._digits = int(self._digits, 2), bytearray(b"0" * _PLACES)
        return bits
