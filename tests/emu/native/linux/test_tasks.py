"""Threads, children, signals, sockets and shared memory, held against the real kernel."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections import Counter

import pytest
from processes import ISAS, built, run, system_program, tool

import emu
from emu import Arg, IPoint

CASES = {
    "tasks": ("threads", "spinning", "children", "signals", "timers", "faults"),
    "streams": ("sockets", "events", "pipes", "sharing", "two_views", "refusals"),
}


class Stacks(emu.Tool):
    """Checks that entries and exits pair up in each thread, and steps every block that stores."""

    def __init__(self):
        self.open, self.stores = {}, self.counter()

    def on_stack_switch(self, stack):
        self.stack = self.open.setdefault(stack, [])

    def on_routine(self, routine):
        routine.insert_call(IPoint.BEFORE, lambda: self.stack.append(routine))
        routine.insert_call(IPoint.AFTER, self.leave, routine)

    def on_ins(self, ins):
        if ins.is_store:
            ins.insert_count(IPoint.BEFORE, self.stores, when=Arg.MEM_ADDRESS != 0)

    def leave(self, routine):
        assert self.stack.pop() is routine

    def finish(self):
        return sum(map(len, self.open.values()))


def replayed(trace, *tools):
    (session,) = emu.replay(trace, ["inscount", *tools])
    return session.report()


def in_new_folder(monkeypatch, folder):
    folder.mkdir()
    monkeypatch.chdir(folder)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize(("name", "case"), [(n, case) for n in CASES for case in CASES[n]])
def test_it_does_as_on_linux_and_replays_with_no_effect(name, case, isa, tmp_path, monkeypatch):
    in_new_folder(monkeypatch, tmp_path / "real")
    expected = subprocess.run([built(name), case], capture_output=True, check=True, timeout=60)
    in_new_folder(monkeypatch, tmp_path / "emulated")
    live = run(built(name, isa), case, trace=tmp_path / "trace")
    assert live.output.decode().splitlines() == expected.stdout.decode().splitlines()
    assert (live.value, live.report.get("unknown_syscalls")) == (0, None)
    in_new_folder(monkeypatch, tmp_path / "replayed")
    again = replayed(tmp_path / "trace", Stacks())
    assert again["tools"] == {"inscount": live.report["tools"]["inscount"], "stacks": 0}
    assert not os.listdir()


def test_edge_cases_and_errors_of_calls():
    expected = subprocess.run([built("edges")], capture_output=True, check=True).stdout
    assert run(built("edges")).output.decode().splitlines() == expected.decode().splitlines()


def test_a_pointers_top_byte_is_a_tag_on_aarch64():
    assert run(built("tasks", "aarch64"), "tagged").value == 42


@pytest.mark.parametrize("isa", ISAS)
def test_seeds_find_different_races_and_each_replays(isa, tmp_path):
    values = [run(built("tasks", isa), "race", seed=seed).value for seed in range(4)]
    assert len(set(values)) > 2
    assert run(built("tasks", isa), "race", seed=3, trace=tmp_path / "trace").value == values[3]
    assert replayed(tmp_path / "trace", Stacks())["returns"] == {str(values[3]): 1}


def test_a_deadlock_is_a_fault():
    assert run(built("tasks"), "deadlock").fault.kind == "deadlock"


def test_a_childs_crash_is_noted():
    outcome = run(built("tasks"), "crashing_child")
    assert outcome.output.endswith(b"= 11 \n")
    assert "crashed in crashing_child" in outcome.report["notes"][0]


@pytest.mark.parametrize(
    "command",
    [
        "echo $(echo hi | tr a-z A-Z); yes | head -1; exit 3",
        "printf '#!/bin/sh -e\\necho $0 $1' > s; chmod +x s; ./s x; timeout 0.05 sleep 9",
        "seq 999 | xz -T2 -0 --block-size=2000 | xz -d | tail -1",
        "ls /proc/self/fd; cat /proc/$$/comm",
    ],
)
def test_shell_commands(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shell, _ = system_program("sh"), system_program("xz")
    expected = subprocess.run([shell, "-c", command], capture_output=True)
    outcome = run(shell, "-c", command, trace="trace")
    assert (outcome.value, outcome.output) == (expected.returncode, expected.stdout)
    assert replayed("trace")["tools"] == outcome.report["tools"]


def test_a_script_runs_and_replays_without_its_file(tmp_path):
    script = tmp_path / "job"
    script.write_text(f'#!{system_program("sh")} -e\necho "$0" "$1"; false; echo on\n')
    outcome = run(script, "x", trace=tmp_path / "trace")
    assert (outcome.value, outcome.output) == (1, f"{script} x\n".encode())
    script.unlink()
    assert replayed(tmp_path / "trace")["returns"] == {"1": 1}


def test_a_sanitized_program_finds_its_leak(tmp_path):
    source = "void *malloc(unsigned long); int main(void) { return !malloc(77); }"
    command = [system_program("gcc"), "-fsanitize=address", "-xc", "-", "-o", tmp_path / "leaky"]
    subprocess.run(command, input=source, text=True, check=True)
    with open(tmp_path / "errors", "w+") as errors:
        session = emu.Session(tmp_path / "leaky", env=["ASAN_OPTIONS=symbolize=0"])
        assert session.run(stderr=errors).value == 1
    assert "77 byte(s) leaked in 1 allocation" in (tmp_path / "errors").read_text()


def test_hooks_see_each_process_thread_and_signal():
    seen, ids = [], set()

    def on_ins(ins):
        if ins.is_syscall:
            ins.insert_call(
                IPoint.BEFORE, lambda *pair: ids.add(pair), Arg.PROCESS_ID, Arg.THREAD_ID
            )

    names = ("process_start", "process_end", "thread_start", "thread_end", "exec", "signal")
    hooks = {f"on_{n}": lambda subject, n=n: seen.append((n, subject)) for n in names}
    outcome = run(built("tasks"), "children", tools=[tool(on_ins=on_ins, **hooks)])
    of = {name: [subject for kind, subject in seen if kind == name] for name in names}
    assert [process.status for process in of["process_start"]] == [0, 3, 0, 5, 127, 143, 2]
    assert Counter(of["process_start"]) == Counter(of["process_end"])
    assert Counter(of["thread_start"]) == Counter(of["thread_end"])
    assert [thread.index for thread in of["thread_start"]] == list(range(8))
    assert sum(thread.instructions for thread in of["thread_end"]) == outcome.instructions
    assert [process.arguments[1:] for process in of["exec"]] == [["greet"]]
    assert [(s.name, s.handler) for s in of["signal"]] == [("SIGSTOP", None), ("SIGTERM", None)]
    assert (os.getpid(), os.getpid()) in ids
    assert {pair[0] for pair in ids} <= {process.id for process in of["process_start"]}


def test_strace_and_calltrace_keep_threads_apart():
    tools = "strace", "calltrace:first=99999"
    results = run(built("tasks"), "spinning", tools=tools).report["tools"]
    (read, *_) = (call for call in results["strace"]["calls"] if call["name"] == "read")
    assert (read["thread"], read["result"], read["text"][:5]) == (1, 1, "[pid ")
    answers = [call for call in results["calltrace"]["first"] if call["name"] == "answer"]
    assert [call["thread"] for call in answers] == [1, 2]
    assert answers[0]["depth"] == answers[1]["depth"] <= 2  # in clone and start_thread
    assert answers[0]["value"] == 1


def test_malloctrace_names_a_double_free():
    outcome = run(built("tasks"), "double_free", tools=["malloctrace"])
    (found,) = outcome.report["tools"]["malloctrace"]["double_frees"]
    assert (found["address"], found["size"]) == (int(outcome.output.split()[-1]), 24)
    assert "tasks.c" in found["callers"][0]


def test_perfetto_has_a_track_for_each_thread(cli, tmp_path):
    run(built("tasks"), "race", trace=tmp_path / "trace")
    events = json.loads(cli("trace", "export", "--format", "perfetto", tmp_path / "trace")[1])
    depths, tracks = Counter(), set()
    for event in events["traceEvents"]:
        depths[event["tid"]] += {"B": 1, "E": -1}.get(event["ph"], 0)
        if event["name"] == "count_carelessly":
            tracks.add(event["tid"])
    assert (len(tracks), set(depths.values())) == (2, {0})


def test_the_command_line_passes_on_the_shells_descriptors():
    command = (
        f"{sys.executable} -m emu run -- {system_program('cat')} <(echo one) /dev/fd/7 7<<<two"
    )
    done = subprocess.run([system_program("bash"), "-c", command], capture_output=True)
    assert done.stdout == b"one\ntwo\n"


def started(*command, **options):
    """emu as a process of its own, once the guest has written a line."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen([sys.executable, "-m", "emu", "run", *command], **pipes, **options)
    process.stdout.readline()
    return process


