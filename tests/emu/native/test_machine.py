"""What a machine carries from one process to the next."""

import io

import needs
import pytest
from processes import ISAS, X86, cases

import emu
from emu.instrument.steps import decode


def outcome(session, *names):
    runs = [session.run(args=[name]) for name in names]
    machine = session.machine
    counts = [(run.value, run.instructions) for run in runs]
    return counts, machine.summary(), list(machine.notes), machine.exit_status


@pytest.mark.parametrize("isa", ISAS)
def test_a_restored_machine_goes_on_as_the_original_did(isa):
    session = emu.Session(cases(isa), ["inscount"])
    before = outcome(session, "unknown_call", "work")
    snapshot = session.machine.snapshot()
    original = outcome(session, "work", "unknown_call")
    assert original[1] != before[1] and original[3] != before[3]
    for _ in range(2):
        session.machine.restore(snapshot)
        assert outcome(session)[1:] == before[1:]
        assert outcome(session, "work", "unknown_call") == original


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"arguments": []}, "its own name"),
        ({"arguments": ["text"]}, "as arguments"),
        ({"environment": [b"A=\0"]}, "no NUL"),
        ({"do": "walk"}, "no step 'walk'"),
    ],
)
def test_a_damaged_step_is_refused(fields, words):
    step = {"do": "run", "arguments": [b"cases"], "environment": []} | fields
    machine = emu.Session(X86).machine
    with pytest.raises(emu.InputError, match=words):
        machine.do(decode(step, machine.step_types))


@pytest.mark.parametrize("given", [b"a\0b\n", "a\0b\n", io.BytesIO(b"a\0b\n")])
def test_standard_input_can_be_given_as_data(given, capfdbinary):
    session = emu.Session(needs.program("cat"))
    assert session.run(stdin=given).value == 0
    assert capfdbinary.readouterr().out == b"a\0b\n"
    with pytest.raises(emu.UsageError, match="stdout is an open file"):
        session.run(stdout=io.StringIO())
