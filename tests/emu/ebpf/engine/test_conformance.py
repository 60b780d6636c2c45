"""The engine against bpf_conformance, the Linux kernel and libbpf's list of helpers."""

import json
import re
import subprocess
import sys
from pathlib import Path

import needs
import pytest
from needs import EXAMPLES

import emu
from emu.ebpf.isa.helper_numbers import SIGNATURES


def test_bpf_conformance(engine):
    rows = list(map(json.loads, needs.shared("ebpf/conformance.jsonl").read_text().splitlines()))
    outcomes = {}
    for row in rows:
        try:
            session = emu.Session(bytes.fromhex(row["code"]), isa="ebpf", engine=engine)
        except emu.InputError:
            outcomes[row["name"]] = None
        else:
            outcomes[row["name"]] = session.run(mem=bytes.fromhex(row["mem"])).value
    assert outcomes == {row["name"]: row["result"] for row in rows}
    assert len(rows) == 313 + 45


def same_files_as_the_kernel(cli, folder, engine, *job, changed_globals=()):
    ours, theirs = (
        ("--results", folder / f"{side}.jsonl", "--maps-out", folder / f"{side}.json")
        for side in ("emu", "kernel")
    )
    needs.kernel_run(*job, *theirs)
    status, out, _ = cli("run", "-t", "inscount", "--json", "--engine", engine, *job, *ours)
    assert status == 0
    if changed_globals:  # which the oracle does not save
        saved = json.loads((folder / "emu.json").read_text())
        assert list(saved.pop(".globals")) == changed_globals
        (folder / "emu.json").write_text(json.dumps(saved))
    for suffix in ("jsonl", "json"):
        assert (folder / f"emu.{suffix}").read_text() == (folder / f"kernel.{suffix}").read_text()
    return json.loads(out)


def test_gateway_equals_the_kernel(cli, tmp_path, engine):
    capture = tmp_path / "traffic.pcap"
    subprocess.run([sys.executable, EXAMPLES / "make_traffic.py", capture, "10000"], check=True)
    job = (EXAMPLES / "gateway.bpf.o", "--prog", "gateway", "--pcap", capture)
    job += ("--maps", EXAMPLES / "gateway.maps.json")
    one_by_one = same_files_as_the_kernel(cli, tmp_path, engine, *job)
    in_bulk = ("--json", "--engine", engine, "--maps-out", tmp_path / "bulk.json")
    assert json.loads(cli("run", "-t", "inscount", *job, *in_bulk)[1]) == one_by_one
    assert (tmp_path / "bulk.json").read_text() == (tmp_path / "kernel.json").read_text()


def test_repeats_share_their_packet_as_in_the_kernel(cli, tmp_path, engine):
    job = (EXAMPLES / "gateway.bpf.o", "--prog", "gateway", "--pcap", EXAMPLES / "traffic.pcap")
    report = same_files_as_the_kernel(cli, tmp_path, engine, *job, "--repeat", 3)
    assert report["invocations"] == 3000


@pytest.mark.parametrize("program", ["mix", "scatter", "collatz"])
def test_crunch_equals_the_kernel(cli, tmp_path, engine, program):
    job = (EXAMPLES / "crunch.bpf.o", "--prog", program, "--packet", bytes(range(16)).hex())
    changed = ["table"] * (program == "scatter")
    same_files_as_the_kernel(cli, tmp_path, engine, *job, "--repeat", 2, changed_globals=changed)


def test_debians_filter_runs_with_no_flags(cli):
    (path,) = (path for path in needs.debian_objects() if path.name == "xdpfilt_alw_all.o")
    status, out, _ = cli("run", "-t", "inscount", path)
    assert status == 0
    assert "no input given; used a 64-byte TCP SYN" in out
    assert "returned 2" in out  # XDP_PASS: it allows by default


def test_helper_numbers_equal_libbpfs():
    header = Path("/usr/include/bpf/bpf_helper_defs.h")
    if not header.exists():
        pytest.skip("libbpf's headers are not installed")
    pattern = r"\(\*\s*(?:const )?(bpf_\w+)\)\((.*)\) = \(void \*\) (\d+);"
    declared = {
        int(number): (name, 5 if "..." in args else 0 if args == "void" else args.count(",") + 1)
        for name, args, number in re.findall(pattern, header.read_text())
    }
    assert len(declared) > 200
    assert declared == {number: SIGNATURES[number] for number in declared}
