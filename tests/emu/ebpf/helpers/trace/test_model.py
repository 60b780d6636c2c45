"""`session.kernel`, and the helpers that answer from it."""

import contextlib
import functools
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from needs import FIXTURES

import emu
from emu.ebpf.model import memory, tasks

HOOKS = FIXTURES / "tracing" / "hooks.bpf.o"
load = functools.cache(emu.load)


@pytest.fixture
def session():
    return emu.Session(load(HOOKS))


def identify(session, **ctx):
    session.run("identify", ctx=ctx)
    return session.printed[-2:]


def test_the_default_task(session):
    assert identify(session) == ["109200001092 0 emu 1", "4242 4242 0 1"]


def test_helpers_and_struct_agree(session):
    identify(session)
    task = session.kernel.task
    task.update(pid=0x11, tgid=0x10, uid=2, gid=3, comm="a-name-that-is-too-long", cgroup_id=77)
    task.ppid = 9
    assert identify(session) == ["1000000011 300000002 a-name-that-is- 77", "17 16 2 9"]
    task["cred.uid.val"] = 5
    session.kernel.write(task.address, {"tgid": 0x20})
    assert identify(session)[0] == "2000000011 300000005 a-name-that-is- 77"
    assert (task.uid, task.parent.pid, task["real_parent.tgid"]) == (5, 9, 9)


def test_a_pid_alone_is_a_process(session):
    assert identify(session, **{"task.pid": "7"})[1] == "7 7 0 1"


def test_a_bitfield_of_the_task(session):
    assert session.run("identify", ctx={"task.in_iowait": 1}).value == 1
    assert (session.kernel.task.in_iowait, session.kernel.task.in_execve) == (1, 0)


def test_switching_tasks(session):
    kernel = session.kernel
    parent, child = kernel.task, kernel.new_task(pid=50)
    child.parent = parent
    kernel.task = child
    assert identify(session)[1] == "50 50 0 4242"
    parent.parent = kernel.new_task(pid=60)
    with pytest.raises(emu.Error, match="own ancestor"):
        parent.parent = child


def test_the_kernels_own_layout(session):
    vmlinux = Path("/sys/kernel/btf/vmlinux")
    if not vmlinux.exists():
        pytest.skip("this machine cannot load eBPF with the kernel's BTF")
    session = emu.Session(load(HOOKS), btf=vmlinux)
    assert identify(session, task={"pid": 5, "uid": 6, "ppid": 4})[1] == "5 5 6 4"
    assert session.run("synced", ctx={"datasync": 1, "ret": -5}).value == 2
    session.run("opened", ctx={"arg0": "/etc/hosts"})
    assert session.globals["text"][:11] == list(b"/etc/hosts\0")


def test_typed_objects_read_back(session):
    kernel = session.kernel
    mm = kernel.new("struct mm_struct", {"arg_start": "ls", "exe_file": {"f_flags": 2}})
    kernel.write(mm, {"exe_file.f_path": "/bin/ls"})
    assert mm >> 47 == 0x1FFFF
    assert kernel.read(mm, field="exe_file.f_flags") == 2
    assert kernel.read_string(kernel.read(mm)["arg_start"]) == "ls"
    name = kernel.read(mm, field="exe_file.f_path.dentry.d_parent.d_name")
    assert kernel.read_bytes(name["name"], name["len"]) == b"bin"


@pytest.mark.parametrize(
    ("file", "value", "text"),
    [
        ("/etc/hosts", 11, b"/etc/hosts\0"),
        ({"f_path.dentry": {"d_name": "b", "d_parent": "/a"}}, 5, b"/a/b\0"),
        ("/a/very/long/path", 2**32 - 36, b"\0"),
        ({"private_data": {"struct socket": {"type": 2}}}, 2, b"\0"),
    ],
)
def test_files(session, file, value, text):
    assert session.run("opened", ctx={"file": file}).value == value
    assert bytes(session.globals.find("text")[0]).startswith(text)


