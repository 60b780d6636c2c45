"""A plain, slow account of registers, one instruction at a time, for deadwrites and reglife."""

from collections import Counter

from emu import IPoint, Tool


class Write:
    def __init__(self, pc, register, time):
        self.pc, self.register, self.born, self.last_used = pc, register, time, time
        self.may_be_read = False


class Content:
    """What a register holds from one complete overwrite to the next."""

    def __init__(self):
        self.writes, self.last_read = [], 0


class Reference(Tool):
    def __init__(self):
        self.writes, self.history, self.time = [], [], 0
        self.uses, self.edges = Counter(), Counter()

    def on_image(self, image):
        self.isa = image.architecture
        self.saved = self.isa.saved_registers if self.isa.calls_save_registers else ()
        self.scratch = [name for name in self.isa.registers if name not in self.saved]

    def on_routine(self, routine):
        if self.saved:
            routine.insert_call(IPoint.BEFORE, self.enter)
            routine.insert_call(IPoint.AFTER, self.leave)

    def on_ins(self, ins):
        ins.insert_call(IPoint.BEFORE, self.begin, ins)
        if ins.is_syscall or not ins.is_call:
            ins.insert_call(IPoint.AFTER, self.complete, ins)
        if ins.can_be_taken:
            ins.insert_call(IPoint.TAKEN_BRANCH, self.taken, ins)

    def on_start(self, run):
        self.held = {name: Content() for name in self.isa.registers}
        self.frames, self.running, self.how = [], None, "start"

    def on_end(self, run):
        if run.fault or run.stopped:
            self.read_anything()
        elif self.running and not self.running.is_syscall:  # a shader's last instruction
            self.complete(self.running)

    def begin(self, ins):
        self.time += 1
        self.running = ins
        callers = self.frames[-1][1].values() if self.frames else ()
        own = {r: self.held[r] for r in self.isa.registers if self.held[r] not in callers}
        self.history.append((ins.pc, self.time, own))
        if not (self.saved and ins.is_return):
            for name in ins.reads:
                self.read(name, ins)
        if not ins.known:
            self.read_anything()

    def complete(self, ins):
        for name in set(ins.writes) - {*ins.kills, *ins.reads}:
            self.link(name, ins)
            old = self.held.get(name)
            if self.isa.registers_start_undefined and old and not (old.writes or old.last_read):
                self.forget(name)
        self.forget(*ins.kills, *ins.clobbers)
        for name in ins.writes:
            self.writes.append(Write(ins.pc, name, self.time))
            self.held.setdefault(name, Content()).writes.append(self.writes[-1])
        self.running = None

    def taken(self, ins):
        if not self.saved or ins.is_branch:
            self.complete(ins)
        elif ins.is_call:
            self.how = "tail call" if ins.is_tail_call else "call"

    def enter(self):
        if self.how == "tail call":
            self.forget(*set(self.scratch) - {"r1"})
            self.forget(*(r for r in self.saved if self.held[r] not in self.frames[-1][1].values()))
        elif self.how == "start":
            self.frames.append(("host", {}))
        else:
            if self.how != "call":
                self.forget(*self.scratch)
            self.frames.append((self.how or "host", {name: self.held[name] for name in self.saved}))
        self.how = None

    def leave(self):
        ins, self.running = self.running, None
        if not ins or not (ins.is_return or ins.mnemonic.startswith(("ldabs", "ldind"))):
            return
        self.complete(ins)
        caller, saved = self.frames.pop()
        if caller == "host":
            self.read("r0", ins)
        self.held.update(saved)

    def forget(self, *names):
        self.held.update({name: Content() for name in names})

    def read(self, name, ins):
        content = self.held.setdefault(name, Content())
        content.last_read = self.time
        for write in content.writes:
            write.may_be_read = True
        self.uses[name] += 1
        self.link(name, ins)

    def link(self, name, ins):
        if name in self.isa.registers and (writes := self.held[name].writes):
            writes[-1].last_used = self.time
            self.edges[writes[-1].pc, ins.pc, name] += 1

    def read_anything(self):
        for registers in (self.held, *(saved for _, saved in self.frames)):
            for content in registers.values():
                for write in content.writes:
                    write.may_be_read = True

    def check_deadwrites(self, result):
        """Of a run with `live=1,flags=1`."""
        executed = Counter((w.pc, w.register) for w in self.writes)
        dead = Counter((w.pc, w.register) for w in self.writes if not w.may_be_read)
        found = {(s["pc"], s["register"]): (s["executed"], s["dead"]) for s in result["sites"]}
        assert found == {key: (executed[key], dead[key]) for key in executed}
        assert (result["writes"], result["dead"]) == (executed.total(), dead.total())

    def check_reglife(self, result):
        by_site, by_register, pressures = {}, {name: [] for name in self.isa.registers}, {}
        for write in self.writes:
            if write.register in by_register:
                lifetime = write.last_used - write.born
                by_site.setdefault((write.pc, write.register), []).append(lifetime)
                by_register[write.register].append(lifetime)
        for pc, time, contents in self.history:
            live = {name for name, content in contents.items() if content.last_read >= time}
            shared = sum(live.issuperset(pair) for pair in self.isa.halves)
            pressures.setdefault(pc, []).append(len(live) - shared)

        assert {
            (d["pc"], d["register"]): (d["executed"], d["total_lifetime"], d["max_lifetime"])
            for d in result["definitions"]
        } == {key: (len(lives), sum(lives), max(lives)) for key, lives in by_site.items()}
        assert result["registers"] == {
            name: {
                "definitions": len(lives),
                "uses": self.uses[name],
                "mean_lifetime": sum(lives) / len(lives) if lives else 0,
                "max_lifetime": max(lives, default=0),
            }
            for name, lives in by_register.items()
            if lives or self.uses[name]
        }
        edges = {(e["def"], e["use"], e["register"]): e["count"] for e in result["edges"]}
        assert edges == self.edges
        assert result["pressure"] == [
            {"pc": pc, "max": max(seen), "mean": sum(seen) / len(seen)}
            for pc, seen in sorted(pressures.items())
        ]
        if pressures:
            peak = max(map(max, pressures.values()))
            first = min(pc for pc, seen in pressures.items() if peak in seen)
            assert (result["peak"]["pressure"], result["peak"]["pc"]) == (peak, first)
