"""The static shape of guest code: images, routines, traces, blocks and instructions."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from emu.errors import ToolError, UsageError, unknown_name
from emu.instrument.instruction import BRANCH, JUMP, NEXT, Flow, Operand, Operation
from emu.instrument.probes import DELETED, Probeable, attacher
from emu.instrument.read_only import Fixed, ReadOnly

if TYPE_CHECKING:  # a short run needs no analysis
    from emu.instrument.flow.cfg import ControlFlowGraph
    from emu.instrument.flow.effects import Convention
    from emu.instrument.regions import DataType, MapInfo

_by_pc = attrgetter("pc")
_MOST_LOOK_AHEAD = 64
_JUMPS, _CALLS = (JUMP, BRANCH), (Flow.CALL, Flow.HELPER, Flow.TAIL_CALL)
_HOST_CALLS = (Flow.SYSCALL, Flow.HELPER, Flow.TAIL_CALL)
_NEVER_CONTINUES = (Flow.JUMP, Flow.RETURN, Flow.HALT)
_CAN_BE_TAKEN = (Flow.JUMP, Flow.BRANCH, Flow.CALL, Flow.TAIL_CALL, Flow.RETURN)


class SourceLine(NamedTuple):
    file: str
    line: int
    column: int = 0
    text: str = ""  # the line itself, where the object carries it

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Inlined(NamedTuple):
    """A call that the compiler replaced with the function's body."""

    name: str
    call: SourceLine | None  # where the call stood
    definition: SourceLine | None


class Section(NamedTuple):
    name: str
    pc: int
    size: int


class Syscall(NamedTuple):
    """A system call or helper. Each parameter is a word for its kind of value."""

    name: str
    parameters: tuple[str, ...]


class Architecture(NamedTuple):
    """What tools and analyses need to know of an ISA and its calling convention."""

    name: str
    registers: tuple[str, ...]  # the storage that counts towards register pressure
    readable_registers: frozenset[str] = frozenset()  # what `Arg.reg` accepts
    argument_registers: tuple[str, ...] = ()
    return_registers: tuple[str, ...] = ()
    saved_registers: tuple[str, ...] = ()
    stack_pointer: str | None = None
    function_args: int = 0  # how many `Arg.function_arg` can reach
    has_threads: bool = False  # and processes and signals
    has_values: bool = True  # whether every run has registers and memory; a shader's walk has none
    lanes: int = 1  # how many threads run each instruction together
    calls_save_registers: bool = False  # the call itself saves them, not the callee's code
    calls_by_number: bool = False  # an indirect call's first operand may be a helper's number
    frame_size: int = 0  # where each call gets a stack of its own, its bytes
    routines_nest: bool = False  # each entry has its exit, and the last exit ends the invocation
    registers_start_undefined: bool = False  # so a first partial write keeps nothing alive
    counts_blocks: bool = False  # the engine does so unasked, and has a clock for analyses
    finds_code: bool = False  # as it runs, so that control may go anywhere
    has_clauses: bool = False  # `details` has each instruction's "clause" and "mask_depth"
    halves: tuple[tuple[str, str], ...] = ()  # pairs in `registers` that count as one
    slot_size: int = 0  # where dumps number a section's slots of this size, rather than its bytes
    syscalls: Callable[[int], Syscall | None] = lambda number: None
    vector_registers: Mapping[str, int] = {}  # the bytes of each that `context.vector` gives
    # Why other code of the same size cannot run in an instruction's place.
    replacement_refusal: Callable[[Instruction, bytes], str | None] = lambda ins, code: None

    def host_call(self, ins: Instruction, number: int) -> tuple[str, int]:
        """The name of a helper or system call, and how many arguments it takes."""
        if ins.callee:
            return ins.callee, len(ins.reads)
        known = self.syscalls(number)
        return (known.name, len(known.parameters)) if known else (f"syscall_{number}", 6)


class Declarations:
    """An image's maps and types. This base serves one that has none."""

    maps: Mapping[str, MapInfo] = {}

    def find_type(self, name: str) -> DataType:
        raise UsageError(unknown_name("type", name, ()))


