"""Maps with values but no keys."""

from collections import deque
from collections.abc import Iterator

from emu.ebpf.maps.base import ANY, EXIST, Definition, Map
from emu.ebpf.maps.jhash import jhash
from emu.ebpf.runtime.errno import E2BIG, EINVAL
from emu.ebpf.runtime.memory import Memory
from emu.jit import array, u8

_BYTES_TO_TRACK_A_VALUE = 48
_DEFAULT_HASHES = 5


class Queue(Map):
    def __init__(self, memory: Memory, definition: Definition) -> None:
        super().__init__(memory, definition)
        self._values: deque[bytes] = deque(maxlen=self.max_entries)  # the oldest first
        self._longest = 0

    def push(self, value: bytes, flags: int) -> int:
        """With EXIST, a full map gives up its oldest value."""
        if flags not in (ANY, EXIST):
            return -EINVAL
        if len(self._values) == self.max_entries:
            if flags != EXIST:
                return -E2BIG
        elif len(self._values) == self._longest:
            self._memory.charge(_BYTES_TO_TRACK_A_VALUE + len(value), f"map {self.name}")
            self._longest += 1
        self._values.append(value)
        return 0

    def pop(self) -> bytes | None:
        return self._values.popleft() if self._values else None

    def peek(self) -> bytes | None:
        return next(iter(self), None)

    def __iter__(self) -> Iterator[bytes]:
        """In the order in which they would be popped."""
        return iter(self._values)

    @property
    def size(self) -> int:
        return len(self._values)


class Stack(Queue):
    def pop(self) -> bytes | None:
        return self._values.pop() if self._values else None

    def __iter__(self) -> Iterator[bytes]:
        return reversed(self._values)


class BloomFilter(Map):
    """It has the false positives that Linux has with BPF_F_ZERO_SEED."""

    def __init__(self, memory: Memory, definition: Definition) -> None:
        super().__init__(memory, definition)
        self._hashes = self.spec.extra or _DEFAULT_HASHES
        wanted = self.max_entries * self._hashes // 5 * 7  # 7/5 stands for 1/ln 2
        self._mask = (1 << min(32, max(6, (wanted - 1).bit_length()))) - 1
        memory.charge(self._mask // 8 + 1, f"map {self.name}")
        self._bits = array(u8, self._mask // 8 + 1)

    def push(self, value: bytes, flags: int) -> int:
        if flags != ANY:
            return -EINVAL
        for bit in self._bits_of(value):
            self._bits[bit >> 3] |= 1 << (bit & 7)
        return 0

    def may_hold(self, value: bytes) -> bool:
        return all(self._bits[bit >> 3] >> (bit & 7) & 1 for bit in self._bits_of(value))

    def _bits_of(self, value: bytes) -> Iterator[int]:
        return (jhash(value, seed) & self._mask for seed in range(self._hashes))
