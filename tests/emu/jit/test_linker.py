"""Code for an AArch64 host links and runs, as unicorn shows."""

import struct

import llvmlite.binding as llvm
import unicorn
from unicorn import arm64_const

from emu.jit.machine.linker import link

TEXT = """
@table = private constant [4 x i64] [i64 5, i64 7, i64 11, i64 13]
@outside.word = external global i64
declare i64 @outside.double(i64)
define i64 @entry(i64 %index) {
  %at = getelementptr i64, ptr @table, i64 %index
  %item = load i64, ptr %at
  %twice = call i64 @outside.double(i64 %item)
  %word = load i64, ptr @outside.word
  %sum = add i64 %twice, %word
  ret i64 %sum
}
"""
DOUBLE = struct.pack("<2I", 0x8B000000, 0xD65F03C0)  # add x0, x0, x0; ret


def test_aarch64():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple("aarch64-unknown-linux-gnu")
    machine = target.create_target_machine(reloc="pic", codemodel="small")
    data, starts, words = link(bytes(machine.emit_object(llvm.parse_assembly(TEXT))))
    cpu, base = unicorn.Uc(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM), 0x7000
    cpu.mem_map(0, 0x10000)
    cpu.mem_write(base, data)
    cpu.mem_write(0x1000, DOUBLE + struct.pack("<Q", 100))
    for symbol, address in (("outside.double", 0x1000), ("outside.word", 0x1008)):
        cpu.mem_write(base + words[symbol], struct.pack("<Q", address))
    for name, value in (("X0", 2), ("SP", 0x4000), ("LR", 0x2000)):
        cpu.reg_write(getattr(arm64_const, f"UC_ARM64_REG_{name}"), value)
    cpu.emu_start(base + starts["entry"], 0x2000)
    assert cpu.reg_read(arm64_const.UC_ARM64_REG_X0) == 2 * 11 + 100
