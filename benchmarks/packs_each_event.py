"""The plain way to trace, as a baseline: a Python callback that packs one msgpack map an event."""

import msgpack

from emu import Arg, IPoint, Tool


class PacksEachEvent(Tool):
    def __init__(self, like: str, path: str):
        self.like, self.file = like, open(path, "wb")  # noqa: SIM115
        self.write, self.pack = self.file.write, msgpack.Packer().pack

    def on_ins(self, ins):
        if self.like == "itrace":
            ins.insert_call(IPoint.BEFORE, self.instruction, Arg.PC)
        elif ins.is_load or ins.is_store:
            access = Arg.MEM_IS_WRITE, Arg.MEM_ADDRESS, Arg.MEM_SIZE, Arg.MEM_VALUE
            ins.insert_call(IPoint.AFTER, self.access, Arg.PC, *access)

    def instruction(self, pc):
        self.write(self.pack({"kind": "ins", "pc": pc}))

    def access(self, pc, is_write, address, size, value):
        event = {
            "kind": "access",
            "pc": pc,
            "is_write": is_write,
            "address": address,
            "size": size,
            "value": value,
        }
        self.write(self.pack(event))

    def finish(self):
        self.file.close()