class Instruction(Probeable):
    """An operation at an address. A direct jump or call has a `target`; a call, a `callee`."""

    __slots__ = ("callee", "operation", "pc", "raw", "routine", "target")

    def __init__(
        self,
        routine: Routine,
        pc: int,
        raw: bytes,
        operation: Operation,
        target: int | None = None,
        callee: str | None = None,
    ) -> None:
        self.routine, self.pc, self.raw, self.operation = routine, pc, raw, operation
        self.target, self.callee = target, callee

    @property
    def size(self) -> int:
        return len(self.raw)

    @property
    def next_pc(self) -> int:
        return self.pc + len(self.raw)

    @property
    def mnemonic(self) -> str:
        return self.operation.mnemonic

    @property
    def text(self) -> str:
        return self.operation.text

    @property
    def raw_text(self) -> str:
        return self.operation.raw_text or self.operation.text

    @property
    def operands(self) -> tuple[Operand, ...]:
        """Those that its text shows, in that order."""
        return tuple(
            operand._replace(value=self.target or 0) if operand.kind == "target" else operand
            for operand in self.operation.list_operands()
        )

    @property
    def reads(self) -> tuple[str, ...]:
        return self.operation.reads

    @property
    def writes(self) -> tuple[str, ...]:
        return self.operation.writes

    @property
    def kills(self) -> tuple[str, ...]:
        """The part of `writes` that is overwritten wholly and always."""
        return self.operation.kills

    @property
    def clobbers(self) -> tuple[str, ...]:
        """Registers left undefined."""
        return self.operation.clobbers

    @property
    def known(self) -> bool:
        """Whether its effects are established. If not, it may read anything."""
        return self.operation.known

    @property
    def details(self) -> Mapping[str, Any]:
        return self.operation.details

    @property
    def flow(self) -> Flow:
        return self.operation.flow

    @property
    def is_branch(self) -> bool:
        """A jump, conditional or not. Calls and returns are not branches."""
        return self.operation.flow in _JUMPS

    @property
    def is_conditional(self) -> bool:
        return self.operation.flow is BRANCH

    @property
    def is_call(self) -> bool:
        return self.operation.flow in _CALLS

    @property
    def is_tail_call(self) -> bool:
        return self.operation.flow is Flow.TAIL_CALL

    @property
    def is_syscall(self) -> bool:
        """A call that the host answers: a system call, a helper or a kfunc."""
        return self.operation.flow in _HOST_CALLS

    @property
    def may_be_syscall(self) -> bool:
        """It is one, or it calls through a register that may hold a helper's number."""
        is_indirect = self.operation.flow is Flow.CALL and self.target is None
        return self.is_syscall or (is_indirect and self.routine.image.architecture.calls_by_number)

    @property
    def is_return(self) -> bool:
        return self.operation.flow is Flow.RETURN

    @property
    def is_load(self) -> bool:
        return self.operation.is_load

    @property
    def is_store(self) -> bool:
        return self.operation.is_store

    @property
    def is_predicated(self) -> bool:
        return self.operation.is_predicated

    @property
    def continues(self) -> bool:
        """Whether control can go on at `next_pc`, at once or when a call returns."""
        return self.operation.flow not in _NEVER_CONTINUES

    @property
    def can_be_taken(self) -> bool:
        """Whether TAKEN_BRANCH can fire on it."""
        return self.operation.flow in _CAN_BE_TAKEN

    @property
    def source(self) -> SourceLine | None:
        return self.routine.image.source_at(self.pc)

    @property
    def inlined(self) -> tuple[Inlined, ...]:
        """The inlined calls that it is inside, the innermost first."""
        return self.routine.image.inlined_at(self.pc)

    @property
    def function(self) -> str:
        """The function that holds it in the source."""
        return calls[0].name if (calls := self.inlined) else self.routine.name

    def leads_to(self, taken: bool) -> Instruction | None:
        """Where one side of a branch goes: the first instruction of another line, or a choice."""
        image, own = self.routine.image, self.source
        pc = self.target if taken else self.next_pc
        for _ in range(_MOST_LOOK_AHEAD):
            ins = None if pc is None else image.instruction_at(pc)
            if ins is None or own is None or ins.is_conditional:
                break
            if (line := ins.source) and line[:2] != own[:2]:
                break
            if ins.flow is not JUMP and not ins.continues:
                break
            pc = ins.target if ins.flow is JUMP else ins.next_pc
        return ins

    def delete(self) -> None:
        """Go on to the next instruction instead of running this one."""
        attacher().edit(self, DELETED)

    def replace(self, code: bytes) -> None:
        """Run this machine code, which has the same size, in its place."""
        if not isinstance(code, bytes | bytearray) or not code:
            raise ToolError(f"replace takes machine code as bytes, not {code!r}")
        attacher().edit(self, bytes(code))

    # A guest overrides the rest for listings.

    @property
    def symbol(self) -> str | None:
        """The map, global or other named thing that it refers to."""
        return self.callee

    @property
    def comment(self) -> str:
        """What it does, in a few words."""
        return ""

    @property
    def clean_text(self) -> str:
        """A spelling that the ISA's assembler turns back into the same bytes."""
        return self.text

    def text_with_label(self, label: str) -> str:
        """`clean_text` with `label` in the place of `target`."""
        return self.clean_text

    def __repr__(self) -> str:
        return f"<Instruction {self.pc:#x}: {self.text}>"


