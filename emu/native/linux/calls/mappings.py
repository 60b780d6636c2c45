"""brk, mmap and their kin."""

import errno
import os
from typing import NamedTuple

from emu.native.arch.isa import Isa
from emu.native.engine.hooks.layout import EXECUTE, NO_RESERVE, PAGE, READ, WRITE
from emu.native.engine.regions import LOWEST_ADDRESS, Region, page_down, page_up
from emu.native.linux.calls.base import inside
from emu.native.linux.state.descriptors import Descriptors
from emu.native.linux.state.errors import Unmodelled, failure, require
from emu.native.linux.state.host import host_call
from emu.native.linux.state.mappings import LEFT_OUT, WIPED, Copied, Mappings
from emu.native.linux.state.outside import Outside
from emu.native.linux.state.sharing import Shared
from emu.native.linux.state.user import UserMemory

_SHARED, _KIND, _FIXED, _ANONYMOUS, _LOW, _LIBRARY = 1, 0xF, 0x10, 0x20, 0x40, 0x800
_CHECKED, _NEVER_KNOWN = 3, 0x3E80680  # a shared kind that refuses those flags
_HUGE_PAGES, _NO_REPLACE = 0x40000, 0x100000
_MAY_MOVE, _TO_ADDRESS, _KEEP_OLD = 1, 2, 4
_DISCARD, _FREE, _REMOVE, _DISCARD_LOCKED = 4, 8, 9, 24
_OF_NO_EFFECT = (0, 1, 2, 3, 12, 13, 14, 15, 16, 17, 20, 21, 22, 23, 25)  # advice
_AT_FORK = {10: LEFT_OUT, 11: 0, 18: WIPED, 19: 0}
_ACCESS, _HARMLESS_RIGHTS, _GROWS_DOWN = READ | WRITE | EXECUTE, 0x18, 1 << 24
_PUNCH_HOLE, _ASYNCHRONOUS, _SYNCHRONOUS = 3, 1, 4


