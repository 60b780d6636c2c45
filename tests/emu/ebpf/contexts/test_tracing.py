"""Tracing contexts, as programs built with libbpf's own macros read them."""

import functools
import struct

import pytest
from needs import FIXTURES

import emu

HOOKS = FIXTURES / "tracing" / "hooks.bpf.o"
load = functools.cache(emu.load)


@pytest.fixture
def hooks():
    return emu.Session(load(HOOKS))


@pytest.fixture(params=["x86", "arm64"])
def probes(request):
    return emu.Session(load(FIXTURES / "tracing" / f"registers-{request.param}.o"))


def test_kprobe_arguments_by_number(probes):
    ctx = {"arg0.file.f_flags": 2, "arg1": "data", "args[2]": "0x10", "arg3": -4, "arg4": 5}
    assert probes.run("entry", ctx=ctx | {"sp": 0xABC, "attach_cookie": 9}).value == 9
    assert probes.printed == ["2 data 16 -4 5", "vfs_read abc"]


def test_kprobe_arguments_by_declared_name(probes):
    probes.run("entry", ctx={"file->f_flags": 66, "count": 3})
    assert probes.printed[0] == "66  3 0 0"


@pytest.mark.parametrize(
    ("arch", "register"), [("x86", "dx"), ("x86", "RDX"), ("arm64", "regs[2]")]
)
def test_registers_by_name(arch, register):
    session = emu.Session(load(FIXTURES / "tracing" / f"registers-{arch}.o"))
    session.run("entry", ctx={register: 7})
    assert session.printed[0] == "0  7 0 0"


@pytest.mark.parametrize("field", ["ret", "result"])
def test_return_probe(probes, field):
    assert probes.run("leave", ctx={field: "-ENOENT"}).value == 2**32 - 2


@pytest.mark.parametrize("wrapper", [0, 1])
def test_system_call_arguments(probes, wrapper):
    probes.globals["LINUX_HAS_SYSCALL_WRAPPER"] = wrapper
    probes.run("call", ctx={"args": [-100, "/etc/hosts", 64, 420]})
    assert probes.printed == ["-100 /etc/hosts 64 420"]


def test_usdt_arguments(probes):
    assert probes.run("marker", ctx={"arg0": -3, "text": "gc", "attach_cookie": 8}).value == 2
    assert probes.printed == ["-3 gc 8"]


def test_a_system_calls_strings_are_user_memory(hooks):
    run = hooks.run("execve", ctx={"args[0]": "/bin/sleep", "args[1]": ["sleep", "5"]})
    assert hooks.printed == ["/bin/sleep 5"]
    assert run.value == 2**32 - 34  # ERANGE, for a kernel read of a user address


def test_tracepoint_without_a_type(hooks):
    assert hooks.run("untyped_exit", ctx={"ret": 12}).value == 12


def test_data_loc_string(hooks):
    assert hooks.run("exec", ctx={"filename": "/bin/ls", "pid": 3}).value == 8
    assert hooks.printed == ["/bin/ls 3"]


def test_raw_bytes_with_a_field_on_top(hooks):
    record = struct.pack("<QIii", 0, 3 << 16 | 20, 1, 0) + b"sh\0"
    hooks.run("exec", mem=record)
    hooks.run("exec", mem=record, ctx={"pid": 2})
    assert hooks.printed == ["sh 1", "sh 2"]


def test_raw_system_call_event(hooks):
    hooks.run("raw_enter", ctx={"id": 257, "regs.arg0": "name", "regs.arg3": 4})
    assert hooks.printed == ["257 257 name 4"]


def test_tasks_as_arguments(engine):
    session = emu.Session(load(HOOKS), engine=engine)
    ctx = {"task.comm": "cat", "preempt": 1, "prev": "@task", "next": {"pid": 8, "uid": 33}}
    assert session.run("switched", ctx=ctx).value == 1
    assert session.printed == ["cat 8 33"]