class Block(Probeable, Fixed):
    """Instructions with one entry and one exit."""

    __slots__ = ("instructions", "pc")
    instructions: Sequence[Instruction]
    pc: int

    def __init__(self, instructions: Sequence[Instruction]) -> None:
        object.__setattr__(self, "instructions", ReadOnly(instructions))
        object.__setattr__(self, "pc", instructions[0].pc)

    @property
    def routine(self) -> Routine:
        return self.instructions[0].routine

    @property
    def size(self) -> int:
        return self.instructions[-1].next_pc - self.pc

    def __repr__(self) -> str:
        return f"<Block {self.pc:#x}, {len(self.instructions)} instructions>"


class Trace(Probeable, Fixed):
    """A chain of blocks with one entry and several exits."""

    __slots__ = ("blocks", "pc")
    blocks: Sequence[Block]
    pc: int

    def __init__(self, blocks: Sequence[Block]) -> None:
        object.__setattr__(self, "blocks", ReadOnly(blocks))
        object.__setattr__(self, "pc", blocks[0].pc)

    @property
    def routine(self) -> Routine:
        return self.blocks[0].routine

    @property
    def instructions(self) -> list[Instruction]:
        return [ins for block in self.blocks for ins in block.instructions]

    def __repr__(self) -> str:
        return f"<Trace {self.pc:#x}, {len(self.blocks)} blocks>"


class Routine(Probeable):
    """A function. `decode` gives its instructions in address order, when they are first wanted."""

    implementations: Sequence[Routine] = ()  # those that an IFUNC chooses from

    cases: Sequence[int] = ()  # where its jump tables lead; decoding it sets them

    def __init__(
        self,
        image: Image,
        name: str,
        pc: int,
        size: int,
        decode: Callable[[Routine], Sequence[Instruction]],
        aliases: tuple[str, ...] = (),
    ) -> None:
        self.image, self.name, self.pc, self.size = image, name, pc, size
        self.aliases, self._decode = aliases, decode

    @cached_property
    def instructions(self) -> Sequence[Instruction]:
        return ReadOnly(self._decode(self))

    def outline(self) -> tuple[list[int], list[int]]:
        """The pcs of its instructions and of its conditional branches. It may spare decoding."""
        code = self.instructions
        return [ins.pc for ins in code], [ins.pc for ins in code if ins.is_conditional]

    @contextmanager
    def briefly(self) -> Iterator[Sequence[Instruction]]:
        """Its instructions, which are not kept afterwards unless they were already."""
        known = {*vars(self)}
        try:
            yield self.instructions
        finally:
            if "instructions" not in known:
                for name in ("instructions", "blocks", "traces", "cfg"):
                    vars(self).pop(name, None)

    @cached_property
    def jump_targets(self) -> frozenset[int]:
        jumps = [ins for ins in self.instructions if ins.operation.flow in _JUMPS]
        return frozenset((*(ins.target for ins in jumps if ins.target is not None), *self.cases))

    @cached_property
    def blocks(self) -> Sequence[Block]:
        """Textbook blocks that also end at calls."""
        code, targets = self.instructions, self.jump_targets
        starts = [
            n
            for n, ins in enumerate(code)
            if not n or ins.pc in targets or code[n - 1].operation.flow is not NEXT
        ]
        return ReadOnly([Block(code[start:end]) for start, end in pairwise([*starts, len(code)])])

    @cached_property
    def traces(self) -> Sequence[Trace]:
        """A partition of the blocks: a trace goes on past a conditional jump that is not taken."""
        chains: list[list[Block]] = []
        for block in self.blocks:
            after_branch = chains and chains[-1][-1].instructions[-1].is_conditional
            if after_branch and block.pc not in self.jump_targets:
                chains[-1].append(block)
            else:
                chains.append([block])
        return ReadOnly(map(Trace, chains))

    @cached_property
    def cfg(self) -> ControlFlowGraph[Block, Instruction]:
        from emu.instrument.flow.cfg import ControlFlowGraph

        return ControlFlowGraph({b: b.instructions for b in self.blocks}, self.image._convention)

    @property
    def source(self) -> SourceLine | None:
        return self.image.source_at(self.pc)

    def __repr__(self) -> str:
        return f"<Routine {self.name} at {self.pc:#x}>"


