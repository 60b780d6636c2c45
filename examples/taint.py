from collections import defaultdict

from emu import Arg, IPoint, Tool


class Taint(Tool):
    """Follow packet bytes through registers, memory and map look-ups to branches and verdicts."""

    def __init__(self):
        self.verdicts = defaultdict(set)

    def on_start(self, run):  # `origins` has the packet's offsets behind each register and byte
        self.origins, self.deciding, self.saved = defaultdict(frozenset), set(), []

    def on_routine(self, routine):  # a callee gives back its caller's r6 to r9
        routine.insert_call(IPoint.BEFORE, self.enter, routine.image.saved_registers)
        routine.insert_call(IPoint.AFTER, lambda: self.origins.update(self.saved.pop()))

    def on_ins(self, ins):
        if ins.is_load or ins.is_store:
            ins.insert_call(IPoint.BEFORE, self.access, ins, Arg.MEM_ADDRESS, Arg.MEM_SIZE)
        elif ins.callee == "bpf_map_lookup_elem":
            ins.insert_call(IPoint.BEFORE, self.look_up, Arg.function_arg(0), Arg.function_arg(1))
        elif not ins.is_return:
            ins.insert_call(IPoint.BEFORE, self.compute, ins)

    def of(self, places):
        return frozenset().union(*(self.origins[place] for place in places))

    def enter(self, registers):
        self.saved.append({name: self.origins[name] for name in registers})

    def compute(self, ins):
        if ins.is_conditional:
            self.deciding |= self.of(ins.reads)
        self.origins.update(dict.fromkeys(ins.writes, self.of(ins.reads)))

    def look_up(self, handle, key):
        self.origins["r0"] = self.of(range(key, key + self.locate(handle).map.key.size))

    def access(self, ins, address, size):
        places, at = range(address, address + size), self.locate(address)
        if ins.is_store:
            stored = [f"r{o.register[1:]}" for o in ins.operands if o.kind == "register"]
            self.origins.update(dict.fromkeys(places, self.of(stored)))
        else:
            own = range(at.offset, at.offset + size) if at and at.kind == "packet" else ()
            self.origins.update(dict.fromkeys(ins.writes, self.of([*places, *ins.reads]) | {*own}))

    def on_end(self, run):
        self.verdicts[self.verdict(run) or str(run.value)] |= self.deciding | self.origins["r0"]

    def finish(self):
        return {verdict: sorted(offsets) for verdict, offsets in self.verdicts.items()}
