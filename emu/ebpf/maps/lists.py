"""`struct bpf_list_head`: a ring of nodes through the head, kept in guest memory as in Linux."""

from emu.ebpf.runtime.memory import Memory
from emu.jit import compiled

NEXT, PREVIOUS, OWNER = 0, 8, 16  # a head has the first two


@compiled(inline=False)
def end(memory: Memory, head: int, side: int) -> int:
    """The first node for NEXT and the last for PREVIOUS; the head itself if there is none."""
    return memory.read_int(head + side, 8) or head


@compiled(inline=False)
def holds(memory: Memory, head: int, node: int) -> bool:
    return node != head and memory.read_int(node + OWNER, 8) == head


@compiled(inline=False)
def insert(memory: Memory, head: int, node: int, previous: int) -> None:
    following = end(memory, previous, NEXT)
    _join(memory, previous, node)
    _join(memory, node, following)
    memory.write_int(node + OWNER, 8, head)


@compiled(inline=False)
def remove(memory: Memory, head: int, node: int) -> int:
    """The node, or 0 if it is not in this list."""
    if not holds(memory, head, node):
        return 0
    _join(memory, memory.read_int(node + PREVIOUS, 8), memory.read_int(node + NEXT, 8))
    memory.write_int(node + OWNER, 8, 0)
    return node


@compiled(inline=False)
def _join(memory: Memory, first: int, second: int) -> None:
    memory.write_int(first + NEXT, 8, second)
    memory.write_int(second + PREVIOUS, 8, first)
