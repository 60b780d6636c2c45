"""The file that iterators write to."""

from emu.ebpf.runtime.errno import EOVERFLOW
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.output import Output

MAX_KEPT_SEQ_BYTES = 16 << 20
RECORD_BYTES = 8 * 4096  # Linux's buffer, which one invocation's output must fit


class SeqFile:
    def __init__(self, run: Invocation, output: Output) -> None:
        self._run, self._output = run, output
        self.written = bytearray()
        self._line = b""
        self._invocation, self._used = -1, 0

    def write(self, data: bytes, *, is_text: bool) -> int:
        """Whole lines of text join the printed ones; other data is an event."""
        if self._invocation != self._run.index:
            self._invocation, self._used = self._run.index, 0
        self._used += len(data)
        if self._used >= RECORD_BYTES:
            return -EOVERFLOW
        self.written += data[: MAX_KEPT_SEQ_BYTES - len(self.written)]
        if not is_text:
            self._output.event("seq_write", data=data)
            return 0
        *lines, self._line = (self._line[-RECORD_BYTES:] + data).split(b"\n")
        for line in lines:
            self._output.print_line(line)
        return 0
