"""Sets of CPUs. `objects` has the kfuncs that acquire and release one."""

from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32
from emu.ebpf.maps.flags import POSSIBLE_CPUS
from emu.ebpf.maps.heap import Heap, Pool
from emu.ebpf.maps.opaque import REFCOUNT, OpaqueField
from emu.ebpf.maps.slab import Slab
from emu.ebpf.runtime.errno import EACCES, EINVAL
from emu.ebpf.runtime.memory import Memory
from emu.jit import Record, compiled

_ALL = (1 << POSSIBLE_CPUS) - 1
_MASK_BYTES = 1024  # a distribution's kernel has room for 8,192 CPUs


class _Masks(Record):
    memory: Memory
    heap: Heap
    pool: Pool

    def __init__(self, memory: Memory, heap: Heap) -> None:
        slab = Slab(memory, "a struct bpf_cpumask", _MASK_BYTES + 8)
        self.memory, self.heap = memory, heap
        self.pool = Pool(slab, [OpaqueField(REFCOUNT, _MASK_BYTES, _MASK_BYTES + 4)])

    @compiled(inline=False)
    def get(self, mask: int) -> int:
        """A task whose `cpus_ptr` has not been set may run on every CPU."""
        return self.memory.read_int(mask, 8) & _ALL if mask else _ALL

    @compiled(inline=False)
    def put(self, mask: int, cpus: int) -> int:
        self.memory.write_int(mask, 8, cpus)
        return int(cpus != 0)


@compiled
def _bit(cpu: int) -> int:
    return 1 << (cpu & U32) if cpu & U32 < POSSIBLE_CPUS else 0


@compiled
def _first(cpus: int) -> int:
    return (cpus & -cpus).bit_length() - 1 if cpus else POSSIBLE_CPUS


@helper("bpf_cpumask_create")
@compiled
def create(masks: _Masks) -> int:
    return masks.heap.new(masks.pool)


@helper("bpf_cpumask_first", "bpf_cpumask_any_distribute")
@compiled
def first(masks: _Masks, mask: int) -> int:
    return _first(masks.get(mask))


@helper("bpf_cpumask_first_zero")
@compiled
def first_zero(masks: _Masks, mask: int) -> int:
    return _first(masks.get(mask) ^ _ALL)


@helper("bpf_cpumask_first_and", "bpf_cpumask_any_and_distribute")
@compiled
def first_of_both(masks: _Masks, one: int, other: int) -> int:
    return _first(masks.get(one) & masks.get(other))


@helper("bpf_cpumask_test_cpu")
@compiled
def has(masks: _Masks, cpu: int, mask: int) -> int:
    return int(masks.get(mask) & _bit(cpu) != 0)


@helper("bpf_cpumask_set_cpu", "bpf_cpumask_test_and_set_cpu")
@compiled
def add(masks: _Masks, cpu: int, mask: int) -> int:
    had = has(masks, cpu, mask)
    masks.put(mask, masks.get(mask) | _bit(cpu))
    return had


@helper("bpf_cpumask_clear_cpu", "bpf_cpumask_test_and_clear_cpu")
@compiled
def remove(masks: _Masks, cpu: int, mask: int) -> int:
    had = has(masks, cpu, mask)
    masks.put(mask, masks.get(mask) & ~_bit(cpu))
    return had


@helper("bpf_cpumask_setall")
@compiled
def fill(masks: _Masks, mask: int) -> int:
    return masks.put(mask, _ALL)


@helper("bpf_cpumask_clear")
@compiled
def clear(masks: _Masks, mask: int) -> int:
    return masks.put(mask, 0)


@helper("bpf_cpumask_copy")
@compiled
def copy(masks: _Masks, into: int, mask: int) -> int:
    return masks.put(into, masks.get(mask))


@helper("bpf_cpumask_and")
@compiled
def both(masks: _Masks, into: int, one: int, other: int) -> int:
    return masks.put(into, masks.get(one) & masks.get(other))


@helper("bpf_cpumask_or")
@compiled
def either(masks: _Masks, into: int, one: int, other: int) -> int:
    return masks.put(into, masks.get(one) | masks.get(other))


@helper("bpf_cpumask_xor")
@compiled
def only_one(masks: _Masks, into: int, one: int, other: int) -> int:
    return masks.put(into, masks.get(one) ^ masks.get(other))


@helper("bpf_cpumask_equal")
@compiled
def are_equal(masks: _Masks, one: int, other: int) -> int:
    return int(masks.get(one) == masks.get(other))


@helper("bpf_cpumask_intersects")
@compiled
def intersect(masks: _Masks, one: int, other: int) -> int:
    return int(masks.get(one) & masks.get(other) != 0)


@helper("bpf_cpumask_subset")
@compiled
def is_subset(masks: _Masks, one: int, other: int) -> int:
    return int(not masks.get(one) & ~masks.get(other))


@helper("bpf_cpumask_empty")
@compiled
def is_empty(masks: _Masks, mask: int) -> int:
    return int(not masks.get(mask))


@helper("bpf_cpumask_full")
@compiled
def is_full(masks: _Masks, mask: int) -> int:
    return int(masks.get(mask) == _ALL)


@helper("bpf_cpumask_weight")
@compiled
def weight(masks: _Masks, mask: int) -> int:
    return masks.get(mask).bit_count()


@helper("bpf_cpumask_populate")
@compiled
def populate(masks: _Masks, mask: int, source: int, size: int) -> int:
    if size < 8:
        return -EACCES
    if source % 8:
        return -EINVAL
    masks.put(mask, masks.memory.read_int(source, 8))
    return 0
