"""The objects that contexts point at, which must not fill memory in a long session."""

from collections.abc import Hashable

from emu.ebpf.model.memory import KernelMemory, Side, padded

_WORTH_COLLECTING = 1 << 20


class Recycler:
    """They outlive their run, as programs keep pointers to them in maps, and an equal one gets the
    same address again. When room is short, the older half goes, but for what others point at."""

    def __init__(self, kernel: KernelMemory) -> None:
        self._kernel = kernel
        self._addresses: dict[Hashable, int] = {}  # in the order of their last use
        self._sizes: dict[int, int] = {}  # of those that may go
        self._new_bytes = 0

    def obtain(
        self, key: Hashable, size: int, side: Side, *, lasts: bool = False
    ) -> tuple[int, bool]:
        """The address, and whether it is new."""
        if is_new := not (address := self._addresses.pop(key, 0)):
            address = self._kernel.allocate(size, side)
            self._sizes[address] = padded(size)
            self._new_bytes += padded(size)
        self._addresses[key] = address
        if lasts:
            self._sizes.pop(address, None)
        return address, is_new

    def collect(self) -> set[int]:
        """Between runs. Gives the addresses that it has freed."""
        if self._new_bytes < _WORTH_COLLECTING or not self._kernel.is_short_of_room:
            return set()
        self._new_bytes, old, wanted = 0, set[int](), sum(self._sizes.values()) // 2
        for address in self._addresses.values():
            if wanted > 0 and address in self._sizes:
                old.add(address)
                wanted -= self._sizes[address]
        pending = list(self._kernel.outside({address: self._sizes[address] for address in old}))
        for data in pending:
            for address in old.intersection(data.cast("Q")):
                old.remove(address)
                pending.append(self._kernel.mapped(address, user=None)[: self._sizes[address]])
        self._addresses = {key: at for key, at in self._addresses.items() if at not in old}
        self._kernel.free({address: self._sizes.pop(address) for address in old})
        return old
