import pytest
from processes import NATIVE, guest, run, sysroot


@pytest.mark.parametrize("flags", [(), ("-static",)])
def test_calls_have_the_sizes_and_addresses_that_the_program_saw(flags):
    outcome = run(guest(*flags), "heap", tools=["malloctrace"])
    grown, freed = (int(text, 16) for text in outcome.output.split())
    calls = outcome.report["tools"]["malloctrace"]["calls"]
    first = next(n for n, call in enumerate(calls) if call["args"] == [100])
    small = calls[first]["address"]
    assert [(call["name"], call["args"], call["address"]) for call in calls[first : first + 4]] == [
        ("malloc", [100], small),
        ("calloc", [3, 8], freed),
        ("realloc", [small, 5000], grown),
        ("free", [freed], freed),
    ]


def test_what_was_never_freed():
    result = run(guest(), "heap", tools=["malloctrace"]).report["tools"]["malloctrace"]
    assert (result["unfreed"], result["unfreed_bytes"]) == (1, 5000)
    assert result["allocations"] - result["frees"] == 1


def test_the_report_on_aarch64(cli):
    program = NATIVE / "greet-aarch64"
    _, _, err = cli("run", "-t", "malloctrace", "--sysroot", sysroot(), "--env", "FILE=/", program)
    address = err.partition("malloc(0x64) returns ")[2].split()[0]
    assert f"free({address})" in err
