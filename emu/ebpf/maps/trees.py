"""`struct bpf_rb_root`: a red-black tree in guest memory.

Programs can walk it, so it takes the shapes that Linux's does. A root's first word is its top node.
"""

from emu.ebpf.runtime.memory import Memory
from emu.errors import Fault
from emu.jit import Record, compiled

# A node's words. The first has the parent, with the lowest bit set in a red node.
_PARENT, RIGHT, LEFT, OWNER = 0, 8, 16, 24
_OTHER = RIGHT + LEFT  # less one side, it is the other
_RED = 1
DEEPEST = 128  # only a tree whose nodes a program has overwritten is deeper


class Trees(Record):
    _memory: Memory

    def __init__(self, memory: Memory) -> None:
        self._memory = memory

    @compiled(inline=False)
    def word(self, node: int, field: int) -> int:
        return self._memory.read_int(node + field, 8)

    @compiled(inline=False)
    def leftmost(self, node: int) -> int:
        for _ in range(DEEPEST):
            if not node or not (left := self.word(node, LEFT)):
                return node
            node = left
        raise damaged()

    @compiled(inline=False)
    def insert(self, root: int, node: int, parent: int, side: int) -> None:
        """As a leaf on that side of `parent`, or with no parent as the top."""
        self._memory.view(node, OWNER, write=True)[:] = bytes(OWNER)
        self._put(node, OWNER, root)
        self._put(node, _PARENT, parent | _RED)
        self._put(parent or root, side if parent else 0, node)
        for _ in range(DEEPEST):
            if not self._is_red(parent := self._parent(node)):
                self._paint(self.word(root, 0), False)
                return
            elder = self._parent(parent)
            side = self._side(elder, parent)
            self._paint(elder, True)
            if self._is_red(uncle := self.word(elder, _OTHER - side)):
                self._paint(parent, False)
                self._paint(uncle, False)
                node = elder
                continue
            if self._side(parent, node) != side:
                self._rotate(root, parent, side)
                node, parent = parent, node
            self._paint(parent, False)
            self._rotate(root, elder, _OTHER - side)
        raise damaged()

    @compiled(inline=False)
    def remove(self, root: int, node: int) -> int:
        """The node, or 0 if it is not in this tree."""
        if not node or self.word(node, OWNER) != root:
            return 0
        left, right = self.word(node, LEFT), self.word(node, RIGHT)
        # A node with two children gives its place to the next one, whose own place is the gap.
        gone = self.leftmost(right) if left and right else node
        child = self.word(gone, LEFT) or self.word(gone, RIGHT)
        parent, was_red = self._parent(gone), self._is_red(gone)
        self._replace(root, gone, child)
        if gone != node:
            self._paint(gone, self._is_red(node))
            self._replace(root, node, gone)
            self._adopt(gone, LEFT, self.word(node, LEFT))
            self._adopt(gone, RIGHT, self.word(node, RIGHT))
            parent = gone if parent == node else parent
        if not was_red:
            self._refill(root, child, parent)
        self._put(node, OWNER, 0)
        return node

    @compiled(inline=False)
    def _refill(self, root: int, node: int, parent: int) -> None:
        """The paths through `node`, which may be a gap, lack one black node."""
        for _ in range(DEEPEST):
            if not parent or self._is_red(node):
                self._paint(node, False)
                return
            side = self._side(parent, node)
            if self._is_red(sibling := self.word(parent, _OTHER - side)):
                self._paint(sibling, False)
                self._paint(parent, True)
                self._rotate(root, parent, side)
                sibling = self.word(parent, _OTHER - side)
            near, far = self.word(sibling, side), self.word(sibling, _OTHER - side)
            if not self._is_red(near) and not self._is_red(far):
                self._paint(sibling, True)
                node, parent = parent, self._parent(parent)
                continue
            if not self._is_red(far):
                self._rotate(root, sibling, _OTHER - side)
                sibling, far = near, sibling
            self._paint(sibling, self._is_red(parent))
            self._paint(parent, False)
            self._paint(far, False)
            self._rotate(root, parent, side)
            return
        raise damaged()

    @compiled(inline=False)
    def _rotate(self, root: int, node: int, side: int) -> None:
        """`node` goes down on that side, and its child from the other takes its place."""
        child = self.word(node, _OTHER - side)
        self._replace(root, node, child)
        self._adopt(node, _OTHER - side, self.word(child, side))
        self._adopt(child, side, node)

    @compiled(inline=False)
    def _replace(self, root: int, old: int, new: int) -> None:
        if parent := self._parent(old):
            self._adopt(parent, self._side(parent, old), new)
        else:
            self._put(root, 0, new)
            self._set_parent(new, 0)

    @compiled(inline=False)
    def _adopt(self, parent: int, side: int, child: int) -> None:
        self._put(parent, side, child)
        self._set_parent(child, parent)

    @compiled(inline=False)
    def _set_parent(self, node: int, parent: int) -> None:
        if node:
            self._put(node, _PARENT, parent | self.word(node, _PARENT) & _RED)

    @compiled(inline=False)
    def _paint(self, node: int, red: bool) -> None:
        if node:
            self._put(node, _PARENT, self._parent(node) | (_RED if red else 0))

    @compiled(inline=False)
    def _side(self, parent: int, child: int) -> int:
        return LEFT if self.word(parent, LEFT) == child else RIGHT

    @compiled(inline=False)
    def _parent(self, node: int) -> int:
        return self.word(node, _PARENT) & ~_RED

    @compiled(inline=False)
    def _is_red(self, node: int) -> bool:
        return node != 0 and self.word(node, _PARENT) & _RED != 0

    @compiled(inline=False)
    def _put(self, node: int, field: int, value: int) -> None:
        self._memory.write_int(node + field, 8, value)


def damaged() -> Fault:
    return Fault("the nodes of this tree have been overwritten", kind="helper")