class MappingCalls(NamedTuple):
    user: UserMemory
    mappings: Mappings
    descriptors: Descriptors
    world: Outside
    isa: Isa

    def _mapped(self, address: int, size: int) -> list[Region]:
        require(not address % PAGE)
        require(self.user.memory.allows(address, page_up(size)), errno.ENOMEM)
        return self.user.memory.regions.within(address, address + page_up(size))

    def _is_free(self, address: int, size: int) -> bool:
        fits = LOWEST_ADDRESS <= address <= self.mappings.layout.end - size
        return fits and self.user.memory.is_free(address, size)

    def _room_for(self, size: int, below: int = 0) -> int:
        address = self.user.memory.regions.find_free(
            size, below or self.mappings.layout.mappings_top
        )
        if address is None:
            raise failure(errno.ENOMEM)
        return address

    @inside()
    def brk(self, end: int) -> int:
        mappings = self.mappings
        old, new = page_up(mappings.heap_end), page_up(end)
        fits = new <= old or (self._is_free(old, new - old) and mappings.has_memory_for(new - old))
        if end < mappings.heap_start or not fits:
            return mappings.heap_end
        if new > old:
            mappings.map(old, new - old, READ | WRITE)
        elif new < old:
            mappings.unmap(new, old - new)
        mappings.heap_end = end
        return end

    @inside()
    def mmap(self, hint: int, size: int, access: int, flags: int, number: int, offset: int) -> int:
        require(size and not offset % PAGE and not offset >> 63 and 0 < flags & _KIND <= _CHECKED)
        if flags & _KIND == _CHECKED:
            require(not flags & _ANONYMOUS)
            require(not flags & _NEVER_KNOWN, errno.EOPNOTSUPP)
        mappings, layout, is_shared = self.mappings, self.mappings.layout, bool(flags & _SHARED)
        address, size, access = page_down(hint), page_up(size), access & _ACCESS
        if is_fixed := flags & (_FIXED | _NO_REPLACE):
            require(hint == address)
            require(address + size <= layout.end, errno.ENOMEM)
            require(address >= LOWEST_ADDRESS, errno.EPERM)
            require(not flags & _NO_REPLACE or self._is_free(address, size), errno.EEXIST)
        elif not self._is_free(address, size):
            is_low = flags & _LOW and self.isa.machine_name == b"x86_64"
            address = self._room_for(size, 1 << 30 if is_low else 0)
        if flags & _ANONYMOUS:
            is_promised = access & WRITE and not flags & NO_RESERVE
            require(not flags & _HUGE_PAGES, errno.ENOMEM)
            require(not is_promised or mappings.has_memory_for(size), errno.ENOMEM)
            mappings.map(
                address, size, access, mappings.shared.anonymous(size) if is_shared else None
            )
            return address
        wanted = range(offset, offset + size)
        backing = mappings.open(self.descriptors, number, is_shared, access, wanted)
        if flags & _LIBRARY and isinstance(backing, Copied) and not (is_fixed or hint):
            place = layout.library_place(backing.path, size)
            address = place if self._is_free(place, size) else address
        mappings.map(address, size, access, backing, offset)
        return address

    @inside()
    def munmap(self, address: int, size: int) -> None:
        require(size and not address % PAGE and address + size <= self.mappings.layout.end)
        self.mappings.unmap(address, page_up(size))

    @inside()
    def mprotect(self, address: int, size: int, access: int) -> None:
        require(not access & 0xFFFFFFFF & ~(_ACCESS | _HARMLESS_RIGHTS | _GROWS_DOWN))
        require(not address % PAGE)
        memory, size = self.user.memory, page_up(size)
        end = address + (mapped := memory.regions.reach(address, size, 0))  # it stops at a hole
        regions = memory.regions.within(address, end)
        may_write = all(region.backing is None or region.backing.may_write for region in regions)
        require(may_write or not access & WRITE, errno.EACCES)
        if access & _GROWS_DOWN and (whole := memory.regions.at(address)):
            address = whole.start
        memory.protect(address, end - address, access & _ACCESS)
        require(mapped == size, errno.ENOMEM)

    @inside()
    def mremap(self, address: int, old: int, new: int, flags: int, wanted: int) -> int:
        memory, old, new, flags = self.user.memory, page_up(old), page_up(new), flags & 0xFFFFFFFF
        require(new and not address % PAGE and flags < 8 and (flags <= 1 or flags & _MAY_MOVE))
        require(old == new or not flags & _KEEP_OLD)
        region = memory.regions.at(address)
        if region is None or not memory.allows(address, min(old, new)):
            raise failure(errno.EFAULT)
        require(old or region.is_shared)
        require(region.backing or self.mappings.has_memory_for(new - old), errno.ENOMEM)
        if flags & _TO_ADDRESS:
            require(wanted >= LOWEST_ADDRESS and not (address - new < wanted < address + old))
            self.munmap(wanted, new)
        if new < old:
            self.munmap(address + new, old - new)
        old, destination = min(old, new), address
        if flags > _MAY_MOVE or not (new == old or self._is_free(address + old, new - old)):
            require(flags & _MAY_MOVE, errno.ENOMEM)
            destination = wanted if flags & _TO_ADDRESS else self._room_for(new)
            for part in memory.regions.within(address, address + old):
                memory.copy(memory, part, destination + part.start - address)
            if flags & _KEEP_OLD:
                self.madvise(address, old, _DISCARD)
        if new > old:
            offset = region.offset + address + old - region.start
            self.mappings.extend(Region(destination + old, destination + new, *region[2:4], offset))
        if destination != address and old and not flags & _KEEP_OLD:
            self.mappings.unmap(address, old)
        return destination

    @inside()
    def madvise(self, address: int, size: int, advice: int) -> None:
        if advice not in (*_OF_NO_EFFECT, *_AT_FORK, _DISCARD, _DISCARD_LOCKED, _FREE, _REMOVE):
            require(0 <= advice < 104)
            raise Unmodelled(f"madvise with advice {advice}")
        require(not address % PAGE)
        for region in self.user.memory.regions.within(address, address + page_up(size)):
            backing, length = region.backing, region.end - region.start
            require(backing is None or not (advice == _FREE or _AT_FORK.get(advice) == WIPED))
            if advice in _AT_FORK:
                fate = Region(region.start, region.end, _AT_FORK[advice])
                self.mappings.at_fork.replace(region.start, region.end, [fate])
            elif advice in (_DISCARD, _DISCARD_LOCKED) and not region.is_shared:
                self.user.memory.clear(region.start, length)
                self.mappings.read_in(region)
            elif advice == _REMOVE:
                require(backing)
                require(isinstance(backing, Shared) and backing.may_write, errno.EACCES)
                assert isinstance(backing, Shared)
                host_call("fallocate", backing.file.number, _PUNCH_HOLE, region.offset, length)
                backing.store.note_erasing(region.offset, region.offset + length)
        self._mapped(address, size)  # a hole is an error, after the rest has been advised

    @inside()
    def msync(self, address: int, size: int, flags: int) -> None:
        flags &= 0xFFFFFFFF
        require(flags < 8 and ~flags & (_ASYNCHRONOUS | _SYNCHRONOUS))
        for region in self._mapped(address, size):
            if flags & _SYNCHRONOUS and isinstance(region.backing, Shared):
                os.fdatasync(region.backing.file.number)

    @inside()
    def mincore(self, address: int, size: int, vector: int) -> None:
        self._mapped(address, size)
        self.user.memory.require(vector, page_up(size) // PAGE, WRITE)
        self.user.put(vector, b"\1" * (page_up(size) // PAGE))

    @inside("munlock", "mlock2")
    def mlock(self, address: int, size: int, flags: int = 0) -> None:
        self._mapped(page_down(address), size + address % PAGE)

    @inside("munlockall")
    def mlockall(self, flags: int = 1) -> None:
        require(flags & 3 and flags & 0xFFFFFFFF < 8)
