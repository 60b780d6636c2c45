"""The data that Python shares with the hooks."""

import mmap

from emu.errors import Error
from emu.jit import u64
from emu.jit.language.raw import Struct, address_of

PAGE_BITS = 12
PAGE = 1 << PAGE_BITS
MAX_ADDRESS = 1 << 47
CHUNK_BITS = 25
CHUNK = 1 << CHUNK_BITS
MAX_TOUCHED_BYTES = 1 << 36  # of one address space, counted in whole chunks
NO_RESERVE = 0x4000  # a flag of mmap
MAX_CALL_DEPTH = 1 << 20  # deeper calls run, but are left out of the call stack
# Bits of a page's byte. A GUARDED page is another view of code that unicorn has translated.
READ, WRITE, EXECUTE, MAPPED, VETTED, GUARDED = (1 << n for n in range(6))
SLOT_MASK = (1 << 25) - 1  # a block's place in the table is the low bits of its pc
_PAST_REGISTERS = 0x120  # bytes from the stack pointer's place

# Bits of a block's kind, after those of its ending. One with none needs no work when it is left.
WATCHED, WRITABLE, HAS_EDGE_PROBES, LOADS_SP, COUNTS_EDGES = (16 << n for n in range(5))


class Block(Struct):
    pc: u64  # this and the size are as unicorn reports them
    size: u64
    count: u64  # of instructions
    kind: u64
    last: u64  # the last instruction's pc
    end: u64
    runs: u64  # this and the rest are 0 unless the block is WATCHED
    fell: u64  # times that it was left each way
    jumped: u64
    steps: u64  # pairs of a pc and a program
    on_entry: u64  # each `on_` is a program, or 0
    routine: u64  # the last instruction's
    on_fall: u64
    on_jump: u64
    on_repeat: u64
    on_return: u64  # from the call that ends it


BLOCK_INDEX = {name: index for index, name in enumerate(Block._layout_)}


class Frame(Struct):
    """A call has one, and so has each watched routine that is open in it."""

    caller_sp: u64
    return_pc: u64
    call_pc: u64
    open_routine: u64
    on_exit: u64  # a call's runs only if it returns


class State(Struct):
    current: Block  # the block that is running, or `idle`
    fuel: u64  # instructions left before Python must be asked for more
    granted: u64  # all the fuel that there has been
    table: u64
    edition: u64  # of the table, from 1. It changes whenever a record in it stops being right
    gate: u64  # the edition, or 0 if the running block may leave work for the next one's hook
    step: u64  # the running block's next
    top: Frame  # the innermost
    idle: Block
    last_frame: Frame
    came_from: u64  # the routine that the previous block was in, unless it ended in a call
    left_pc: u64  # the previous block's last instruction
    clock: u64  # instructions so far, at a routine's entry or exit
    has_loaded_sp: u64  # since the last return or indirect jump
    steps_taken: u64  # calls of the hook on each instruction
    call_number: u64  # of the thread's latest system call that a probe watched
    thread_id: u64
    process_id: u64
    turns: u64  # of `rep` instructions, since the start
    halted: u64  # a Python exception is pending
    directory: u64  # the slot of each chunk, in 16 bits
    address_mask: u64
    pages: u64
    memory: u64
    refused_page: u64
    refused_access: u64
    uc: u64
    pc_register: u64
    sp_place: u64  # where unicorn keeps the stack pointer
    call_push: u64  # bytes that a call puts on the stack
    is_reworking: u64  # the next translation is of code that has not changed
    hot: u64  # calls of the block hook after which a translation is reworked
    heat: u64  # where they are counted
    check_exit: u64  # this and the next are unicorn's functions
    start_over: u64
    find_block: u64  # this and the rest are Python functions, for `ask`
    store_restarted: u64
    vet_page: u64
    give_slot: u64
    unguard: u64
    poll: u64
    leap: u64
    build_in: u64


def new_state(sp_place: int) -> State:
    """In the C heap, as unicorn's registers are, for its code to reach both from one address.

    It keeps clear of their places in a page. Where a word shares one with a busy register, the
    processor may confuse their stores, and all code then runs at half the speed.
    """
    room = bytearray(PAGE + State.SIZE)
    start = (sp_place + _PAST_REGISTERS - address_of(room)) % PAGE
    state: State = State.from_buffer(room, start)  # type: ignore[attr-defined]
    state.sp_place = sp_place
    return state


def reserve(size: int) -> mmap.mmap:
    """Zeroed host memory that costs nothing until it is touched."""
    try:
        return mmap.mmap(-1, size, mmap.MAP_PRIVATE | NO_RESERVE)
    except OSError as error:
        raise Error(
            f"cannot reserve address space for the process ({error.strerror}); "
            f"emu needs `ulimit -v` above {MAX_TOUCHED_BYTES >> 30} GiB for each process, "
            "though it uses little of it"
        ) from None
