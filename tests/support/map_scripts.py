"""Random lists of operations for tests/fixtures/kernel/maps_script.bpf.c."""

import struct

from emu.ebpf.maps.kinds import POSSIBLE_CPUS

LOOKUP, UPDATE, DELETE, INCREMENT = range(4)

# Each map, and how many different keys to use on it.
KEYS = {
    **dict.fromkeys(("hash", "lean_hash", "cpu_hash", "array", "cpu_array"), 14),
    "tiny_lru": 5,
    "lru": 30,
    "big_lru": 1500,
    "split_lru": 20,
    "cpu_lru": 30,
    **dict.fromkeys(("trie", "queue", "stack", "bloom"), 16),
}


def case(name, random, packets, operations):
    def operation():
        weights = (9, 1, 0, 0) if name == "bloom" else (4, 8, 1 if "lru" in name else 3, 1)
        (code,) = random.choices((LOOKUP, UPDATE, DELETE, INCREMENT), weights)
        flags = random.choice((0,) * 8 + (1, 1, 2, 2, 3, 4, 8))
        key = struct.pack("<2I", random.randrange(KEYS[name]), 0)
        if name == "trie":
            address = bytes(random.choice((10, 10, 10, 11, 138)) for _ in range(4))
            key = struct.pack("<I", random.choice((0, 1, 7, 8, 8, 15, 16, 32, 32, 33))) + address
        return struct.pack("<2BHI", code, flags, 0, random.randrange(200)) + key

    frames = [b"".join(operation() for _ in range(operations)).hex() for _ in range(packets)]
    cpus = {"cpus": POSSIBLE_CPUS} if "lru" in name else {}
    return {"prog": f"on_{name}_map", "packets": frames, **cpus}
