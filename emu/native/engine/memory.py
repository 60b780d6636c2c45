"""The guest's address space: one host buffer, and a byte of permissions for each page."""

import ctypes
import mmap
import re
import sys
from collections.abc import Iterator

from emu.jit.language.raw import address_of
from emu.native.arch.cpu import Cpu
from emu.native.engine.hooks.layout import (
    EXECUTE,
    MAPPED,
    MAX_ADDRESS,
    PAGE,
    PAGE_BITS,
    READ,
    VETTED,
    WRITE,
    reserve,
)

LOWEST_ADDRESS = 0x1000

_ACCESS = READ | WRITE | EXECUTE
_PAGES_WITH = {
    bit: bytes(bits for bits in range(2 * VETTED) if bits & bit)
    for bit in (READ, WRITE, EXECUTE, MAPPED)
}


class BadAddress(Exception):
    """The guest could not make this access itself."""


def page_down(address: int) -> int:
    return address & -PAGE


def page_up(address: int) -> int:
    return (address + PAGE - 1) & -PAGE


class Memory:
    """Unmapped pages always hold zeros. Methods that change mappings take whole pages."""

    def __init__(self, cpu: Cpu) -> None:
        self._cpu = cpu
        self.bytes = reserve(MAX_ADDRESS + PAGE)  # the extra page lets a word be read anywhere
        self.pages = reserve(MAX_ADDRESS >> PAGE_BITS)
        self.code_pages: set[int] = set()  # those that unicorn may hold translations of
        cpu.attach_memory(address_of(self.bytes), MAX_ADDRESS)

    def close(self) -> None:
        self.bytes.close()
        self.pages.close()

    def permissions(self, address: int) -> int:
        return self.pages[address >> PAGE_BITS] if 0 <= address < MAX_ADDRESS else 0

    def allows(self, address: int, size: int, access: int) -> bool:
        if size == 0:
            return True
        if not 0 <= address < address + size <= MAX_ADDRESS:
            return False
        return not self.pages[_page_slice(address, size)].translate(None, _PAGES_WITH[access])

    def require(self, address: int, size: int, access: int) -> None:
        if not self.allows(address, size, access):
            raise BadAddress

    def read(self, address: int, size: int) -> bytes:
        self.require(address, size, READ)
        return self.bytes[address : address + size]

    def read_string(self, address: int, limit: int) -> bytes:
        """The bytes before the first NUL, or the first `limit` if there is none among them."""
        end = self.bytes.find(b"\0", address, address + limit) if address < MAX_ADDRESS else -1
        return self.read(address, limit) if end < 0 else self.read(address, end - address + 1)[:-1]

    def write(self, address: int, data: bytes) -> None:
        self.require(address, len(data), WRITE)
        self.fill(address, data)

    def fill(self, address: int, data: bytes) -> None:
        """Write to mapped pages, whatever their permissions."""
        if data:
            self.forget_code(address, len(data))
            self.bytes[address : address + len(data)] = data

    def map(self, address: int, size: int, access: int) -> None:
        self.unmap(address, size)
        self._set(address, size, access)

    def unmap(self, address: int, size: int) -> None:
        if not self.is_free(address, size):
            self.clear(address, size)
            self.pages[_page_slice(address, size)] = bytes(size >> PAGE_BITS)
            self._cpu.forget_permissions()

    def protect(self, address: int, size: int, access: int) -> None:
        self.forget_code(address, size)
        self._set(address, size, access)
        self._cpu.forget_permissions()

    def clear(self, address: int, size: int) -> None:
        self.forget_code(address, size)
        if sys.platform == "linux" and mmap.PAGESIZE == PAGE:
            self.bytes.madvise(mmap.MADV_DONTNEED, address, size)
        else:
            ctypes.memset(address_of(self.bytes) + address, 0, size)

    def move(self, source: int, destination: int, size: int) -> None:
        host = address_of(self.bytes)
        ctypes.memmove(host + destination, host + source, size)
        self.unmap(source, size)

    def is_free(self, address: int, size: int) -> bool:
        if not 0 <= address <= address + size <= MAX_ADDRESS:
            return False
        pages = self.pages[_page_slice(address, size)]
        return pages.count(0) == len(pages)

    def find_free(self, size: int, below: int) -> int | None:
        """The highest address that has room."""
        wanted, end = size >> PAGE_BITS, below >> PAGE_BITS
        while (end := self.pages.rfind(b"\0", 0, end) + 1) - wanted >= LOWEST_ADDRESS // PAGE:
            in_the_way = len(self.pages[end - wanted : end].lstrip(b"\0"))
            if not in_the_way:
                return (end - wanted) << PAGE_BITS
            end -= in_the_way
        return None

    def regions(self) -> Iterator[tuple[int, int, int]]:
        """The start, end and permissions of each run of like pages."""
        kinds = (b"[\\x%02x\\x%02x]+" % (bits, bits | VETTED) for bits in range(MAPPED, VETTED))
        like_pages = re.compile(b"|".join(kinds))
        empty = bytes(1 << 16)
        for at in range(0, len(self.pages), len(empty)):
            if self.pages[at : at + len(empty)] != empty:  # far quicker than the search
                for run in like_pages.finditer(self.pages, at, at + len(empty)):
                    yield run.start() << PAGE_BITS, run.end() << PAGE_BITS, run[0][0] & _ACCESS

    def forget_code(self, address: int, size: int) -> None:
        """Unicorn notices the guest's stores to executable pages, and no other change."""
        pages = range(address >> PAGE_BITS, page_up(address + size) >> PAGE_BITS)
        if len(pages) < len(self.code_pages):
            stale = self.code_pages.intersection(pages)
        else:
            stale = {page for page in self.code_pages if page in pages}
        for page in stale:
            self._cpu.forget_code(page << PAGE_BITS, (page + 1) << PAGE_BITS)
        self.code_pages -= stale

    def _set(self, address: int, size: int, access: int) -> None:
        bits = MAPPED | access | (READ if access else 0)  # the hardware has no write-only pages
        self.pages[_page_slice(address, size)] = bytes([bits]) * (size >> PAGE_BITS)


def _page_slice(address: int, size: int) -> slice:
    return slice(address >> PAGE_BITS, page_up(address + size) >> PAGE_BITS)
