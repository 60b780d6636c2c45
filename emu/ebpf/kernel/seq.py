"""The file that iterators write to."""

from __future__ import annotations

from typing import TYPE_CHECKING

from emu.ebpf.errno import EOVERFLOW

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine

MAX_KEPT_SEQ_BYTES = 16 << 20
RECORD_BYTES = 8 * 4096  # Linux's buffer, which one invocation's output must fit


class SeqFile:
    def __init__(self, machine: BpfMachine) -> None:
        self._machine = machine
        self.written = bytearray()
        self._line = b""
        self._invocation, self._used = -1, 0

    def write(self, data: bytes, *, is_text: bool) -> int:
        """Whole lines of text join the printed ones; other data is an event."""
        machine = self._machine
        if self._invocation != machine.invocation:
            self._invocation, self._used = machine.invocation, 0
        self._used += len(data)
        if self._used >= RECORD_BYTES:
            return -EOVERFLOW
        self.written += data[: MAX_KEPT_SEQ_BYTES - len(self.written)]
        if not is_text:
            machine.output("seq_write", data=data)
            return 0
        *lines, self._line = (self._line[-RECORD_BYTES:] + data).split(b"\n")
        for line in lines:
            machine.print_line(line.decode(errors="backslashreplace"))
        return 0
