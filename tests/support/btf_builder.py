"""Writes BTF record by record, for tables that no compiler would."""

import struct

from emu.loaders.btf.reader import Btf, Kind


class BtfBuilder:
    def __init__(self):
        self.words, self.strings, self.count = [], bytearray(1), 0

    def name(self, text):
        if not text:
            return 0
        self.strings += text.encode() + b"\0"
        return len(self.strings) - len(text) - 1

    def add(self, kind, name="", third=0, *rest, items=0):
        self.words += [self.name(name), kind << 24 | items, third, *rest]
        self.count += 1
        return self.count

    def integer(self, name="int", size=4, bits=None, offset=0):
        return self.add(Kind.INT, name, size, offset << 16 | (bits or size * 8))

    def array(self, element, length):
        return self.add(Kind.ARRAY, "", 0, element, 1, length)

    def struct(self, name, size, members, kind=Kind.STRUCT):
        rest = [word for field, of, at in members for word in (self.name(field), of, at)]
        return self.add(kind, name, size, *rest, items=len(members))

    def data(self):
        size = 4 * len(self.words)
        header = struct.pack("<HBB5I", 0xEB9F, 1, 0, 24, 0, size, size, len(self.strings))
        return header + struct.pack(f"<{len(self.words)}I", *self.words) + self.strings

    def btf(self):
        return Btf(self.data())
