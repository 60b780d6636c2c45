"""Every user-mode instruction form up to x86-64-v3, against the real processor."""

import os
import re
import signal
import subprocess

import iced_x86
import instruction_forms
import pytest
from instruction_forms import STATE_BYTES, Cases, differences
from processes import EachInstruction, built, run

from emu.native.arch.x86_64.borrowing import choice
from emu.native.arch.x86_64.borrowing.host import host_can_lend
from emu.native.linux.state.isas import isa_named

pytestmark = pytest.mark.skipif(not host_can_lend(), reason="this machine is not x86-64-v3")

SEED = int(os.environ.get("EMU_FORMS_SEED", 1))
EACH = int(os.environ.get("EMU_FORMS_EACH", 8))  # sets of operands
# Unicorn takes some encodings that no assembler makes for illegal instructions.
ILLEGAL = re.compile(r"TEST_.*R1$|RESERVEDNOP|MOV_RM\d+_IMM")


def refusal(form):
    return next(isa_named("x86-64").decode(form.raw, 0))[2].refusal


def mismatches(cases, chosen, each, tools=()):
    program, given = built("forms"), cases.input(chosen, each)
    real = subprocess.run(
        [program], input=given, capture_output=True, check=True, timeout=20
    ).stdout
    outcome = run(program, stdin=given, tools=tools, max_instructions=10**9)
    assert (outcome.fault, len(real)) == (None, len(chosen) * each * STATE_BYTES)
    found, states = {}, (given[-len(real) :], real, outcome.output)
    for n in range(len(chosen) * each):
        form, at = chosen[n // each], n * STATE_BYTES
        if differing := differences(form.ins, *(s[at : at + STATE_BYTES] for s in states)):
            if outcome.output[at + 912] == signal.SIGILL and ILLEGAL.match(form.name):
                continue
            found.setdefault(form.name, (str(form.ins), form.raw.hex(), differing))
    return found


def test_each_form_gives_the_real_results():
    cases = Cases(SEED)
    chosen = [form for form in instruction_forms.forms(cases.rng) if not refusal(form)]
    assert len({form.name for form in chosen}) > 1650
    assert mismatches(cases, chosen, EACH) == {}


def test_everyday_floating_point_on_many_more_operands():
    """These have short cuts, which only some operands and modes take."""
    cases = Cases(SEED + 2)
    everyday = [
        form
        for form in instruction_forms.forms(cases.rng)
        if (choice.uses_mxcsr(form.ins) and choice.scalar_sizes(form.ins))
        or choice.x87_reach(form.ins)
    ]
    assert len(everyday) > 200
    assert mismatches(cases, everyday, 10 * EACH) == {}


def test_a_return_that_pops():
    def form(popped):
        raw = b"\xc2" + popped.to_bytes(2, "little")
        return instruction_forms.Form(str(popped), raw, iced_x86.Decoder(64, raw).decode())

    assert mismatches(Cases(SEED), [form(n) for n in (0, 8, 0x7FFF)], 2) == {}
    assert "32 KiB" in refusal(form(0x8000))("ret").reason


def test_a_hook_on_each_instruction_changes_nothing():
    cases = Cases(SEED + 1)
    chosen = [form for form in instruction_forms.forms(cases.rng) if not refusal(form)]
    assert mismatches(cases, cases.rng.sample(chosen, 600), 1, [EachInstruction()]) == {}


def test_the_other_forms_fault_by_name():
    refused = [form for form in instruction_forms.forms(Cases(SEED).rng) if refusal(form)]
    assert all(str(form.ins) in refusal(form)(str(form.ins)).reason for form in refused)
    names = """CLI STI IN INSB INSW INSD OUT OUTSB OUTSW OUTSD LAR LSL VERR VERW SGDT SIDT SLDT SMSW
    STR LFS LGS LSS MOV_SREG POP[WQ]_[FG]S ENTERW VEX_VMASKMOVDQU XGETBV XSAVE(64)? XRSTOR(64)?
    RETF[WDQ] IRET[WDQ] (CALL|JMP)_M16.. INT[13] UD[012] RETNQ_IMM16"""
    expected = re.compile(f"({'|'.join(names.split())})(_|$)")
    assert [form.name for form in refused if not expected.match(form.name)] == []
