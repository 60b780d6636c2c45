"""What programs send to the user, and what emu notes about them."""

from collections import deque
from collections.abc import Callable
from typing import Any

from emu.ebpf.runtime.invocation import Invocation
from emu.instrument.events import EventSink

MAX_PRINTED_LINES = MAX_KEPT_EFFECTS = 1000
MAX_REPORTED_EVENTS = 20


class Output:
    def __init__(self, run: Invocation, events: EventSink) -> None:
        self._run, self._events = run, events
        self.notes: list[str] = []
        self.printed: list[str] = []  # the first lines of the kernel's trace pipe
        self.effects: deque[dict[str, Any]] = deque(maxlen=MAX_KEPT_EFFECTS)
        self._samples: list[tuple[int, Callable[[], dict[str, Any]]]] = []
        self._lines_printed = self._samples_sent = 0

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def event(self, kind: str, **fields: Any) -> None:
        """It joins the tools' events."""
        if self._events.keeps:
            self._events.event("guest", kind, {"invocation": self._run.reported_index, **fields})

    def record(self, kind: str, **fields: Any) -> None:
        """Something that a program did to the system, such as sending a signal."""
        self.effects.append({"kind": kind, **fields})
        self.event(kind, **fields)

    def print_line(self, text: str) -> None:
        self._lines_printed += 1
        if len(self.printed) < MAX_PRINTED_LINES:
            self.printed.append(text)
        self.event("printk", text=text)

    def sample(self, kind: str, fields: Callable[[], dict[str, Any]]) -> None:
        """An event of a ring buffer or perf event array. It is decoded only to be shown."""
        self._samples_sent += 1
        if self._samples_sent <= MAX_REPORTED_EVENTS:
            self._samples.append((self._run.reported_index, fields))
        if self._events.keeps:
            self.event(kind, **fields())

    def summary(self) -> dict[str, Any]:
        summary = {
            "printk": self.printed,
            "printk_not_shown": self._lines_printed - len(self.printed),
            "map_events": [{"invocation": index, **fields()} for index, fields in self._samples],
            "map_events_not_shown": self._samples_sent - len(self._samples),
        }
        return {name: value for name, value in summary.items() if value}
