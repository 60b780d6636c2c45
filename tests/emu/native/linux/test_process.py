"""A process and its system calls, held against the real kernel."""

import inspect
import json
import os
import stat
import subprocess
import sys

import needs
import pytest
from processes import NATIVE, X86, guest, run, sysroot, system_program

import emu
from emu.native.linux.calls.base import MODELS
from emu.native.linux.calls.catalogue import find_model

TEXT = str(NATIVE / "guest.c")
COMMANDS = [
    ("ls", "-l", str(NATIVE)),
    ("ls", "/no/such/folder"),
    ("cat", TEXT),
    ("gzip", "-c", TEXT),
    ("sha256sum", TEXT),
    ("sort", TEXT),
    ("grep", "-n", "SHOW(o.*)", TEXT),
    ("grep", "nowhere in the file", TEXT),
    ("sed", "s/SHOW/show/", TEXT),
    ("awk", "{ words += NF } END { print words, sqrt(words) }", TEXT),
]


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_output_and_status_are_the_native_ones(command):
    program = system_program(command[0])
    expected = subprocess.run([program, *command[1:]], capture_output=True)
    outcome = run(program, *command[1:])
    assert (outcome.value, outcome.output) == (expected.returncode, expected.stdout)


def test_copying_a_tree_keeps_modes_and_times(tmp_path):
    outcome = run(system_program("cp"), "-a", NATIVE, tmp_path / "copy")
    assert (outcome.value, outcome.report.get("unknown_syscalls")) == (0, None)
    for original in NATIVE.iterdir():
        copy = tmp_path / "copy" / original.name
        assert copy.read_bytes() == original.read_bytes()
        for field in ("st_mode", "st_mtime_ns"):
            assert getattr(copy.stat(), field) == getattr(original.stat(), field)


def test_every_model_fits_its_row_of_the_table():
    rows = filter(None, map(emu.load(X86).image.architecture.syscalls, range(500)))
    parameters = {call.name: call.parameters for call in rows}
    assert find_model("no such call") is None  # this loads every family
    for name, model in MODELS.items():
        inspect.signature(model.function).bind("family", *parameters[name])


def test_python():
    system_program("ls")
    outcome = run(sys.executable, "-S", "-c", "print(1)")
    assert (outcome.value, outcome.output) == (0, b"1\n")


def test_a_dynamic_aarch64_program(tmp_path):
    (tmp_path / "data").write_bytes(bytes(100))
    (tmp_path / "data").chmod(0o640)
    outcome = run(NATIVE / "greet-aarch64", sysroot=sysroot(), env={"FILE": tmp_path / "data"})
    assert (outcome.value, outcome.output) == (7, b"aarch64 7 100 100640 33.333\n")


def test_a_missing_interpreter_suggests_a_sysroot(cli, tmp_path):
    program = tmp_path / "program"
    program.write_bytes((NATIVE / "greet-aarch64").read_bytes().replace(b"/lib/ld-", b"/lib/no-"))
    status, _, err = cli("run", program)
    assert status == 2
    assert "/lib/no-linux-aarch64.so.1" in err
    assert "--sysroot" in err


@pytest.mark.parametrize("flags", [(), ("-no-pie",), ("-static",), ("-static-pie",)])
def test_each_way_of_linking(flags):
    assert run(guest(*flags), "length", "four").value == 4


@pytest.mark.parametrize("case", ["files", "mappings", "waits"])
def test_system_calls_do_as_the_kernels(case, tmp_path, monkeypatch):
    real, emulated = tmp_path / "real", tmp_path / "emulated"
    real.mkdir(), emulated.mkdir()
    expected = subprocess.run([guest(), case], cwd=real, capture_output=True, check=True)
    monkeypatch.chdir(emulated)
    outcome = run(guest(), case)
    assert outcome.output.decode().splitlines() == expected.stdout.decode().splitlines()
    assert "unknown_syscalls" not in outcome.report
    if case == "mappings":
        assert (emulated / "mapped").read_bytes() == (real / "mapped").read_bytes() == b"aSWE"


