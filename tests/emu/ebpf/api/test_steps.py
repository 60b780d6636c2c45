"""A run step that is split does what the whole one does."""

import bpf_code as b
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emu
from emu.ebpf.api.steps import RunBatch
from emu.instrument.steps import decode, encode
from emu.loaders.capture.packets import make_record

# An XDP program that adds 1 to the packet's first byte, and returns it.
BUMP = b.load(4, 2, 1) + b.load(1, 0, 2) + b.add(0, 1) + b.store(1, 2, 0, 0) + b.EXIT


class Values(emu.Tool):
    def __init__(self):
        self.seen = []

    def on_runs(self, runs):
        self.seen += runs.values


def batch(packets, repeat):
    records = b"".join(make_record(1, n, bytes([50 * n]) * (20 + n)) for n in range(packets))
    return RunBatch(program="main", records=records, packets=packets, tick=1, repeat=repeat, ctx={})


@pytest.mark.parametrize("engine", ["python", "llvm"])
@settings(max_examples=25)
@given(packets=st.integers(1, 4), repeat=st.integers(1, 5), data=st.data())
def test_any_pieces_make_the_same_invocations(engine, packets, repeat, data):
    pieces = [batch(packets, repeat)]
    for _ in range(3):
        at = data.draw(st.integers(0, len(pieces) - 1))
        count = data.draw(st.integers(0, pieces[at].invocations))
        pieces[at : at + 1] = pieces[at].split(count)
        assert pieces[at].invocations == count
    session = emu.Session(BUMP, values := Values(), engine, isa="ebpf", type="xdp")
    for piece in pieces:
        before = len(values.seen)
        session.machine.do(decode(encode(piece), [RunBatch]))
        assert len(values.seen) == before + piece.invocations
    assert values.seen == [50 * n + 1 + again for n in range(packets) for again in range(repeat)]


def test_a_piece_cannot_go_on_from_nothing():
    with pytest.raises(emu.InputError, match="goes on from"):
        emu.Session(BUMP, isa="ebpf", type="xdp").machine.do(batch(1, 3).split(1)[1])
