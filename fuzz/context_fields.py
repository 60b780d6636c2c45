"""`--ctx` fields and `--mem` bytes for programs of every type, as JSON: [program, fields, mem]."""

import functools
import json

import sandbox
from mutations import EDGES, damage_tree
from needs import FIXTURES

import emu
from emu.ebpf.runtime.values import shallow

_TRACING_FIELDS = """
    arg0 arg1 arg5 arg11 args[1] ret di regs regs[0] nr id filename common_pid meta seq_num addr
    sample_period attach_cookie func_ip arg_count task task task pid tgid uid comm cgroup_id ppid
    parent pid_ns kernel_stack user_stack vmas mm exe_file file f_flags f_path dentry prev next
"""
_VALUES = (
    *("/etc/hosts", "@task", "-ENOENT", "192.0.2.1", "::1", "htons(80)", "0x10", ["ls", "-l"]),
    *([1, 2], {"f_flags": 2}, {"struct file": {"f_flags": 2}}, {"pid": 7, "parent": {"pid": 6}}),
    [{"vm_start": 4096, "vm_end": 8192}],
)


@functools.cache
def _programs():
    loaded = [emu.load(FIXTURES / area / "hooks.bpf.o") for area in ("networking", "tracing")]
    return [(program, name) for program in loaded for name in program.entry_points]


@functools.cache
def _field_names(number):
    program, name = _programs()[number]
    if program.code.type_of(name).is_tracing:
        return _TRACING_FIELDS.split()
    with emu.Session(program) as session:
        return [*session.machine.context_for(name).fields, "task"]


def seeds():
    return [json.dumps([number, {}, None]).encode() for number in range(len(_programs()))]


def mutate(data, rng):
    number, fields, mem = _parsed(data)
    if rng.random() < 0.3:
        return json.dumps([number, damage_tree(fields, rng), mem]).encode()
    if rng.random() < 0.1:
        mem = rng.randbytes(rng.choice((0, 3, 24, 60, 600))).decode("latin-1")
    path = ".".join(rng.choices(_field_names(number), k=rng.choice((1, 1, 1, 2, 2, 3))))
    value = rng.choice(rng.choice((_VALUES, EDGES, range(20))))
    return json.dumps([number, fields | {path: value}, mem]).encode()


def check(data):
    number, fields, mem = _parsed(data)
    program, name = _programs()[number]
    with emu.Session(program, engine="python", max_instructions=sandbox.BUDGET) as session:
        session.run(name, ctx=fields, mem=mem and mem.encode("latin-1", "replace"))
        dict(session.context.fields)


def _parsed(data):
    try:
        match shallow(json.loads(data)):
            case [int(number), dict(fields), str() | None as mem]:
                return number % len(_programs()), fields, mem or None
    except (ValueError, RecursionError):
        pass
    return 0, {}, None
