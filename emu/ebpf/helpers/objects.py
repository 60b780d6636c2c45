"""Allocated objects, and the lists and trees that hold them.

Most of these kfuncs also have an older name that ends in `_impl`, with arguments that are ignored.
"""

from emu.ebpf.helpers.calls import HostCalls
from emu.ebpf.helpers.registry import helper
from emu.ebpf.maps import lists
from emu.ebpf.maps.heap import Heap
from emu.ebpf.maps.lists import NEXT, PREVIOUS
from emu.ebpf.maps.trees import DEEPEST, LEFT, OWNER, RIGHT, Trees, damaged
from emu.ebpf.runtime import cells
from emu.ebpf.runtime.errno import EINVAL
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Memory
from emu.jit import compiled


@helper("bpf_obj_new", "bpf_obj_new_impl", needs_position=True)
@compiled
def new(run: Invocation, heap: Heap, type_id: int) -> int:
    return heap.new_of_type(run.cells[cells.SITE], type_id, False)


@helper("bpf_percpu_obj_new", "bpf_percpu_obj_new_impl", needs_position=True)
@compiled
def new_per_cpu(run: Invocation, heap: Heap, type_id: int) -> int:
    return heap.new_of_type(run.cells[cells.SITE], type_id, True)


@helper("bpf_obj_drop", "bpf_obj_drop_impl", "bpf_percpu_obj_drop", "bpf_percpu_obj_drop_impl")
@helper("bpf_cpumask_release")
@compiled
def drop(heap: Heap, address: int) -> int:
    heap.drop(address)
    return 0


@helper("bpf_refcount_acquire", "bpf_refcount_acquire_impl", "bpf_cpumask_acquire")
@compiled
def acquire(heap: Heap, address: int) -> int:
    return heap.acquire(address)


@helper("bpf_list_add", "bpf_list_add_impl")
@compiled
def add_after(memory: Memory, heap: Heap, head: int, node: int, previous: int) -> int:
    """A node that cannot be added costs the caller its share of the object."""
    is_placed = previous == head or lists.holds(memory, head, previous)
    if not is_placed or memory.read_int(node + lists.OWNER, 8):
        heap.drop(node)
        return -EINVAL
    lists.insert(memory, head, node, previous)
    return 0


@helper("bpf_list_push_front", "bpf_list_push_front_impl")
@compiled
def push_front(memory: Memory, heap: Heap, head: int, node: int) -> int:
    return add_after(memory, heap, head, node, head)


@helper("bpf_list_push_back", "bpf_list_push_back_impl")
@compiled
def push_back(memory: Memory, heap: Heap, head: int, node: int) -> int:
    return add_after(memory, heap, head, node, lists.end(memory, head, PREVIOUS))


@helper("bpf_list_front")
@compiled
def front(memory: Memory, head: int) -> int:
    node = lists.end(memory, head, NEXT)
    return 0 if node == head else node


@helper("bpf_list_back")
@compiled
def back(memory: Memory, head: int) -> int:
    node = lists.end(memory, head, PREVIOUS)
    return 0 if node == head else node


@helper("bpf_list_pop_front")
@compiled
def pop_front(memory: Memory, head: int) -> int:
    return lists.remove(memory, head, lists.end(memory, head, NEXT))


@helper("bpf_list_pop_back")
@compiled
def pop_back(memory: Memory, head: int) -> int:
    return lists.remove(memory, head, lists.end(memory, head, PREVIOUS))


@helper("bpf_list_del")
@compiled
def delete(memory: Memory, head: int, node: int) -> int:
    return lists.remove(memory, head, node)


@helper("bpf_list_is_first")
@compiled
def is_first(memory: Memory, head: int, node: int) -> int:
    return int(front(memory, head) == node)


@helper("bpf_list_is_last")
@compiled
def is_last(memory: Memory, head: int, node: int) -> int:
    return int(back(memory, head) == node)


@helper("bpf_list_empty")
@compiled
def is_empty(memory: Memory, head: int) -> int:
    return int(not front(memory, head))


@helper("bpf_rbtree_add", "bpf_rbtree_add_impl", needs_position=True)
@compiled
def tree_add(trees: Trees, heap: Heap, calls: HostCalls, root: int, node: int, less: int) -> int:
    if trees.word(node, OWNER):
        heap.drop(node)
        return -EINVAL
    parent, side, below = 0, LEFT, trees.word(root, 0)
    for _ in range(DEEPEST):
        if not below:
            trees.insert(root, node, parent, side)
            return 0
        side = LEFT if calls.call_back(less, node, below) else RIGHT
        parent, below = below, trees.word(below, side)
    raise damaged()


@helper("bpf_rbtree_remove")
@compiled
def tree_remove(trees: Trees, root: int, node: int) -> int:
    return trees.remove(root, node)


@helper("bpf_rbtree_first")
@compiled
def tree_first(trees: Trees, root: int) -> int:
    return trees.leftmost(trees.word(root, 0))


@helper("bpf_rbtree_root")
@compiled
def tree_top(trees: Trees, root: int) -> int:
    return trees.word(root, 0)


@helper("bpf_rbtree_left")
@compiled
def tree_left(trees: Trees, root: int, node: int) -> int:
    return trees.word(node, LEFT) if trees.word(node, OWNER) == root else 0


@helper("bpf_rbtree_right")
@compiled
def tree_right(trees: Trees, root: int, node: int) -> int:
    return trees.word(node, RIGHT) if trees.word(node, OWNER) == root else 0