def test_effects_on_the_system(session):
    theirs, ours = session.kernel.place("name", user=True), session.kernel.place("name")
    assert session.run("interfere", ctx={"arg0": theirs}).value == 0
    assert list(session.kernel.effects) == [
        {"kind": "signal", "signal": 9, "pid": 4242, "thread": False},
        {"kind": "override_return", "value": -13},
    ]
    assert session.run("interfere", ctx={"arg0": ours}).value == 2**32 - 14
    assert [session.kernel.read_string(each) for each in (theirs, ours)] == ["Xame", "name"]


@pytest.mark.parametrize(
    ("source", "results", "text"),
    [("a", "0 0 2 2", b"a\0\0\0a\0\0\0a\0##a\0\0\0"), (8, "-14 -14 -14 -14", bytes(8) + b"####\0")],
)
def test_copies_from_user_memory(session, source, results, text):
    session.run("copies", ctx={"arg0": source})
    assert session.printed == [results]
    assert bytes(session.globals["text"]).startswith(text)


def test_answers_of_an_empty_machine(session):
    session.run("empty_machine")
    assert session.printed == ["-2 -95 -9", "0 1", "0 4242", "16 -22", "1"]
    assert list(session.kernel.effects) == [{"kind": "tcp_ack", "sequence": 7}]


def test_memory_areas(engine):
    session = emu.Session(load(HOOKS), engine=engine)
    session.kernel.new_task(pid=9, vmas=[{"vm_start": 0x1000, "vm_end": 0x2000}])
    asked = [(9, 0x1FFF), (9, 0x2000), (10, 0x1000)]
    values = [session.run("area", ctx={"args": args}).value for args in asked]
    assert values == [0x2000, 2**32 - 2, 2**32 - 1]


def test_equal_context_values_share_an_address_and_start_afresh(session):
    def address(text):
        session.run("interfere", ctx={"arg0": text})
        return session.context.fields["di"]

    first = address("one")
    assert address("two") != first == address("one")
    session.kernel.write(first, b"ONE")
    assert session.kernel.read_string(address("one")) == "Xne"


def test_a_trace_replays(tmp_path, cli):
    with emu.Session(HOOKS, trace=tmp_path / "run.trace") as session:
        session.kernel.task.comm = "cat"
        other = session.kernel.new("struct task_struct", {"pid": 6})
        session.run("switched", ctx={"prev": session.kernel.task.address, "next": other})
    status, out, _ = cli("replay", "-t", "inscount", tmp_path / "run.trace")
    assert status == 0
    assert "cat 6 0" in out


def test_limits(session, monkeypatch):
    with pytest.raises(emu.Error, match="limit of 64 MiB of kernel memory"):
        session.kernel.place(bytes(memory.MAX_ARENA_BYTES))
    endless = {}
    endless["real_parent"] = endless
    with pytest.raises(emu.Error, match="nest more than 64"):
        session.kernel.new_task(endless)
    monkeypatch.setattr(tasks, "MAX_TASKS", 3)
    with pytest.raises(emu.Error, match="limit of 3 tasks"):
        session.kernel.new_task()


WORDS = """task arg0 arg1 args regs ret file prev pid comm mm exe_file f_path d_name d_parent cred
vmas vm_start vm_end parent kernel_stack meta filename func_ip arg_count attach_cookie 0 7 dentry
in_iowait number"""
NAMES = st.sampled_from([*WORDS.split(), "struct file", "struct task_struct", ""])
PATHS = st.lists(NAMES, min_size=1, max_size=3).map(".".join)
LEAVES = st.sampled_from([0, 1, -1, 1 << 64, 1.5, None, True, "", "@task", "/a/b", "12", b"ab"])
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(PATHS, inner, max_size=2)
)
PROGRAMS = ["execve", "exec", "raw_enter", "switched", "opened", "list", "sample", "lookup"]


@settings(max_examples=150)
@given(st.sampled_from(PROGRAMS), st.dictionaries(PATHS, VALUES, max_size=2), VALUES)
def test_any_input_gives_a_result_or_an_error(name, ctx, value):
    session = emu.Session(load(HOOKS))
    for type_name in ("file", "task_struct", "u32"):
        with contextlib.suppress(emu.Error):
            assert session.kernel.new(type_name, value) > 0
    with contextlib.suppress(emu.Error):
        assert 0 <= session.run(name, ctx=ctx).value < 2**32