def test_a_huge_file_is_not_copied():
    outcome = run(guest(), "huge_mapping")
    assert outcome.output.endswith(b"-1 ENOMEM\n")
    assert list(outcome.report["unknown_syscalls"]) == ["mmap of over 2 GiB of a file"]


def test_the_count_is_the_same_from_run_to_run(monkeypatch):
    first = run(system_program("ls"), NATIVE).instructions
    monkeypatch.setenv("ANOTHER_VARIABLE", "x" * 999)
    assert run(system_program("ls"), NATIVE).instructions == first


def test_the_environment_is_small(monkeypatch):
    for name in ("TOKEN", "PASSED", "TZ", "LC_TIME"):
        monkeypatch.setenv(name, "C")
    output = run(system_program("env"), env=["PASSED", "NEW=a=b"]).output.decode()
    assert {"PASSED=C", "NEW=a=b", "TZ=C", "LC_TIME=C"} < set(output.splitlines())
    assert "TOKEN" not in output


def test_an_unknown_call_gives_enosys_and_is_named():
    outcome = run(X86, "unknown_call")
    assert (outcome.value, outcome.report["unknown_syscalls"]) == (38, {"syscall_999": 1})


def test_a_signal_gives_the_shells_status_and_shows_the_registers(cli):
    status, _, err = cli("run", guest(), "abort")
    assert status == 134
    assert "ended by the signal SIGABRT" in err
    assert "in abort" in err or "called from abort" in err
    assert "rdx 0x6" in " ".join(err.split())  # tgkill's last argument


def test_an_ignored_signal_changes_nothing():
    assert run(guest(), "ignored").value == 0


def test_there_is_one_cpu():
    assert run(guest(), "cpus").output == b"1 1\n"


def test_random_bytes_follow_the_seed():
    first, again, other = (run(guest(), "random", seed=seed) for seed in (1, 1, 2))
    assert first.output == again.output != other.output
    assert "no secret" in first.report["notes"][0]


def test_random_bytes_are_real_with_no_seed_and_a_trace_has_them(tmp_path):
    first, second = run(guest(), "random", trace=tmp_path / "trace"), run(guest(), "random")
    assert first.output != second.output
    assert not first.report.get("notes")
    (session,) = emu.replay(tmp_path / "trace", ["strace"])
    assert first.output[:-1].decode() in session.report()["tools"]["strace"]["calls"][-2]["text"]


def test_a_closed_pipe_ends_the_program_as_sigpipe_does():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        assert emu.Session(X86).run(args=["work"], stdout=pipe).value == 141


def test_the_guest_owns_its_streams_and_status(cli):
    status, out, err = cli("run", "--json", "-t", "inscount", "--", X86, "work")
    assert (status, out) == (139, "sorted\n")
    assert json.loads(err)["returns"] == {"139": 1}
    assert cli("run", X86, "bad_store")[0] == 139