class Image:
    """One file's code. `base` is what loading added to the file's own addresses."""

    is_from_file = True  # rather than handed over by a running command
    has_lines = True  # if not, no instruction has a source or is inlined

    def __init__(
        self,
        name: str,
        architecture: Architecture,
        sections: Sequence[Section] = (),
        source_at: Callable[[int], SourceLine | None] = lambda pc: None,
        base: int = 0,
        is_main: bool = True,
    ) -> None:
        self.name, self.architecture, self.sections = name, architecture, sections
        self.source_at, self.base, self.is_main = source_at, base, is_main
        self.routines: Sequence[Routine] = ()
        self.inlined_at: Callable[[int], tuple[Inlined, ...]] = lambda pc: ()
        # False where an instruction may only have the line of the one before it in the file.
        self.starts_line: Callable[[int], bool] = lambda pc: True
        self.read_declarations: Callable[[], Declarations] = Declarations

    def set_routines(self, routines: Iterable[Routine]) -> None:
        """Finish building the image; routines must not overlap."""
        self.routines = ReadOnly(sorted(routines, key=_by_pc))
        vars(self).pop("_starts", None)

    @property
    def isa(self) -> str:
        return self.architecture.name

    @property
    def saved_registers(self) -> tuple[str, ...]:
        return self.architecture.saved_registers

    @cached_property
    def addresses(self) -> range:
        """Where the file lies in the guest."""
        return range(max((section.pc + section.size for section in self.sections), default=0))

    @property
    def instructions(self) -> Iterator[Instruction]:
        return (ins for routine in self.routines for ins in routine.instructions)

    @property
    def maps(self) -> Mapping[str, MapInfo]:
        return self._declarations.maps

    def find_type(self, name: str) -> DataType:
        return self._declarations.find_type(name)

    @cached_property
    def _declarations(self) -> Declarations:
        return self.read_declarations()

    def find_routine(self, name: str) -> Routine | None:
        return next((r for r in self.routines if name == r.name or name in r.aliases), None)

    def routine_at(self, pc: int) -> Routine | None:
        """The routine that holds `pc`."""
        index = bisect_right(self._starts, pc) - 1
        if index >= 0 and pc < (routine := self.routines[index]).pc + routine.size:
            return routine
        return None

    @cached_property
    def _starts(self) -> list[int]:
        return [routine.pc for routine in self.routines]

    def instruction_at(self, pc: int) -> Instruction | None:
        """The instruction that starts at `pc`."""
        routine = self.routine_at(pc)
        instructions = routine.instructions if routine else ()
        index = bisect_left(instructions, pc, key=_by_pc)
        if index < len(instructions) and instructions[index].pc == pc:
            return instructions[index]
        return None

    @cached_property
    def _convention(self) -> Convention:
        """One for all its routines, so that they share their callees' summaries."""
        from emu.instrument.flow.effects import Convention

        return Convention(self.architecture, self._graph_at)

    def _graph_at(self, pc: int) -> ControlFlowGraph[Block, Instruction] | None:
        routine = self.routine_at(pc)
        return routine.cfg if routine and routine.pc == pc else None

    def __repr__(self) -> str:
        return f"<Image {self.name} ({self.isa})>"
