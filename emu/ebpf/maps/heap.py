"""The objects that programs allocate, and what happens when their owners let go of them."""

from collections.abc import Sequence

from emu.ebpf.isa.table import SLOT
from emu.ebpf.maps import lists
from emu.ebpf.maps.flags import POSSIBLE_CPUS
from emu.ebpf.maps.opaque import KPTR, LIST, OWNERS, REFCOUNT, OpaqueField, opaque_fields
from emu.ebpf.maps.slab import Slab
from emu.ebpf.maps.trees import Trees
from emu.ebpf.runtime.memory import OFFSET_MASK, SPACE_MASK, SPACE_SHIFT, Memory
from emu.ebpf.runtime.programs import Programs
from emu.errors import Fault
from emu.jit import Array, Record, array, compiled, grown, u32, u64
from emu.jit.language.raw import address_of, record_at

_MOST_BYTES = 4088  # of an object; Linux's allocator has none larger
_KPTR, _LIST = OWNERS.index(KPTR), OWNERS.index(LIST)


class Pool(Record):
    """The objects of one type. A per-CPU object is its copies, end to end."""

    address: u64  # of this record
    type_id: u64
    cpu_step: u64
    refcount: int = -1  # its offset
    slab: Slab
    owners: Array[u32]  # the kind and the offset of each field that may hold objects

    def __init__(self, slab: Slab, fields: Sequence[OpaqueField]) -> None:
        self.address, self.slab = address_of(self), slab
        self.refcount = next((start for kind, start, _ in fields if kind == REFCOUNT), -1)
        owners = [(OWNERS.index(kind), start) for kind, start, _ in fields if kind in OWNERS]
        self.owners = array(u32, 2 * len(owners))
        for n, owner in enumerate(owners):
            self.owners[2 * n], self.owners[2 * n + 1] = owner


class Heap(Record):
    _memory: Memory
    _trees: Trees
    _by_space: Array[u64]  # the address of each pool
    _by_slot: Array[u64]  # and of the one that each call last asked for
    _doomed: Array[u64]  # objects with no owner left, which have yet to let go of theirs
    _doomed_count: u64

    def __init__(self, memory: Memory, trees: Trees, programs: Programs) -> None:
        self._memory, self._trees, self._programs = memory, trees, programs
        self._by_space = array(u64, SPACE_MASK + 1)
        self._pools: dict[tuple[object, int, bool], Pool] = {}

    @compiled(inline=False)
    def new_of_type(self, site: int, type_id: int, per_cpu: bool) -> int:
        """`type_id` is in the BTF of the code at `site`."""
        slot = site // SLOT
        pool = record_at(Pool, self._by_slot[slot] if slot < len(self._by_slot) else 0)
        if pool is None or pool.type_id != type_id:
            pool = record_at(Pool, self._find_pool(site, type_id, per_cpu))
        return 0 if pool is None else self.new(pool)

    @compiled(inline=False)
    def new(self, pool: Pool) -> int:
        address = pool.slab.take()
        self._by_space[address >> SPACE_SHIFT & SPACE_MASK] = pool.address
        self._memory.backing(address)[:] = bytes(pool.slab.size)
        if pool.refcount >= 0:
            self._memory.write_int(address + pool.refcount, 4, 1)
        return address

    @compiled(inline=False)
    def pool_of(self, address: int) -> Pool | None:
        return record_at(Pool, self._by_space[address >> SPACE_SHIFT & SPACE_MASK])

    @compiled(inline=False)
    def acquire(self, address: int) -> int:
        """The object again, or 0 if its last owner has gone."""
        pool = self.pool_of(address)
        if pool is None or pool.refcount < 0:
            raise Fault(f"{address:#x} is no object with a reference count", kind="helper")
        if not (count := self._memory.read_int(address + pool.refcount, 4)):
            return 0
        self._memory.write_int(address + pool.refcount, 4, count + 1)
        return address

    @compiled(inline=False)
    def drop(self, address: int) -> None:
        """One owner's share of the object that `address` lies in."""
        if self.pool_of(address) is None:
            raise Fault(f"{address:#x} is not an allocated object", kind="helper")
        self._release(address)
        self._sweep()

    def let_go(self, value: int, fields: Sequence[OpaqueField]) -> None:
        """Of all that a map's value holds."""
        for kind, start, _ in fields:
            if kind in OWNERS:
                self._empty(OWNERS.index(kind), value + start)
        self._sweep()

    @compiled(inline=False)
    def _release(self, address: int) -> None:
        """A kptr may also hold a kernel's object, which is never freed."""
        address &= ~OFFSET_MASK
        if (pool := self.pool_of(address)) is None:
            return
        if pool.refcount >= 0:
            count = self._memory.read_int(address + pool.refcount, 4)
            self._memory.write_int(address + pool.refcount, 4, max(count - 1, 0))
            if count != 1:
                return
        if self._doomed_count == len(self._doomed):
            self._enlarge()
        self._doomed[self._doomed_count] = address
        self._doomed_count += 1

    @compiled(inline=False)
    def _sweep(self) -> None:
        while self._doomed_count:
            self._doomed_count -= 1
            address = self._doomed[self._doomed_count]
            if (pool := self.pool_of(address)) is not None:
                for n in range(0, len(pool.owners), 2):
                    self._empty(pool.owners[n], address + pool.owners[n + 1])
                pool.slab.free(address)

    @compiled(inline=False)
    def _empty(self, kind: int, field: int) -> None:
        memory = self._memory
        while first := memory.read_int(field, 8):
            if kind == _KPTR:
                memory.write_int(field, 8, 0)
            elif kind == _LIST:
                first = lists.remove(memory, field, first)
            else:
                first = self._trees.remove(field, first)
            if not first:
                return
            self._release(first)

    def _enlarge(self) -> None:
        self._doomed = grown(self._doomed, u64, 2 * len(self._doomed) + 8)

    def _find_pool(self, site: int, type_id: int, per_cpu: bool) -> int:
        btf = self._programs.at(site).btf
        if not (btf and type_id < len(btf) and btf.members(type_id)):
            raise Fault(f"{type_id} is not the BTF id of one of the structs here", kind="helper")
        if (size := btf.size_of(type_id)) > _MOST_BYTES:
            return 0
        if (key := (btf, type_id, per_cpu)) not in self._pools:
            step = size + 7 & -8 if per_cpu else 0
            name = f"an allocated {btf.type_name(type_id)}"
            slab = Slab(self._memory, name, size + step * (POSSIBLE_CPUS - 1))
            self._pools[key] = pool = Pool(slab, opaque_fields(btf, type_id))
            pool.type_id, pool.cpu_step = type_id, step
        if site // SLOT >= len(self._by_slot):
            self._by_slot = grown(self._by_slot, u64, 2 * (site // SLOT + 1))
        self._by_slot[site // SLOT] = address = self._pools[key].address
        return address
