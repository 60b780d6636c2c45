"""A compiled probe runs as native code, with the results that it has as Python."""

import sys

import pytest
from needs import EXAMPLES, FIXTURES

import emu

JOBS = {
    "ebpf": (EXAMPLES / "gateway.bpf.o", "gateway", {"pcap": EXAMPLES / "traffic.pcap"}),
    "linux": (FIXTURES / "native/cases-x86-64", None, {"args": ["accesses"]}),
}


def simulate(guest, engine):
    """The result of the cache simulator, and how often its code ran as Python."""
    path, program, flags = JOBS[guest]
    session, entered = emu.Session(path, [f"{EXAMPLES / 'dcache.py'}:size=1024"], engine), []
    sys.setprofile(lambda frame, event, _: frame.f_code.co_name == "access" and entered.append(1))
    try:
        session.run_job(program, **flags)
    finally:
        sys.setprofile(None)
    return session.finish()["dcache"], len(entered)


@pytest.mark.parametrize("guest", JOBS)
def test_the_simulation_never_enters_python(guest):
    result, entered = simulate(guest, "llvm")
    assert result["loads"]["accesses"] + result["stores"]["accesses"] > 0
    assert not entered


def test_the_python_tier_runs_the_same_function():
    result, entered = simulate("ebpf", "python")
    assert entered and result == simulate("ebpf", "llvm")[0]
