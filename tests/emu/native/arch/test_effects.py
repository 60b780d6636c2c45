"""What the decoders say of an instruction, held against running it on a bare unicorn."""

import random

import pytest
import unicorn
from processes import sysroot, system_program

import emu
from emu.instrument.args import OPERATORS, WORD_MASK, Arg
from emu.native.program import isa_named

CODE, MEMORY_BYTES = 0x7000_0000, 1 << 32
SHARE, FORMS = 10, 700  # a tenth of the routines, and at most this many shapes from them
FLAG_BITS = {"cf": 0, "pf": 2, "af": 4, "zf": 6, "sf": 7, "df": 10, "of": 11}


def operation(isa, code):
    return next(isa_named(isa).decode(bytes.fromhex(code), 0x1000))[2]


@pytest.mark.parametrize(
    ("code", "text", "reads", "writes", "kills"),
    [
        ("89d8", "mov eax, ebx", "rbx", "rax", "rax"),
        ("88d8", "mov al, bl", "rbx", "rax", ""),
        ("480f44c3", "cmove rax, rbx", "zf rbx", "rax", ""),
        ("0f1107", "movups [rdi], xmm0", "rdi xmm0", "", ""),
        ("a901000000", "test eax, 1", "rax", "of sf zf cf pf", "of sf zf cf pf"),
        ("48d1d0", "rcl rax, 1", "cf rax", "rax of cf", "rax of cf"),
        ("48d3e0", "shl rax, cl", "rax rcx", "rax of sf zf af cf pf", "rax"),
        (
            "f0480fb10f",
            "lock cmpxchg [rdi], rcx",
            "rdi rcx rax",
            "rax of sf zf af cf pf",
            "of sf zf af cf pf",
        ),
        ("64488b042528000000", "mov rax, fs:[0x28]", "fs_base", "rax", "rax"),
    ],
)
def test_x86_effects(code, text, reads, writes, kills):
    found = operation("x86-64", code)
    assert found.text == text
    assert [set(found.reads), set(found.writes), set(found.kills)] == [
        set(names.split()) for names in (reads, writes, kills)
    ]


@pytest.mark.parametrize(
    ("word", "text", "reads", "writes", "kills"),
    [
        (0xF100041F, "cmp x0, #1", "x0", "nzcv", "nzcv"),
        (0xD37FF820, "lsl x0, x1, #1", "x1", "x0", "x0"),
        (0xD65F03C0, "ret", "x30", "", ""),
        (0xB8200041, "ldadd w0, w1, [x2]", "x0 x2", "x1", "x1"),
        (0xC8A07C41, "cas x0, x1, [x2]", "x0 x1 x2", "x0", "x0"),
        (0x48207C82, "casp x0, x1, x2, x3, [x4]", "x0 x1 x2 x3 x4", "x0 x1", "x0 x1"),
        (0xF2A00020, "movk x0, #1, lsl #16", "x0", "x0", ""),
        (0x4E0C1C20, "mov v0.s[1], w1", "v0 x1", "v0", ""),
        (0xD53BD040, "mrs x0, TPIDR_EL0", "tpidr_el0", "x0", "x0"),
    ],
)
def test_aarch64_effects(word, text, reads, writes, kills):
    found = operation("aarch64", word.to_bytes(4, "little").hex())
    assert found.text == text
    assert [set(found.reads), set(found.writes), set(found.kills)] == [
        set(names.split()) for names in (reads, writes, kills)
    ]


