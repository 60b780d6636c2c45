"""Which loads go through kernel pointers or maps' addresses, and which accesses go to an arena.

Linux's verifier knows this, and makes such a load give 0 where it would fault. A NULL map value
must still fault, and only a pointer's origin tells the two apart, so this follows origins through
registers, stack slots, calls and callbacks.
"""

from collections import defaultdict
from typing import NamedTuple

from emu.ebpf.isa.decoder import Decoded
from emu.ebpf.isa.image import jump_targets
from emu.ebpf.isa.table import FRAME_POINTER, INTO_ARENA, MAX_FRAME_BYTES, Kind
from emu.ebpf.runtime.code import Code
from emu.ebpf.runtime.links import Links
from emu.instrument.image import Block, Instruction
from emu.instrument.instruction import Flow
from emu.loaders.bpf.specs import ARENA_MAP, Referent

# What a value may be. One that is none of these is a number.
_KERNEL, _TYPED_CONTEXT, _OWN, _ARENA, _MAP, _MAP_OF_MAPS = 1, 2, 4, 8, 16, 32

_SLOTS = range(-MAX_FRAME_BYTES, 0, 8)
_SOURCES = (
    *("bpf_get_current_task_btf", "bpf_task_pt_regs", "bpf_sock_from_file", "bpf_skc_to_"),
    *("bpf_per_cpu_ptr", "bpf_this_cpu_ptr", "bpf_kptr_xchg", "bpf_rdonly_cast"),
    "bpf_cast_to_kern_ctx",
)
_OWN_SOURCES = ("_lookup_elem", "_lookup_percpu_elem", "_storage_get", "_reserve", "_data")
_OWN_OBJECTS = ("bpf_obj_", "bpf_refcount_", "bpf_list_", "bpf_rbtree_", "bpf_cpumask_")
# A callback's first arguments; the caller's own pointer comes next.
_CALLBACKS = {
    "bpf_loop": (0,),
    "bpf_user_ringbuf_drain": (_OWN,),
    "bpf_for_each_map_elem": (_MAP, _OWN, _OWN),
    "bpf_find_vma": (_KERNEL, _KERNEL),
    "bpf_rbtree_add": (_OWN, _OWN),
    "bpf_rbtree_add_impl": (_OWN, _OWN),
}
_DEFERRING = ("bpf_timer_", "bpf_wq_", "bpf_task_work_")  # whose callbacks get a map first


class _Exact(NamedTuple):
    """A place in a function's stack frame, or with no offset the function's address."""

    function: int
    offset: int | None

    def slot(self, displacement: int) -> int | None:
        """Where an access lands, if that is a place that a register can be spilled to."""
        place = 0 if self.offset is None else self.offset + displacement
        return place if place in _SLOTS else None


_Value = int | _Exact
_State = dict[int, _Value]  # registers by number, and the frame's slots by negative offset


def _kinds(value: _Value) -> int:
    return value if isinstance(value, int) else _OWN


def _join(one: _Value, other: _Value) -> _Value:
    return one if one == other or not other else _kinds(one) | _kinds(other) if one else other


