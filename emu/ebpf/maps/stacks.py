"""Stack traces."""

import struct
from collections.abc import Sequence

from emu.ebpf.maps.base import ANY, key_at
from emu.ebpf.maps.flags import STACK_BUILD_ID
from emu.ebpf.maps.hash import Hash
from emu.ebpf.maps.jhash import jhash
from emu.ebpf.runtime.errno import EEXIST, EFAULT, ENOMEM

_BUILD_ID_FRAME = struct.Struct("<I20xQ")
_NO_BUILD_ID = 2  # the status of a frame that holds its plain address


class StackTraces(Hash):
    when_full = -ENOMEM

    def add(self, frames: Sequence[int], *, reuse: bool = False) -> int:
        """The id of a stack, innermost frame first. `reuse` replaces another with that id."""
        with_build_ids = self.spec.flags & STACK_BUILD_ID
        frames = frames[: self.value_size // (_BUILD_ID_FRAME.size if with_build_ids else 8)]
        if not frames:
            return -EFAULT
        value = struct.pack(f"<{len(frames)}Q", *frames)
        stack_id = jhash(value) % (1 << (self.max_entries - 1).bit_length())
        if with_build_ids:
            value = b"".join(_BUILD_ID_FRAME.pack(_NO_BUILD_ID, frame) for frame in frames)
        key, value = key_at(stack_id), value.ljust(self.value_size, b"\0")
        if not reuse and self.value(key) not in (None, value):
            return -EEXIST
        return self.update(key, value, ANY) or stack_id
