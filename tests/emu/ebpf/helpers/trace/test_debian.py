"""Debian's own objects, unmodified."""

import functools
import json
import runpy
from pathlib import Path

import needs
import pytest

import emu

VMLINUX = Path("/sys/kernel/btf/vmlinux")


def debian(name):
    (path,) = (path for path in needs.debian_objects() if path.name.partition(".")[0] == name)
    return path


@functools.cache
def distinct_objects():
    """Several tools are one object under other names."""
    return list({path.read_bytes(): path for path in needs.debian_objects()}.values())


def test_every_program_runs_to_its_exit(cli):
    for path in distinct_objects():
        status, out, err = cli("run", "-t", "inscount", "--json", path)
        assert status == 0, (path.name, out, err)
        reports = [json.loads(line) for line in out.splitlines()]
        assert [report["program"] for report in reports] == emu.load(path).entry_points
        assert all(report["tools"]["inscount"]["instructions"] for report in reports)


def test_the_tiers_agree_on_every_program():
    for program in map(emu.load, distinct_objects()):
        outcomes = []
        for engine in ("python", "llvm"):
            session = emu.Session(program, ["inscount"], engine)
            runs = [session.run(name) for name in program.entry_points]
            outcomes.append(([(run.value, run.instructions) for run in runs], session.report()))
        assert outcomes[0] == outcomes[1], program.image.name


@pytest.mark.parametrize("with_btf", [False, True])
def test_a_tracepoint_whose_struct_is_named_after_its_class(with_btf):
    if with_btf and not VMLINUX.exists():
        pytest.skip("this machine cannot load eBPF with the kernel's BTF")
    session = emu.Session(debian("biopattern"), btf=VMLINUX if with_btf else None)
    session.run(ctx={"dev": 5, "sector": 9, "nr_sector": 2})
    assert session.maps["counters"][5]["last_sector"] == 11


def test_the_example_prints_execsnoops_event(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["snoop.py", str(debian("execsnoop"))])
    runpy.run_path(str(needs.EXAMPLES / "snoop.py"), run_name="__main__")
    event = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    wanted = {"pid": "7301", "ppid": "7200", "uid": "1001", "comm": "'tar'", "args_count": "4"}
    assert event.items() >= wanted.items()


def test_opensnoop_reads_a_name_after_the_call(engine):
    session = emu.Session(debian("opensnoop"), engine=engine)
    session.run("tracepoint/syscalls/sys_enter_openat", ctx={"args[1]": "/etc/hosts"})
    session.run("tracepoint/syscalls/sys_exit_openat", ctx={"ret": 3})
    (event,) = session.maps["events"].events(bytes)
    assert b"emu\0" in event and b"/etc/hosts\0" in event


def test_xdpdump_copies_the_packet():
    session, frame = emu.Session(debian("xdpdump_bpf")), bytes(range(60))
    session.globals["trace_cfg"] = {"capture_if_ifindex": 2, "capture_snaplen": 100}
    start = session.kernel.place(frame)
    buffer = {"data": start, "data_end": start + len(frame), "rxq.dev.ifindex": 2}
    session.run("fentry/func", ctx={"arg0": {"struct xdp_buff": buffer}})
    (event,) = session.maps["xdpdump_perf_map"].events(bytes)
    assert frame in event