def test_a_signal_from_outside_runs_the_handler_and_replays(tmp_path):
    with started("-o", tmp_path / "trace", built("tasks"), "await_signal") as process:
        process.terminate()
        assert process.wait(60) == signal.SIGTERM
    assert replayed(tmp_path / "trace")["returns"] == {"15": 1}


def test_a_shared_mapping_loses_no_write_when_emu_is_killed(tmp_path):
    (tmp_path / "f").write_bytes(bytes(200))
    with started(built("streams"), "neighbour", cwd=tmp_path) as process:
        with open(tmp_path / "f", "r+b") as file:
            os.pwrite(file.fileno(), b"!", 100)
        process.kill()
    assert (tmp_path / "f").read_bytes() == b"GUEST".ljust(100, b"\0") + b"!".ljust(100, b"\0")


def test_a_file_that_another_process_shortens_ends_the_run_and_not_emu(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "f").write_bytes(bytes(200))

    def on_image(image):
        image.find_routine("read").insert_call(IPoint.AFTER, lambda: os.truncate("f", 0))

    fault = run(built("streams"), "neighbour", stdin=b"x", tools=[tool(on_image=on_image)]).fault
    assert "SIGBUS" in fault.reason and "064, at or before" in fault.reason


@pytest.mark.parametrize("while_it_waits", [True, False])
def test_another_processs_write_replays_or_stops_the_replay(while_it_waits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "f").write_bytes(bytes(200))
    reading, writing = os.pipe()

    def write():
        with open("f", "r+b") as file, open(writing, "wb") as pipe:
            os.pwrite(file.fileno(), b"!", 100)
            pipe.write(b"x")

    def on_image(image):
        act = threading.Timer(0.3, write).start if while_it_waits else write
        image.find_routine("read").insert_call(IPoint.BEFORE, lambda: act())

    with open(reading) as stdin:
        options = {"stdin": stdin, "tools": [tool(on_image=on_image)], "trace": "trace"}
        assert run(built("streams"), "neighbour", **options).value == ord("!")
    if while_it_waits:
        assert replayed("trace")["returns"] == {"33": 1}
    else:
        with pytest.raises(emu.Error, match=r"another process changed .*/f while"):
            replayed("trace")
