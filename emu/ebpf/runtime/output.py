"""What programs send to the user, and what emu notes about them."""

from collections import deque
from collections.abc import Callable
from typing import Any

from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Bytes
from emu.instrument.events import EventSink
from emu.jit import Record, compiled, u64

MAX_PRINTED_LINES = MAX_KEPT_EFFECTS = 1000
MAX_REPORTED_EVENTS = 20


class Output(Record):
    """What nobody would see is only counted, with no call into Python."""

    keeps_events: bool
    events_made: u64
    padded: u64  # packets that a snap length had cut
    _lines_printed: u64
    _samples_sent: u64

    def __init__(self, run: Invocation, events: EventSink) -> None:
        self._run, self._events, self.keeps_events = run, events, events.keeps
        self.notes: list[str] = []
        self.printed: list[str] = []  # the first lines of the kernel's trace pipe
        self.effects: deque[dict[str, Any]] = deque(maxlen=MAX_KEPT_EFFECTS)
        self._samples: list[tuple[int, Callable[[], dict[str, Any]]]] = []

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def event(self, kind: str, **fields: Any) -> None:
        """It joins the tools' events."""
        self.events_made += 1
        if self.keeps_events:
            self._events.event("guest", kind, {"invocation": self._run.reported_index, **fields})

    def record(self, kind: str, **fields: Any) -> None:
        """Something that a program did to the system, such as sending a signal."""
        self.effects.append({"kind": kind, **fields})
        self.event(kind, **fields)

    @compiled
    def print_line(self, text: Bytes) -> None:
        self._lines_printed += 1
        if self._lines_printed <= MAX_PRINTED_LINES or self.keeps_events:
            self._show_line(text)

    def _show_line(self, line: Bytes) -> None:
        text = str(line, errors="backslashreplace")
        if len(self.printed) < MAX_PRINTED_LINES:
            self.printed.append(text)
        self.event("printk", text=text)

    @compiled
    def count_sample(self) -> bool:
        """An event of a ring buffer or perf event array. True if `show_sample` must follow."""
        self._samples_sent += 1
        return self._samples_sent <= MAX_REPORTED_EVENTS or self.keeps_events

    def show_sample(self, kind: str, fields: Callable[[], dict[str, Any]]) -> None:
        """It is decoded only to be shown."""
        if self._samples_sent <= MAX_REPORTED_EVENTS:
            self._samples.append((self._run.reported_index, fields))
        if self.keeps_events:
            self.event(kind, **fields())

    def summary(self) -> dict[str, Any]:
        summary = {
            "printk": self.printed,
            "printk_not_shown": self._lines_printed - len(self.printed),
            "map_events": [{"invocation": index, **fields()} for index, fields in self._samples],
            "map_events_not_shown": self._samples_sent - len(self._samples),
            "padded_packets": self.padded,
        }
        return {name: value for name, value in summary.items() if value}
