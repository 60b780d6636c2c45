"""The data that Python shares with hooks_*.ll. Every field is 64 bits wide."""

import ctypes
import mmap
import sys

from emu.errors import Error

PAGE_BITS = 12
PAGE = 1 << PAGE_BITS
MAX_ADDRESS = 1 << 36
MAX_CALL_DEPTH = 1 << 20  # deeper calls run, but are left out of the call stack
READ, WRITE, EXECUTE, MAPPED, VETTED = (1 << n for n in range(5))  # bits of a page's byte
SLOT_MASK = (1 << 25) - 1  # a block's place in the table is the low bits of its pc

STATE_FIELDS = (
    "current",  # the block that is running, or `idle`
    "fuel",  # instructions left before Python must be asked for more
    "table",
    "step",  # the running block's next step: a pc and a program
    "top",  # the innermost frame
    "idle",
    "last_frame",
    "came_from",  # the routine that the previous block was in, unless it ended in a call
    "left_pc",  # the previous block's last instruction
    "turns",  # of `rep` instructions, since the start
    "halted",  # a Python exception is pending
    *("pages", "memory", "refused_page", "refused_access"),
    *("uc", "pc_register", "sp_register"),
    "call_push",  # bytes that a call puts on the stack
    *("argument", "second_argument", "answer"),  # of a call to Python
    *("find_block", "store_restarted", "vet_page", "poll"),  # Python functions
    *("uc_reg_read", "uc_reg_write", "uc_emu_stop"),
    *("PyObject_Vectorcall", "PyLong_FromUnsignedLongLong", "Py_DecRef"),
)

BLOCK_FIELDS = (
    *("pc", "size"),  # as unicorn reports them
    "count",  # of instructions
    "kind",
    "last",  # the last instruction's pc
    "end",
    "runs",  # this and the rest are 0 unless the block is WATCHED
    *("on_entry", "steps"),
    "routine",  # the last instruction's
    *("fell", "jumped", "on_fall", "on_jump"),  # times that it was left each way, and programs
    "on_repeat",
)
BLOCK_INDEX = {name: index for index, name in enumerate(BLOCK_FIELDS)}
# Bits of a block's kind, after those of its ending. One with none needs no work when it is left.
WATCHED, WRITABLE = 16, 32

# A call has a frame, and so has each watched routine that is open in it.
FRAME_FIELDS = ("caller_sp", "return_pc", "call_pc", "open_routine", "on_exit")

# A program is a list of operations. All operands but those in brackets are addresses of words.
OPERATIONS = (
    "end",
    "call",  # [Python function] [n] n arguments, where an odd one is a Python object plus 1
    "record",  # buffer [limit] [drain] [n] n values
    "register",  # result [register]
    "unless",  # condition [bytes to skip if it is 0]
    "enter",  # [routine] [routine whose own jumps do not count] [entry program] [exit program]
    "restart",  # [pc]
    *("load", "add", "sub", "and", "or", "xor", "shl", "shr", "eq", "ne", "lt", "le"),  # result a b
)


class State(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint64) for name in STATE_FIELDS]


class BlockRecord(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint64) for name in BLOCK_FIELDS]


class CallFrame(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint64) for name in FRAME_FIELDS]


def reserve(size: int) -> mmap.mmap:
    """Zeroed host memory that costs nothing until it is touched."""
    no_reserve = 0x4000 if sys.platform == "linux" else 0
    try:
        return mmap.mmap(-1, size, mmap.MAP_PRIVATE | no_reserve)
    except OSError as error:
        raise Error(
            f"cannot reserve address space for the process ({error.strerror}); "
            f"emu needs `ulimit -v` above {MAX_ADDRESS >> 30} GiB, though it uses little of it"
        ) from None


def address_of(buffer: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))
