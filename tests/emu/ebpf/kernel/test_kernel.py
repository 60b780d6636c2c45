"""Maps and programs made one at a time, with no object file."""

import bpf_code as b
import pytest
from needs import EXAMPLES

import emu
from emu.ebpf.isa.image import describe_stream
from emu.ebpf.kernel.kernel import Kernel
from emu.ebpf.kernel.objects import load_object
from emu.ebpf.kernel.runner import Inputs
from emu.ebpf.maps.base import ANY, key_at
from emu.ebpf.runtime.code import Code
from emu.ebpf.runtime.invocation import DEFAULT_FRAME
from emu.instrument.events import EventSink
from emu.instrument.guest import Host
from emu.instrument.instrumentation import Instrumentation, Wiring
from emu.instrument.journal import Journal
from emu.loaders.bpf.specs import MapSpec, Reference, Referent
from emu.loaders.capture.packets import PacketBatch

HASH, ARRAY, PROG_ARRAY = 1, 2, 3
LOOKUP, TAIL_CALL = 1, 12


class Stores(emu.Tool):
    def __init__(self):
        self.pcs = []

    def on_ins(self, ins):
        if ins.is_store:
            ins.insert_call(emu.IPoint.BEFORE, self.pcs.append, emu.Arg.PC)


def new_kernel(engine, **tools):
    return Kernel(Host(Instrumentation(Wiring(tools, EventSink(), Journal())), Journal(), engine))


def load(kernel, code, map_):
    """The code's first instruction loads the map."""
    source = describe_stream(code)._replace(references={0: Reference(Referent.MAP, "its")})
    program = kernel.add_program(Code("made", source, is_raw=True))
    kernel.link(program, {"its": map_})
    return program


def run(kernel, program, name="main", frame=b""):
    kernel.enter(kernel.context_for(program, name))
    return kernel.run(Inputs(PacketBatch.of_frame(frame)), keep=True)


def adding(amount):
    """Adds to the value at key 0 in a subprogram, and returns the sum."""
    find = b.wide(1, 0) + b.store_imm(4, 10, -4, 0) + b.copy(2, 10) + b.add(2, -4)
    add = b.load(8, 0, 1) + b.add(0, amount) + b.store(8, 1, 0, 0) + b.EXIT
    return find + b.helper(LOOKUP) + b.copy(1, 0) + b.call(1) + b.EXIT + add


@pytest.mark.parametrize("kind", [HASH, ARRAY])
def test_two_programs_from_bytecode_share_a_map(engine, kind):
    kernel = new_kernel(engine)
    total = kernel.maps.create(MapSpec("total", kind, 4, 8, 1))
    total.update(key_at(0), bytes(8), ANY)
    ones = load(kernel, adding(1), total)
    assert run(kernel, ones).value == 1
    tens = load(kernel, adding(10), total)
    assert [run(kernel, each).value for each in (tens, ones, tens)] == [11, 12, 22]
    assert total.value(key_at(0)) == (22).to_bytes(8, "little")


def test_a_tail_call_reaches_a_later_program_which_tools_watch_too(engine):
    kernel = new_kernel(engine, stores=(stores := Stores()))
    total = kernel.maps.create(MapSpec("total", ARRAY, 4, 8, 1))
    stages = kernel.maps.create(MapSpec("stages", PROG_ARRAY, 4, 4, 1))
    code = b.wide(2, 0) + b.mov(3, 0) + b.helper(TAIL_CALL) + b.mov(0, 99) + b.EXIT
    root = load(kernel, code, stages)
    assert run(kernel, root).value == 99
    stage = load(kernel, adding(7), total)
    assert stages.update(key_at(0), key_at(stage.code.functions["main"].pc), ANY) == 0
    assert run(kernel, root).value == 7
    assert stores.pcs == [len(code) + 2 * 8, len(code) + 11 * 8]


def test_a_fault_in_a_later_program_names_its_instruction(engine):
    kernel = new_kernel(engine)
    empty = kernel.maps.create(MapSpec("empty", HASH, 4, 8, 1))
    load(kernel, adding(1), empty)
    with pytest.raises(emu.Fault, match="NULL") as caught:
        run(kernel, load(kernel, adding(1), empty))
    assert caught.value.call_stack[0].pc == len(adding(1)) + 9 * 8


def test_an_object_runs_the_same_behind_another(engine):
    gateway = emu.load(EXAMPLES / "gateway.bpf.o")
    alone, kernel = emu.Session(gateway).run("gateway"), new_kernel(engine)
    first = load_object(kernel, gateway.code)
    name, *others = first.links.maps
    second = load_object(kernel, gateway.code, shared={name: kernel.maps.by_name[name]})
    found = run(kernel, second, "gateway", DEFAULT_FRAME)
    assert (found.value, found.instructions) == (alone.value, alone.instructions)
    assert second.links.maps[name] == first.links.maps[name]
    assert [*kernel.maps.by_name] == [name, *others, *(f"{other}#2" for other in others)]
