"""brk, mmap and their kin."""

import errno
from typing import NamedTuple

from emu.native.engine.hooks.layout import EXECUTE, MAPPED, MAX_ADDRESS, PAGE, READ, WRITE
from emu.native.engine.memory import LOWEST_ADDRESS, Memory, page_down, page_up
from emu.native.linux.calls.base import inside
from emu.native.linux.state import startup
from emu.native.linux.state.errors import Unmodelled, failure
from emu.native.linux.state.mappings import Mappings

_SHARED, _PRIVATE, _FIXED, _ANONYMOUS, _LOW, _NO_REPLACE = 1, 2, 0x10, 0x20, 0x40, 0x100000
_MAY_MOVE, _DISCARD = 1, 4
_ACCESS = READ | WRITE | EXECUTE


def _pages(address: int, size: int) -> int:
    """The size in whole pages, of a range that starts on one."""
    if address % PAGE or address + size > MAX_ADDRESS:
        raise failure(errno.EINVAL if address % PAGE else errno.ENOMEM)
    return page_up(size)


class MappingCalls(NamedTuple):
    memory: Memory
    mappings: Mappings

    def _mapped_pages(self, address: int, size: int) -> int:
        if not self.memory.allows(address, _pages(address, size), MAPPED):
            raise failure(errno.ENOMEM)
        return page_up(size)

    def _room_for(self, size: int, below: int = startup.MAPPINGS_TOP) -> int:
        address = self.memory.find_free(size, below)
        if address is None:
            raise failure(errno.ENOMEM)
        return address

    @inside()
    def brk(self, end: int) -> int:
        mappings = self.mappings
        old, new = page_up(mappings.heap_end), page_up(end)
        if end < mappings.heap_start or (new > old and not self.memory.is_free(old, new - old)):
            return mappings.heap_end
        if new > old:
            self.memory.map(old, new - old, READ | WRITE)
        elif new < old:
            self.memory.unmap(new, old - new)
        mappings.heap_end = end
        return end

    @inside()
    def mmap(self, hint: int, size: int, access: int, flags: int, number: int, offset: int) -> int:
        if not size or offset % PAGE or offset >> 63 or not flags & (_SHARED | _PRIVATE):
            raise failure(errno.EINVAL)
        address, size = page_down(hint), page_up(size)
        if flags & (_FIXED | _NO_REPLACE):
            _pages(hint, size)
            if address < LOWEST_ADDRESS:
                raise failure(errno.EPERM)
            if flags & _NO_REPLACE and not self.memory.is_free(address, size):
                raise failure(errno.EEXIST)
        elif address < LOWEST_ADDRESS or not self.memory.is_free(address, size):
            address = self._room_for(size, 1 << 30 if flags & _LOW else startup.MAPPINGS_TOP)
        if flags & _ANONYMOUS:
            self.mappings.replace(address, size, access & _ACCESS)
        else:
            self.mappings.map_file(
                address, size, access & _ACCESS, bool(flags & _SHARED), number, offset
            )
        return address

    @inside()
    def munmap(self, address: int, size: int) -> None:
        if address % PAGE or not size:
            raise failure(errno.EINVAL)
        if (size := min(page_up(size), MAX_ADDRESS - address)) > 0:
            self.mappings.unmap(address, size)

    @inside()
    def mprotect(self, address: int, size: int, access: int) -> None:
        self.memory.protect(address, self._mapped_pages(address, size), access & _ACCESS)

    @inside()
    def mremap(self, address: int, old: int, new: int, flags: int, wanted: int) -> int:
        memory, old, new = self.memory, _pages(address, old), page_up(new)
        if not old or not new or not memory.allows(address, old, MAPPED):
            raise failure(errno.EFAULT if old and new else errno.EINVAL)
        if flags & 0xFFFFFFFF & ~_MAY_MOVE:
            raise Unmodelled(f"mremap with flags {flags:#x}")
        if new <= old:
            if new < old:
                self.munmap(address + new, old - new)
            return address
        if self.mappings.files_in(address, old):
            raise Unmodelled("mremap that grows a mapped file", errno.ENOMEM)
        access = memory.permissions(address) & _ACCESS
        if memory.is_free(address + old, new - old):
            memory.map(address + old, new - old, access)
            return address
        if not flags & _MAY_MOVE:
            raise failure(errno.ENOMEM)
        destination = self._room_for(new)
        memory.map(destination, new, access)
        memory.move(address, destination, old)
        return destination

    @inside()
    def madvise(self, address: int, size: int, advice: int) -> None:
        """Of all advice, only discarding changes what the guest then reads."""
        size = self._mapped_pages(address, size)
        if advice == _DISCARD and size:
            if self.mappings.files_in(address, size):
                raise Unmodelled("madvise that discards a mapped file")
            self.memory.clear(address, size)

    @inside()
    def msync(self, address: int, size: int, flags: int) -> None:
        self._mapped_pages(address, size)
        self.mappings.shared.flush()

    @inside("munlock")
    def mlock(self, address: int, size: int) -> None:
        self._mapped_pages(page_down(address), size + address % PAGE)