class Bench:
    """Runs one instruction from a given state, and notes what it touched."""

    def __init__(self, name):
        self.isa = isa_named(name)
        if name == "x86-64":
            self.cpu = unicorn.Uc(unicorn.UC_ARCH_X86, unicorn.UC_MODE_64)
        else:
            self.cpu = unicorn.Uc(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM)
            self.cpu.ctl_set_cpu_model(unicorn.arm64_const.UC_CPU_ARM64_MAX)
        self.numbers = {n: r for n, r in self.isa.registers.items() if n != self.isa.pc}
        self.cpu.mem_map(0, MEMORY_BYTES)
        self.cpu.hook_add(unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE, self._note)

    def random_state(self, generator):
        def value(name):
            if name in ("rflags", "nzcv"):
                return generator.getrandbits(32) & (0x8D5 if name == "rflags" else 0xF << 28)
            vector = name[0] == "v" or name[:3] == "xmm"
            return generator.getrandbits(128) if vector else generator.getrandbits(16) << 4

        return {name: value(name) for name in self.numbers}

    def run(self, raw, state):
        """The state afterwards, or None if it faults."""
        self.touched = set()
        self.cpu.mem_write(CODE, raw)
        self.cpu.ctl_remove_cache(CODE, CODE + 16)
        for name, value in state.items():
            self.cpu.reg_write(self.numbers[name], value)
        try:
            self.cpu.emu_start(CODE, CODE + len(raw), count=1)
        except unicorn.UcError:
            return None
        return {name: self.cpu.reg_read(number) for name, number in self.numbers.items()}

    def _note(self, cpu, access, address, size, value, data):
        writes = access == unicorn.UC_MEM_WRITE
        self.touched.update((at, writes) for at in range(address, address + size))


def evaluated(value, state):
    if isinstance(value, int):
        return value
    if isinstance(value, Arg):
        return state[value.register]
    left, right = evaluated(value.left, state), evaluated(value.right, state)
    return (
        left << right & WORD_MASK if value.symbol == "<<" else OPERATORS[value.symbol](left, right)
    )


def by_storage(state):
    flags = {
        name: state["rflags"] >> bit & 1 for name, bit in FLAG_BITS.items() if "rflags" in state
    }
    return {name: value for name, value in {**state, **flags}.items() if name != "rflags"}


def library_forms(isa):
    """An instruction of each shape, from part of a C library."""
    if isa == "x86-64":
        system_program("ls")
    path = "/lib/x86_64-linux-gnu/libc.so.6" if isa == "x86-64" else sysroot() / "lib/libc.so.6"
    routines, forms = emu.load(path).image.routines, {}
    unicorns = isa_named(isa, borrows=False)  # which is all that the bench can run
    for routine in random.Random(0).sample(routines, len(routines) // SHARE):
        for ins in routine.instructions:
            _, _, operation = next(unicorns.decode(ins.raw, CODE))
            if not (operation.refusal or ins.is_syscall or "rep" in ins.text):
                forms.setdefault("".join(c for c in ins.text if not c.isdigit())[:24], ins.raw)
    return random.Random(0).sample(list(forms.values()), min(len(forms), FORMS))


def disagreements(bench, raw, generator):
    found = next(bench.isa.decode(raw, CODE))[2]
    state = bench.random_state(generator)
    after = bench.run(raw, state)
    if after is None:
        return
    predicted = {
        (evaluated(access.address, state) + n, access.is_write)
        for access in found.accesses
        for n in range(access.size)
    }
    conditional = found.mnemonic.startswith(
        ("stxr", "stlxr", "stxp", "stlxp", "cas", "cmpxchg", "fx")
    )
    if predicted != bench.touched and not conditional:
        yield found.text, "accesses"
    before, after = by_storage(state), by_storage(after)
    if changed := {n for n in before if before[n] != after[n]} - {*found.writes, *found.clobbers}:
        yield found.text, "writes", changed
    if found.is_load or found.mnemonic.startswith(("rdtsc", "mrs")):
        return
    unread = {n: v for n, v in bench.random_state(generator).items() if n not in found.reads}
    if set(found.reads) & set(FLAG_BITS):
        del unread["rflags"]
    other = by_storage(bench.run(raw, {**state, **unread}) or after)
    if differing := {name for name in found.kills if other.get(name) != after.get(name)}:
        yield found.text, "reads or kills", differing


@pytest.mark.parametrize("isa", ["x86-64", "aarch64"])
def test_declared_effects_match_execution(isa):
    bench, generator, forms = Bench(isa), random.Random(0), library_forms(isa)
    assert len(forms) > 300
    assert [wrong for raw in forms for wrong in disagreements(bench, raw, generator)] == []