def test_the_guests_folder_and_umask_are_its_own(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("elsewhere")
    assert cli("run", "--report", "report.txt", guest(), "move", "elsewhere")[0] == 0
    assert os.getcwd() == str(tmp_path)
    (tmp_path / "later").touch()
    assert (tmp_path / "report.txt").exists()
    assert (tmp_path / "later").stat().st_mode & stat.S_IRUSR


def opens(folder, *paths):
    return set(run(guest(), "opens", folder, *paths).output.decode().split())


def test_no_path_leads_to_emus_memory(tmp_path):
    pid = os.getpid()
    (tmp_path / "self").symlink_to("/proc/self")
    (tmp_path / "mem").symlink_to("self/mem")
    own = ("self", "thread-self", pid, f"self/task/{pid}", "self/root/proc/self", "self/fd/..")
    paths = [f"/proc/{process}/{name}" for process in own for name in ("mem", "map_files", "auxv")]
    assert opens(tmp_path, *paths, "mem", "self//./mem", "/dev/fd/../mem") == {"EACCES"}
    assert opens("/proc/self", "mem", "../self/mem", "/dev/fd/3/mem") == {"EACCES"}


def test_no_path_leads_to_emus_descriptors(tmp_path):
    with open(tmp_path / "private", "w") as file:
        number = os.dup2(file.fileno(), 700)
        folders = ("/dev/fd", "/proc/self/fd", f"/proc/{os.getpid()}/fd", ".")
        try:
            assert opens("/dev/fd", *(f"{folder}/{number}" for folder in folders)) == {"ENOENT"}
            assert run(system_program("ls"), "/proc/self/fd").output == b"0\n1\n2\n3\n"
        finally:
            os.close(number)


def test_no_call_leads_out_of_the_guest():
    outcome = run(guest(), "outward_calls")
    results = [line.split()[-1] for line in outcome.output.decode().splitlines()]
    assert results == ["0", "ENOSYS", "EPERM", "EPERM", "ENOTTY", "ENOPROTOOPT"]
    named = [
        "process_vm_readv",
        "ptrace request 16",
        "ioctl request 0x5412",
        "socket option 26 of level 1",
    ]
    assert list(outcome.report["unknown_syscalls"]) == named


def test_proc_self_describes_the_guest(monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    cat = system_program("cat")
    with open(TEXT) as given:
        files = ("/proc/self/environ", "/proc/self/cmdline", "/proc/self/maps", "/dev/stdin")
        output = run(cat, *files, stdin=given, env=["NEW=1"]).output
    assert b"NEW=1\0" in output
    assert b"\0/proc/self/environ\0" in output
    assert b" [stack]\n" in output
    assert output.endswith((NATIVE / "guest.c").read_bytes())
    assert b"secret" not in output
    assert b"unicorn" not in output
    link = system_program("readlink")
    assert run(link, "/proc/self/exe").output.decode().strip() == os.path.realpath(link)


def test_the_name_that_a_program_is_called_by_is_not_its_path():
    outcome = run(system_program("cat"), "/proc/self/cmdline", argv0="kitten")
    assert outcome.output == b"kitten\0/proc/self/cmdline\0"
    link = system_program("readlink")
    outcome = run(link, "/proc/self/exe", argv0="readlink")
    assert outcome.output.decode().strip() == os.path.realpath(link)


def test_a_run_leaves_no_descriptor_open():
    guest()
    before = os.listdir("/proc/self/fd")
    run(guest(), "opens", "/", TEXT, TEXT)
    assert os.listdir("/proc/self/fd") == before


@pytest.mark.parametrize(
    ("settings", "inputs", "words"),
    [
        ({"sysroot": "/no/such/folder"}, {}, "not a folder"),
        ({"env": ["NO_SUCH_VARIABLE"]}, {}, "NAME=VALUE"),
        ({}, {"args": "-l"}, "a list"),
        ({}, {"args": ["a\0b"]}, "NUL"),
        ({}, {"args": ["x" * (3 << 20)]}, "2 MiB"),
        ({}, {"packet": b""}, "does not apply"),
    ],
)
def test_bad_usage(settings, inputs, words):
    with pytest.raises(emu.Error, match=words):
        emu.Session(X86, **settings).run(**inputs)


def test_one_tool_file_runs_on_every_guest(cli):
    tools = "-t", needs.EXAMPLES / "hotspots.py", "-t", "inscount"
    for rest in (
        (needs.EXAMPLES / "gateway.bpf.o", "--prog", "gateway"),
        (needs.EXAMPLES / "shaders" / "row_sum.m4.s",),
        ("--", system_program("ls"), "-d"),
    ):
        status, out, err = cli("run", "--json", *tools, *rest)
        results = json.loads(err or out)["tools"]
        assert status == 0
        assert results["hotspots"]["instructions"] == results["inscount"]["instructions"] > 0