class Provenance:
    """Values only ever widen, through a few levels, so each block is visited a few times."""

    def __init__(self, code: Code, links: Links, typed: set[str]) -> None:
        """`typed` names the programs whose contexts hold kernel pointers."""
        self._code, self._links, self._image = code, links, code.image
        self.kernel_loads: set[int] = set()
        self.map_loads: set[int] = set()
        self.arena_accesses: set[int] = set()
        self.context_reads: dict[int, set[int]] = defaultdict(set)  # offsets, by function's pc
        self._externs = {extern.name: extern for extern in code.source.externs}
        # A served program's maps are not described, so any of them may hold maps.
        self._plain_maps = {spec.name for spec in code.source.maps if not spec.inner}
        if typed or self._has_sources() or self._may_read_maps():
            self._solve(typed)

    def _has_sources(self) -> bool:
        if any(extern.section == ".ksyms" for extern in self._externs.values()):
            return True
        if any(spec.type == ARENA_MAP for spec in self._code.source.maps):
            return True
        callees = {ins.callee for each in self._image.routines for ins in each.instructions}
        return any(name and name.startswith((*_SOURCES, "bpf_find_vma")) for name in callees)

    def _may_read_maps(self) -> bool:
        """Not if each goes straight to a helper that gives neither it nor another map back."""
        for pc, reference in self._code.source.references.items():
            if reference.referent is Referent.FUNCTION:
                return True
            if reference.referent is Referent.MAP and (
                reference.name not in self._plain_maps or not self._goes_to_helper(pc)
            ):
                return True
        return False

    def _goes_to_helper(self, pc: int) -> bool:
        ins = self._image.instruction_at(pc)
        if not ins or ins.writes not in (("r1",), ("r2",)):
            return False
        register, pc = ins.writes[0], ins.next_pc
        while (ins := self._image.instruction_at(pc)) and ins.flow is Flow.NEXT:
            if register in ins.reads:
                return False
            pc = ins.next_pc
        return ins is not None and ins.flow in (Flow.HELPER, Flow.TAIL_CALL)

    def _solve(self, typed: set[str]) -> None:
        self._blocks = {b.pc: b for routine in self._image.routines for b in routine.blocks}
        self._states: dict[int, _State] = {}
        self._shared: dict[object, _Value] = {}  # results, and slots that other functions reach
        self._readers: dict[object, set[int]] = defaultdict(set)
        self._pending: dict[int, None] = {}
        for name, function in self._code.functions.items():
            if name in self._code.entry_points:
                self._enter(function.pc, [_TYPED_CONTEXT if name in typed else _OWN])
        self._settle()
        for pc in {function.pc for function in self._code.functions.values()} - self._states.keys():
            self._enter(pc, [])  # no call names it, as with an exception's callback
        self._settle()

    def _settle(self) -> None:
        while self._pending:
            batch, self._pending = sorted(self._pending), {}
            for pc in batch:
                self._pending.pop(pc, None)
                self._visit(self._blocks[pc])

    def _enter(self, pc: int, arguments: list[_Value]) -> None:
        self._flow(pc, {**dict(enumerate(arguments, 1)), FRAME_POINTER: _Exact(pc, 0)})

    def _flow(self, pc: int, state: _State) -> None:
        if pc not in self._blocks:
            return
        old = self._states.get(pc)
        new = {**(old or {})}
        for place, value in state.items():
            if value:
                new[place] = _join(new.get(place, 0), value)
        if new != old:
            self._states[pc], self._pending[pc] = new, None

    def _read_shared(self, key: object) -> _Value:
        self._readers[key].add(self._block)
        return self._shared.get(key, 0)

    def _widen_shared(self, key: object, value: _Value) -> None:
        if (new := _join(old := self._shared.get(key, 0), value)) != old:
            self._shared[key] = new
            self._pending.update(dict.fromkeys(self._readers[key]))

    def _visit(self, block: Block) -> None:
        self._block, self._function = block.pc, block.routine.pc
        state = dict(self._states[block.pc])
        for ins in block.instructions:
            if ins.pc in self._code.problems:
                return
            op = self._links.operation(ins)
            base = state.get(op.dst if op.is_store else op.src, 0)
            if (op.is_load or op.is_store) and _kinds(base) & _ARENA:
                self.arena_accesses.add(ins.pc)
            match op.form.kind:
                case Kind.ARENA_CAST:
                    state[op.dst] = _ARENA if op.imm == INTO_ARENA else 0
                case Kind.ALU:
                    state[op.dst] = _arithmetic(op, state.get(op.dst, 0), state.get(op.src, 0))
                case Kind.CONSTANT:
                    state[op.dst] = self._constant(ins)
                case Kind.LOAD:
                    state[op.dst] = self._load(ins, op, state)
                case Kind.STORE:
                    self._store(op, state)
                case Kind.ARGUMENT:
                    self._argument(op, state)
                case Kind.HELPER | Kind.LOCAL_CALL | Kind.INDIRECT_CALL:
                    state[0] = self._call(ins, [state.pop(number, 0) for number in range(1, 6)])
                case Kind.EXIT:
                    self._widen_shared(self._function, state.get(0, 0))
                case _:
                    state.update((int(name[1:]), 0) for name in op.writes)
        last = block.instructions[-1]
        for target in jump_targets(last):
            self._flow(target, state)
        if last.flow not in (Flow.JUMP, Flow.RETURN):
            self._flow(last.pc + last.size, state)

    def _constant(self, ins: Instruction) -> _Value:
        reference = self._code.source.references.get(ins.pc)
        if reference is None:
            return 0
        if reference.referent is Referent.FUNCTION:
            return _Exact(reference.offset, None)
        if reference.referent is Referent.MAP:
            return _MAP if reference.name in self._plain_maps else _MAP | _MAP_OF_MAPS
        extern = self._externs.get(reference.name)
        return _KERNEL if extern and extern.section == ".ksyms" else _OWN

    def _load(self, ins: Instruction, op: Decoded, state: _State) -> _Value:
        base = state.get(op.src, 0)
        if isinstance(base, int):
            if base & _KERNEL:
                self.kernel_loads.add(ins.pc)
            if base & _MAP:
                self.map_loads.add(ins.pc)
            if base & _TYPED_CONTEXT:
                self.context_reads[self._function].add(op.offset)
            return _KERNEL if base & (_KERNEL | _TYPED_CONTEXT) and op.form.bits == 64 else 0
        if op.form.bits < 64 or (slot := base.slot(op.offset)) is None:
            return 0
        from_others = self._read_shared((base.function, slot, False))
        if base.function == self._function:
            return _join(state.get(slot, 0), from_others)
        return _join(self._read_shared((base.function, slot, True)), from_others)

    def _store(self, op: Decoded, state: _State) -> None:
        base = state.get(op.dst, 0)
        if isinstance(base, int) or (slot := base.slot(op.offset)) is None:
            return
        value = state.get(op.src, 0) if op.form.uses_src and op.form.bits == 64 else 0
        if is_own := base.function == self._function:
            state[slot] = value
        self._widen_shared((base.function, slot, is_own), value)

    def _argument(self, op: Decoded, state: _State) -> None:
        """Those past the fifth are few, so all calls share one value for each."""
        if op.writes:
            state[op.dst] = self._read_shared(("argument", op.offset))
        elif op.form.uses_src:
            self._widen_shared(("argument", -op.offset), state.get(op.src, 0))

    def _call(self, ins: Instruction, arguments: list[_Value]) -> _Value:
        if ins.target is not None:
            self._enter(ins.target, arguments)
            return self._read_shared(ins.target)
        name, first = ins.callee or "", _kinds(arguments[0])
        gives_map = name.startswith(_DEFERRING) if name else first & _MAP  # -O0 names no helper
        for index, value in enumerate(arguments[:4]):
            if isinstance(value, _Exact) and value.offset is None:
                given = [*_CALLBACKS.get(name, ()), arguments[index + 1]]
                self._enter(value.function, [_MAP] if gives_map else given)
        if name in ("bpf_map_lookup_elem", "") and first & _MAP_OF_MAPS:
            return _OWN | _MAP
        if name.startswith(_OWN_OBJECTS):
            return _OWN
        if name.startswith(_SOURCES) or self._returns_struct(name):
            return _KERNEL
        return _OWN if name.endswith(_OWN_SOURCES) else 0

    def _returns_struct(self, name: str) -> bool:
        btf, extern = self._code.source.btf, self._externs.get(name)
        if not (btf and extern and extern.is_function and extern.type_id):
            return False
        target = btf.pointee(btf.return_type(extern.type_id))
        return target is not None and btf.type_name(target.id).startswith(("struct", "union"))


def _arithmetic(op: Decoded, left: _Value, right: _Value) -> _Value:
    form = op.form
    right = right if form.uses_src else 0
    if form.op != "mov" and (_kinds(left) | _kinds(right)) & _ARENA:
        return _ARENA
    if form.bits < 64 or form.op not in ("mov", "add", "sub"):
        return 0
    if form.op == "mov":
        return right
    if isinstance(left, _Exact) and left.offset is not None and not form.uses_src:
        return left._replace(offset=left.offset + (op.imm if form.op == "add" else -op.imm))
    # An index that came from the kernel does not make a map value's address the kernel's.
    both = _kinds(left), _kinds(right)
    return next((kinds for kinds in both if kinds & ~_MAP == _OWN), both[0] | both[1])
