"""Where inline probes put their results: counters and record buffers."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, cast

from emu.errors import ToolError

if TYPE_CHECKING:
    from numpy.typing import NDArray

Rows: TypeAlias = "NDArray[Any]"

DEFAULT_CAPACITY = 1 << 14
MAX_CAPACITY = 1 << 24
SPARE_WORDS = 3  # after a buffer's last row, so that a writer may always write four


class Counter:
    """A number that `insert_count` adds to.

    Engines count how often each block runs and register those cells as weighted `terms`, so many
    counts in one block cost one addition.
    """

    __slots__ = ("base", "terms")

    def __init__(self) -> None:
        self.base = 0
        self.terms: list[tuple[Sequence[int], int, int]] = []  # cells, index, weight

    @property
    def value(self) -> int:
        total = self.base
        for cells, index, weight in self.terms:
            total += cells[index] * weight
        return total

    @value.setter
    def value(self, value: int) -> None:
        self.base += value - self.value

    def _refuse(self, other: object) -> NoReturn:
        raise ToolError("a counter in a condition must come from self.counter(live=True)")

    __lt__ = __le__ = __gt__ = __ge__ = __and__ = __rshift__ = _refuse

    def __repr__(self) -> str:
        return f"Counter({self.value})"


class Buffer:
    """Rows that `insert_record` appends to, handed to `consumer` as NumPy structured arrays.

    `words` never moves once `shape` has run, so native code may write to it: `words[0]` is the
    number of words in use and the rows follow. A writer calls `drain` when that reaches `limit`.
    """

    def __init__(
        self,
        consumer: Callable[[Rows], object],
        fields: Sequence[str] | None = None,
        capacity: int = DEFAULT_CAPACITY,
    ) -> None:
        if not callable(consumer):
            raise ToolError(f"a buffer needs a function to take its rows, not {consumer!r}")
        if not 0 < capacity <= MAX_CAPACITY:
            raise ToolError(f"a buffer holds 1 to {MAX_CAPACITY} rows, not {capacity}")
        self.consumer, self.capacity = consumer, capacity
        self.fields = tuple(fields or ())
        self.words = array("Q", [0])
        self.limit = 0
        self._dtype: Any = None

    def shape(self, names: Sequence[str]) -> None:
        """Fix the row's layout at the first probe, and hold later probes to its width."""
        if not self.fields:
            self.fields = tuple(
                f"{name}_{index}" if name in names[:index] else name
                for index, name in enumerate(names)
            )
        if not names or len(names) != len(self.fields):
            raise ToolError(
                f"this buffer's rows have {len(self.fields) or 'at least 1'} fields "
                f"({', '.join(self.fields)}), but the probe gives {len(names)}"
            )
        if not self.limit:
            self.limit = self.capacity * len(self.fields)
            self.words.frombytes(bytes(8 * (self.limit + SPARE_WORDS)))

    def append(self, *row: int) -> None:
        words = self.words
        used = words[0]
        for value in row:
            used += 1
            words[used] = value
        words[0] = used
        if used == self.limit:
            self.drain()

    def drain(self) -> None:
        """Hand over the rows held now, if any."""
        if used := self.words[0]:
            self.words[0] = 0
            self.consumer(self._rows(used))

    def _rows(self, used: int) -> Any:
        import numpy

        if self._dtype is None:
            self._dtype = numpy.dtype([(name, "<u8") for name in self.fields])
        return numpy.frombuffer(self.words[1 : 1 + used], self._dtype)


class WordBuffer(Buffer):
    """For emu's own analyses, and one of a tool's `buffers`. The consumer gets a view of the words,
    which lasts only as long as the call."""

    def __init__(
        self,
        buffers: list[Buffer],
        consumer: Callable[[memoryview], object],
        width: int,
        capacity: int = DEFAULT_CAPACITY,
    ) -> None:
        super().__init__(cast(Any, consumer), [f"word{n}" for n in range(width)], capacity)
        buffers.append(self)

    def _rows(self, used: int) -> Any:
        return memoryview(self.words)[1 : 1 + used]