@pytest.mark.parametrize("count", [{}, {"arg_count": 2}])
def test_fexit_result(hooks, count):
    assert hooks.run("synced", ctx={"arg1": 1, "ret": -5} | count).value == 2
    assert hooks.printed == ["-5 -5 1 -22"]


def test_iterator(hooks):
    hooks.run("list")
    hooks.run("list", ctx={"task.comm": "sh", "task.pid": 7})
    hooks.run("list", ctx={"task": 0})
    assert hooks.kernel.seq_output == b"0: emu   4242\n1: sh    7\nend"
    assert hooks.printed == ["0: emu   4242", "1: sh    7"]


def test_perf_event_with_stacks(hooks):
    hooks.kernel.task.update(kernel_stack=[0xA, 0xB], user_stack="0x1,0x2,0x3")
    stack_id = hooks.run("sample", ctx={"sample_period": 99}).value
    assert hooks.printed == ["a 99", "16"]
    assert hooks.globals["frames"] == [2, 3, 0, 0]
    assert hooks.maps["stacks"][stack_id] == struct.pack("<4Q", 0xA, 0xB, 0, 0)


def test_syscall_program_changes_its_context(hooks):
    assert hooks.run("lookup", ctx={"number": 4}).value == 2**32 - 2
    address = hooks.kernel.symbol("schedule")
    assert hooks.run("lookup", ctx={"number": 21}).value == 0
    assert hooks.context.fields == {"number": 42, "address": address}


@pytest.mark.parametrize("name", ["null_through_calls", "null_through_stack", "null_in_networking"])
def test_null_kernel_pointers_give_zero(engine, name):
    assert emu.Session(load(HOOKS), engine=engine).run(name).value == 0


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("null_map_value", "NULL pointer"),
        ("direct_load_in_kprobe", "NULL pointer"),
        ("past_the_context", "out-of-bounds read .* which has 168 bytes"),
        ("write_to_context", "read-only"),
    ],
)
def test_other_bad_accesses_fault(engine, name, reason):
    with pytest.raises(emu.Fault, match=reason):
        emu.Session(load(HOOKS), engine=engine).run(name)


@pytest.mark.parametrize(
    ("name", "ctx", "message"),
    [
        ("exec", {"filenam": "x"}, "did you mean 'filename'"),
        ("exec", {"task.com": "x"}, "did you mean 'comm'"),
        ("exec", {"task.pid": -1}, "task.pid takes a number"),
        ("exec", {"filename": "x" * 9000}, "at most 8192 bytes"),
        ("interfere", {"arg0": {"f_flags": 1}}, "name the type"),
        ("interfere", {"arg0": {"struct fiel": {}}}, "did you mean 'file'"),
        ("interfere", {"arg0": 1, "arg0.file.f_flags": 2}, "given twice"),
        ("opened", {"file.f_flag": 1}, "did you mean 'f_flags'"),
    ],
)
def test_mistakes_are_named(hooks, name, ctx, message):
    with pytest.raises(emu.Error, match=message):
        hooks.run(name, ctx=ctx)


def test_the_command_line_is_enough(cli):
    fields = ["--ctx", "args[0]=/bin/true", "--ctx", 'args[1]=["true", "--help"]']
    status, out, _ = cli("run", HOOKS, "--prog", "execve", *fields)
    assert status == 0
    assert "/bin/true --help" in out


def test_a_string_field_that_btf_puts_outside_the_record():
    data = HOOKS.read_bytes()
    btf = emu.load(data).source.btf
    field = btf.member(btf.find("trace_event_raw_sched_process_exec").id, "__data_loc_filename")
    name = data.index(b"__data_loc_filename\0", start := data.index(b"\x9f\xeb\1\0\x18")) - start
    strings = 24 + struct.unpack_from("<I", data, start + 16)[0]
    sound, far = (
        struct.pack("<3I", name - strings, field.type_id, at) for at in (field.bit_offset, 1 << 20)
    )
    assert sound in data
    with pytest.raises(emu.InputError, match="at most 8192 bytes"):
        emu.Session(data.replace(sound, far)).run("exec")
