"""Debian's own objects, unmodified."""

import json
import runpy

import needs

import emu


def debian(name):
    (path,) = (path for path in needs.debian_objects() if path.name.partition(".")[0] == name)
    return path


def test_every_program_runs_to_its_exit(cli):
    for path in needs.debian_objects():
        status, out, err = cli("run", "-t", "inscount", "--json", path)
        assert status == 0, (path.name, out, err)
        reports = [json.loads(line) for line in out.splitlines()]
        assert [report["program"] for report in reports] == emu.load(path).entry_points
        assert all(report["tools"]["inscount"]["instructions"] for report in reports)


def test_the_tiers_agree_on_the_largest_program_of_each_kind():
    largest = {}
    for program in map(emu.load, needs.debian_objects()):
        for name in program.entry_points:
            function = program.functions[name]
            if function.size < 4000:  # larger ones only take longer to compile
                kind = function.section.partition("/")[0]
                largest.setdefault(kind, []).append((function.size, name, program))
    for candidates in largest.values():
        _, name, program = max(candidates, key=lambda candidate: candidate[0])
        reports = []
        for engine in ("python", "llvm"):
            session = emu.Session(program, ["inscount"], engine)
            session.run(name)
            reports.append(session.report())
        assert reports[0] == reports[1]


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
