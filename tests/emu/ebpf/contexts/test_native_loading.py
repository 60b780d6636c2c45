"""The native loop loads most packets by itself, and must load them as Python does."""

import json

import captures
import kernel_cases
import pytest

import emu

CASES = [
    pytest.param(kernel_cases.object_of(path), case, id=case["prog"])
    for path in kernel_cases.files()
    for case in kernel_cases.cases(path)
    if path.stem in ("net_contexts", "net_resizing") and len(case["packets"]) > 1
]


@pytest.mark.parametrize(("path", "case"), CASES)
def test_a_bulk_run_ends_as_the_kernels_does(path, case, tmp_path):
    capture, maps_out = tmp_path / "in.pcap", tmp_path / "maps.json"
    capture.write_bytes(captures.pcap([(0, bytes.fromhex(frame)) for frame in case["packets"]]))
    with emu.Session(path, engine="llvm") as session:
        session.run_job(case["prog"], pcap=capture, maps_out=maps_out, repeat=case.get("repeat", 1))
        assert session.context.output().hex() == case["results"][-1]["packet"]
    assert kernel_cases.as_dumped(json.loads(maps_out.read_text()), session) == case["maps_out"]


def test_fields_that_the_user_sets_win_in_a_bulk_run():
    with emu.Session(kernel_cases.FOLDER / "net_contexts.bpf.o", engine="llvm") as session:
        for ctx, expected in (({}, (3, 0)), ({"pkt_type": 4}, (4, 0)), ({"mark": 6}, (3, 6))):
            session.run_job("tc_fields", ctx=ctx, repeat=2)
            assert (session.context.fields["pkt_type"], session.context.fields["mark"]) == expected
