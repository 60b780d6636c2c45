"""Recording a process, and running it again with nothing but the trace."""

import shutil
import stat

import pytest
from processes import ISAS, NATIVE, X86, cases, guest, run, sysroot, system_program, tool

import emu
from emu import Arg, IPoint
from emu.instrument.journal import Journal
from emu.native.linux.calls.base import MODELS
from emu.native.linux.calls.catalogue import find_model
from emu.native.linux.state.outside import Outside


def exported(cli, trace):
    status, out, _ = cli("trace", "export", "--format", "jsonl", trace)
    assert status == 0
    return out


def replayed(trace, *tools):
    (session,) = emu.replay(trace, ["inscount", *tools])
    return session.report()


@pytest.fixture
def without_the_host(monkeypatch):
    """Call it to make every model that would ask the host fail the test."""

    def cut_off():
        find_model("no such call")  # this loads every family
        for name, model in MODELS.items():
            if model.asks_host:
                monkeypatch.setitem(MODELS, name, model._replace(function=pytest.fail))

    return cut_off


def test_sha256sum_replays_under_memtrace_without_its_files(cli, tmp_path, without_the_host):
    program, data = tmp_path / "sha256sum", tmp_path / "data"
    shutil.copy(system_program("sha256sum"), program)
    data.write_bytes(b"abc")
    first, second = tmp_path / "first.trace", tmp_path / "second.trace"
    status, out, _ = cli("run", "--env", "LC_ALL=C", "-t", "memtrace", "-o", first, program, data)
    assert (status, out[:16]) == (0, "ba7816bf8f01cfea")
    assert stat.S_IMODE(first.stat().st_mode) == 0o600
    program.unlink(), data.unlink(), without_the_host()
    status, out, _ = cli("replay", "-t", "memtrace", "-o", second, first)
    assert (status, "ba7816bf8f01cfea  " in out) == (0, False)
    assert exported(cli, second) == exported(cli, first) != ""


class Values(emu.Tool):
    """Every value that the guest loads or stores."""

    def __init__(self):
        self.digest, self.rows = 0, self.buffer(self.take)

    def on_ins(self, ins):
        if ins.is_load or ins.is_store:
            ins.insert_record(IPoint.AFTER, self.rows, Arg.MEM_VALUE)

    def take(self, rows):
        self.digest = hash((self.digest, *rows["mem_value"].tolist()))

    def finish(self):
        return self.digest


def same_again(trace, program, *args, prepare=lambda: None, tools=(), **settings):
    live = run(program, *args, tools=[Values(), *tools], trace=trace, **settings).report
    prepare()
    again = replayed(trace, Values())
    for name in ("inscount", "values"):
        assert again["tools"][name] == live["tools"][name]
    for key in ("returns", "fault", "unknown_syscalls"):
        assert again.get(key) == live.get(key)
    return again


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("case", ["read_clock", "bad_store", "unknown_call"])
def test_clocks_faults_and_unknown_calls_replay(isa, case, tmp_path, without_the_host):
    same_again(tmp_path / "trace", cases(isa), case, prepare=without_the_host)


@pytest.mark.parametrize("case", ["files", "mappings", "random", "waits", "abort"])
def test_a_replay_writes_no_file(case, tmp_path, monkeypatch):
    folder = tmp_path / "folder"
    folder.mkdir()
    monkeypatch.chdir(folder)

    def empty_it():
        for entry in folder.iterdir():
            shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()

    same_again(tmp_path / "trace", guest("-static"), case, prepare=empty_it, seed=5)
    assert not list(folder.iterdir())


def test_a_foreign_program_replays_without_its_sysroot(tmp_path):
    root = tmp_path / "root"
    (root / "lib").mkdir(parents=True)
    for name in ("ld-linux-aarch64.so.1", "libc.so.6"):
        shutil.copy(sysroot() / "lib" / name, root / "lib")
    size = sum(path.stat().st_size for path in (root / "lib").iterdir())
    settings = {"sysroot": root, "env": ["FILE=/"], "prepare": lambda: shutil.rmtree(root)}
    assert same_again(tmp_path / "trace", NATIVE / "greet-aarch64", **settings)["returns"] == {
        "7": 1
    }
    assert (tmp_path / "trace").stat().st_size < 1.1 * size  # each file is in it once


def test_a_tools_changes_replay_without_the_tool(tmp_path):
    def on_image(image):
        image.find_routine("fibonacci").insert_call(IPoint.BEFORE, lambda c: c.skip(3), Arg.CONTEXT)

    again = same_again(tmp_path / "trace", X86, "work", tools=[tool(on_image=on_image)])
    assert again["returns"] == {"129": 1}


def test_they_are_made_in_the_runs_that_no_tool_watches_too(tmp_path):
    def on_image(image):
        image.find_routine("fibonacci").insert_call(IPoint.BEFORE, lambda c: c.skip(3), Arg.CONTEXT)

    with emu.Session(X86, [tool(on_image=on_image)], trace=tmp_path / "trace") as session:
        runs = [session.run(args=["work"]) for _ in range(2)]
    (again,) = emu.replay(tmp_path / "trace", ["inscount"], only=1)
    assert again.report()["returns"] == {"129": 2}
    assert again.report()["tools"]["inscount"]["instructions"] == runs[1].instructions


class Forged(Journal):
    active = replaying = True

    def __init__(self, *answers):
        self.answers = list(answers)

    def ask(self, question, answer):
        return self.answers.pop(0)


@pytest.mark.parametrize(
    "answers",
    [
        ["text"],
        [[7, ""]],
        [[7, "", [[1 << 40, 1]]], b"x"],
        [[7, "", [[0x400000, -1]]]],
        [[7, "", [[0x400000]]]],
        [[7, "", [[1 << 40, 1, "r"]]]],
        [[7, "", [[0x400000, 2]]], b"too long"],
        [[7, "", [], ["unknown effect"]]],
        [[7, "", [], ["wake", 12345]]],
        [[7, "", [], ["signal", 1, 0, b"short"]]],
        [[7, "", [], ["contents", 0, 0, b"of no file"]]],
    ],
)
def test_forged_answers_are_refused(answers):
    session = emu.Session(X86, seed=0)
    session.machine._outside = Outside(Forged([0] * 4 + [1, 0, 1, 1, 0], *answers))
    with pytest.raises(emu.InputError, match="damaged"):
        session.run(args=["work"])
