"""Shared mappings, which are the host's own pages of the file.

A replay has no files, so it maps a stand-in for each. The trace holds what a range held when it was
mapped, what the program's calls then wrote to it, and what others wrote while the program waited.
A change that it missed shows in a checksum, and stops the replay.
"""

import mmap
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

from emu.errors import Error
from emu.jit.language.raw import address_of, view_at
from emu.native.engine.hooks.layout import PAGE, WRITE
from emu.native.engine.memory import Memory
from emu.native.engine.pages import SPAN, UNKNOWN, ZEROS, Contents, change
from emu.native.engine.regions import Backing, page_up
from emu.native.linux.state.host import HostFile
from emu.native.linux.state.outside import Outside, check

MAX_WATCHED_BYTES = 1 << 20  # of a file, for a recording to follow what others write to it
_PIECE = 1 << 20


class Store:
    """A file that is mapped, or with no path, anonymous memory."""

    transient = ("_held", "written")  # to a Snapshot

    def __init__(self, path: bytes, size: int, file: HostFile) -> None:
        self.path, self.size, self.file = path, size, file
        self.ranges: set[tuple[int, int]] = set()  # that have been mapped
        self._held = Contents()  # at the latest checkpoint, or where one was restored
        self.written: set[int] = set()  # pages since then

    def write(self, data: bytes, offset: int) -> None:
        """To a stand-in."""
        os.pwrite(self.file.number, data, offset)
        self.written.update(range(offset // PAGE, -(-(offset + len(data)) // PAGE)))

    def note_erasing(self, start: int, end: int) -> None:
        self.written.update(self._held.pages_in(start, end))

    def save(self, keep: Callable[[bytes], bytes]) -> Contents:
        with self._mapped() as view:
            pages = ((n, bytes(view[n * PAGE : (n + 1) * PAGE])) for n in sorted(self.written))
            self._held.put((n, keep(page or ZEROS)) for n, page in pages)
        self.written.clear()
        return Contents(self._held)

    def restore(self, contents: Contents) -> None:
        """Once it has its old `size` again."""
        os.ftruncate(self.file.number, self.size)
        self.written.add(self.size // PAGE)  # whose end has just been cleared
        held, self._held = self._held, Contents(contents)
        held.put((n, UNKNOWN) for n in sorted(self.written))
        self.written.clear()
        with self._mapped() as view:
            for span in held.spans_unlike(contents):
                change(view[span * SPAN : (span + 1) * SPAN], held[span], contents[span])

    @contextmanager
    def _mapped(self) -> Iterator[memoryview]:
        """With all of its last page, which holds what a program writes just past the end."""
        with (
            mmap.mmap(self.file.number, self.size) if self.size else nullcontext(bytearray(1)) as m
        ):
            yield view_at(address_of(m), page_up(self.size))

    def pieces(self, start: int = 0, end: int = 1 << 63) -> Iterator[tuple[int, bytes]]:
        """What those ranges hold, with each piece's offset."""
        done = start
        for low, high in sorted(self.ranges):
            high = min(high, end, self.size)
            for at in range(max(low, done), high, _PIECE):
                yield at, os.pread(self.file.number, min(_PIECE, high - at), at)
            done = max(done, high)

    @property
    def is_small(self) -> bool:
        return sum(max(min(b, self.size) - a, 0) for a, b in self.ranges) <= MAX_WATCHED_BYTES


class Shared(Backing):
    """One mapping of a store, through a descriptor that has the mapping's rights."""

    store: Store

    def __init__(
        self, store: Store, file: HostFile, may_write: bool, is_public: bool = False
    ) -> None:
        self.store, self.file, self.may_write = store, file, may_write
        self.shared_host, self.path, self.is_public = file.number, store.path, is_public

    @property
    def size(self) -> int:  # type: ignore[override]
        return self.store.size

    def note_writes(self, pages: Iterable[int]) -> None:
        self.store.written.update(pages)


class SharedFiles:
    """Those of all processes, whose `memories` it is given."""

    def __init__(self, outside: Outside, memories: Callable[[], Iterable[Memory]]) -> None:
        self._outside, self._memories = outside, memories
        self._stores: dict[int, Store] = {}  # by number
        self._opened = 0
        outside.handle("size", self._resize, int, int)
        outside.handle("contents", self._overwrite, int, int, bytes)
        outside.handle("checksum", self._compare, int, int)

    def anonymous(self, size: int) -> Shared:
        file = _stand_in(size)
        return Shared(Store(b"", size, file), file, may_write=True)

    def map(self, file: HostFile | None, path: bytes, wanted: range) -> Shared:
        """A replay has no `file`."""
        number, may_write = self._outside.ask("shared file", partial(self._find, file), int, bool)
        if number not in self._stores:
            self._stores[number], self._opened = Store(path, 0, file or _stand_in(0)), number + 1
        store = self._stores[number]
        self.cover(store, wanted)
        return Shared(store, file or store.file, may_write, is_public=file is not None)

    def cover(self, store: Store, wanted: range) -> None:
        self.look_again()
        store.ranges.add((wanted.start, wanted.stop))
        if self._outside.is_journaled:
            at, read = wanted.start, partial(os.pread, store.file.number)
            for piece in self._outside.file_contents(read, at, min(wanted.stop, store.size) - at):
                if not self._outside.is_live:
                    store.write(piece, at)
                at += len(piece)

    def note_change(self, file: HostFile | None = None, start: int = 0, size: int = 0) -> None:
        """A call that the host answers may have resized files, or written so much of one."""
        for number, store in self._stores.items():
            self._outside.effects += self._growth(number)
            if file and file.identity == store.file.identity:
                self._outside.effects += self._contents(number, start, start + size)

    def holds(self, file: HostFile) -> bool:
        return any(file.identity == store.file.identity for store in self._stores.values())

    def look_again(self) -> None:
        """Another process may have changed a file's size."""
        self._outside.settle("sizes", self.note_change)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """While no thread runs, all changes are another process's."""
        stores = self._stores.items() if self._outside.is_journaled else ()
        before = {number: dict(store.pieces()) for number, store in stores if store.is_small}
        yield
        for number, pieces in before.items():
            self._outside.cause("checksum", number, _checksum(pieces.items()))
            for at, data in self._stores[number].pieces():
                old = pieces.get(at, b"")
                for n in range(0, len(data), PAGE) if data != old else ():
                    if data[n : n + PAGE] != old[n : n + PAGE]:
                        self._outside.cause("contents", number, at + n, data[n : n + PAGE])
        self.note_change()

    def in_use(self) -> set[Store]:
        backings = (region.backing for memory in self._memories() for region in memory.regions)
        return {backing.store for backing in backings if isinstance(backing, Shared)}

    def collect(self) -> None:
        """Let go of the files that nothing maps any more."""
        if not self._stores:
            return
        in_use = self.in_use()
        for number in [number for number, store in self._stores.items() if store not in in_use]:
            if self._outside.is_journaled:
                pieces = self._stores[number].pieces()
                self._compare(
                    number, self._outside.ask("checksum", partial(_checksum, pieces), int)
                )
            del self._stores[number]

    def close(self) -> None:
        self._stores.clear()

    @property
    def paths(self) -> list[str]:
        return [os.fsdecode(store.path) for store in self._stores.values()]

    def _find(self, file: HostFile | None) -> list[int]:
        assert file
        same = (n for n, store in self._stores.items() if store.file.identity == file.identity)
        return [next(same, self._opened), _may_map_for_writing(file)]

    def _growth(self, number: int) -> list[list[object]]:
        """The effects of a change in size."""
        store = self._stores[number]
        if (size := os.fstat(store.file.number).st_size) == (old := store.size):
            return []
        self._resize(number, size)
        return [["size", number, size], *self._contents(number, old, size, zeros=False)]

    def _contents(
        self, number: int, start: int, end: int, zeros: bool = True
    ) -> list[list[object]]:
        pieces = self._stores[number].pieces(start, end) if self._outside.is_journaled else ()
        return [["contents", number, at, data] for at, data in pieces if zeros or data.strip(b"\0")]

    def _saved_store(self, number: int) -> Store:
        check(number in self._stores, "shared file")
        return self._stores[number]

    def _resize(self, number: int, size: int) -> None:
        store = self._saved_store(number)
        if size == store.size:
            return
        check(0 <= size < 1 << 62, "shared file")
        if not self._outside.is_live:
            os.ftruncate(store.file.number, size)
            store.note_erasing(size, store.size)
        store.size = size
        for memory in self._memories():
            for region in memory.regions:
                if isinstance(region.backing, Shared) and region.backing.store is store:
                    memory.note_resizing(region)

    def _overwrite(self, number: int, offset: int, data: bytes) -> None:
        if not self._outside.is_live:
            store = self._saved_store(number)
            check(0 <= offset <= store.size, "shared file")
            store.write(data[: store.size - offset], offset)

    def _compare(self, number: int, saved: int) -> None:
        store = self._saved_store(number)
        if not self._outside.is_live and _checksum(store.pieces()) != saved:
            raise Error(
                f"the replay cannot go on: another process changed {os.fsdecode(store.path)} "
                "while the program had it mapped, and the trace does not hold that change"
            )


def _stand_in(size: int) -> HostFile:
    file = HostFile(os.memfd_create("shared"))
    os.ftruncate(file.number, size)
    return file


def _may_map_for_writing(file: HostFile) -> bool:
    """The descriptor's mode, the file's seals and its file system all have a say."""
    try:
        file.try_mapping(WRITE, is_shared=True)
    except OSError:
        return False
    return True


def _checksum(pieces: Iterable[tuple[int, bytes]]) -> int:
    value = 0
    for _, data in pieces:
        value = zlib.crc32(data, value)
    return value
