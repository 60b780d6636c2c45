"""The kernel's functions by name and address."""

from bisect import bisect_right, insort

FUNCTION_BYTES = 0x100
_TEXT_START = 0xFFFFFFFF81000000


class Symbols:
    def __init__(self) -> None:
        self.addresses: dict[str, int] = {}
        self._names: dict[int, str] = {}
        self._starts: list[int] = []

    def define(self, name: str, address: int | None = None) -> int:
        """With no address, the one that it has, or else a new one."""
        if address is None:
            address = self.addresses.get(name, _TEXT_START + FUNCTION_BYTES * len(self.addresses))
        if address not in self._names:
            insort(self._starts, address)
        self.addresses[name], self._names[address] = address, name
        return address

    def describe(self, address: int, *, with_offset: bool) -> str:
        index = bisect_right(self._starts, address) - 1
        if index < 0 or (offset := address - self._starts[index]) >= FUNCTION_BYTES:
            return f"{address:#x}"
        name = self._names[address - offset]
        return f"{name}+{offset:#x}/{FUNCTION_BYTES:#x}" if with_offset else name
