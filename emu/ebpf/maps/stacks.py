"""Stack traces."""

from emu.ebpf.maps.base import ANY, Definition
from emu.ebpf.maps.flags import STACK_BUILD_ID
from emu.ebpf.maps.hash import Hash
from emu.ebpf.maps.jhash import jhash
from emu.ebpf.runtime.errno import EEXIST, EFAULT, ENOMEM
from emu.ebpf.runtime.memory import Memory
from emu.jit import Array, array, compiled, store, u8, u64

_NO_BUILD_ID = 2  # the status of a frame that holds its plain address


@compiled
def frame_bytes(with_build_ids: bool) -> int:
    """With a build id, it has a status, 20 bytes of id, and then the address."""
    return 32 if with_build_ids else 8


@compiled
def write_frames(out: memoryview, frames: Array[u64], with_build_ids: bool) -> int:
    """As many as fit, over zeros. Gives their size."""
    size, end = frame_bytes(with_build_ids), 0
    for address in frames[: len(out) // size]:
        store(out, end, 4, _NO_BUILD_ID)
        end += size
        store(out, end - 8, 8, address)
    return end


class StackTraces(Hash):
    when_full = -ENOMEM
    _value: memoryview

    def __init__(self, memory: Memory, definition: Definition) -> None:
        super().__init__(memory, definition)
        self._value = array(u8, self.value_size)

    @compiled
    def add(self, frames: Array[u64], *, reuse: bool = False) -> int:
        """The id of a stack, innermost frame first. `reuse` replaces another with that id."""
        with_build_ids, value = self.flags & STACK_BUILD_ID != 0, self._value
        frames = frames[: self.value_size // frame_bytes(with_build_ids)]
        if not frames:
            return -EFAULT
        stack_id = jhash(frames.cast("B")) & (1 << (self.max_entries - 1).bit_length()) - 1
        store(key := memoryview(bytearray(4)), 0, 4, stack_id)
        value[:] = bytes(len(value))
        write_frames(value, frames, with_build_ids)
        if (old := self.lookup(key)) and not reuse and self._memory.backing(old) != value:
            return -EEXIST
        return self.update(key, value, ANY) or stack_id
