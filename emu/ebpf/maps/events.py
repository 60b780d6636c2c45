"""Ring-buffer and perf events on their way to the report, the trace and the user."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from emu.ebpf.maps.buffers import Channel, Event

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine
    from emu.ebpf.maps.event_types import EventTypes

MAX_REPORTED_EVENTS = 20


class EventLog:
    def __init__(self, machine: BpfMachine) -> None:
        self._machine = machine
        self._first: list[tuple[int, Channel, Event]] = []
        self._count = 0

    @cached_property
    def types(self) -> EventTypes:
        from emu.ebpf.maps.event_types import EventTypes

        return EventTypes(self._machine)

    def add(self, channel: Channel, event: Event) -> None:
        self._count += 1
        if self._count <= MAX_REPORTED_EVENTS:
            self._first.append((self._machine.invocation, channel, event))
        if self._machine.host.instrumentation.events.keeps:
            self._machine.output(channel.event_kind, **self._fields(channel, event))

    def summary(self) -> dict[str, Any]:
        shown = [
            {"invocation": invocation, **self._fields(channel, event)}
            for invocation, channel, event in self._first
        ]
        summary: dict[str, Any] = {"map_events": shown} if shown else {}
        if self._count > len(shown):
            summary["map_events_not_shown"] = self._count - len(shown)
        return summary

    def _fields(self, channel: Channel, event: Event) -> dict[str, Any]:
        fields: dict[str, Any] = {"map": channel.name}
        if found := self.types.of(channel, event):
            fields["type"] = found.name
        fields["data"] = found.decode(event.data) if found else event.data
        return fields | {"packet": event.packet} if event.packet else fields
