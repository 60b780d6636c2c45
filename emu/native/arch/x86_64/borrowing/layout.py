"""Unicorn's registers as they lie in its memory, and its own functions that work on them."""

# mypy: disable-error-code="empty-body"

from emu.jit import u32, u64
from emu.jit.language.raw import external
from emu.native.arch.cpu import library

# Places in `env`, which starts with the general registers.
RIP, FLAGS, FLAGS_RULE, PRIVILEGE, FS_BASE, GS_BASE = 128, 152, 168, 176, 288, 312
X87_TOP, X87_STATUS, X87_CONTROL, X87_EMPTY, X87_REGISTERS = 604, 608, 610, 612, 624
MXCSR, XMM, XMM_STRIDE = 816, 824, 64
# Unicorn saves the rest with its registers, and has no use for them. Its SSE instructions would
# overwrite upper halves that lay beside the lower ones.
UPPER_HALVES, SPLICER, ZERO, X87_IMAGE, OPERAND = 2944, 3200, 3208, 3264, 3392

PLAIN_FLAGS = 1  # the rule when FLAGS needs no working out
STATUS_FLAGS, EXCEPTIONS = 0x8D5, 0x3F
PROTECTION_FAULT, X87_FAULT, SIMD_FAULT = 13, 16, 19
PAGE = 4096
YMM = 154  # unicorn's number for the first


@external(library)
def raise_exception_ra_x86_64(env: u64, number: u32, return_address: u64) -> None: ...
@external(library)
def cpu_cc_compute_all_x86_64(env: u64, rule: u32) -> u32: ...
@external(library)
def probe_access_x86_64(
    env: u64, address: u64, size: u32, is_write: u32, tlb: u32, return_address: u64
) -> u64: ...
