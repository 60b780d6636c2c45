"""Finding the type of an event, which its map does not declare."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

from emu.ebpf.maps.base import KeyedMap, Map
from emu.ebpf.runtime.memory import SPACE_MASK, SPACE_SHIFT
from emu.errors import UsageError, unknown_name
from emu.loaders.btf import values as btf_values
from emu.loaders.btf.network import annotated
from emu.loaders.btf.reader import Btf, Kind

# Names that suggest an event, the surest first.
_LIKELY_NAMES = (
    r"(event|evt)(_t)?$",
    r".*(event|evt)",
    r".*(sample|record|msg|message|notif|alert|log|data|meta|info)",
)
_KERNEL_NAMES = r"bpf_|trace_|__|xdp_md$|pt_regs$|.*hdr$"
_MOST_GUESSES_KEPT = 1 << 12


class EventType(NamedTuple):
    btf: Btf
    id: int
    name: str

    @property
    def size(self) -> int:
        return self.btf.size_of(self.id)

    def decode(self, data: bytes) -> Any:
        value = btf_values.decode(self.btf, self.id, data, exact=False)
        if isinstance(value, dict) and value and self.stretches_to(len(data)):
            *_, last = self.btf.members(self.id)
            if isinstance(value.get(last.name), str):  # cut to length, so it may be several strings
                value[last.name] = (
                    data[last.offset :].rstrip(b"\0").decode(errors="backslashreplace")
                )
        return annotated(self.btf, self.id, value)

    @property
    def unlikeliness(self) -> int:
        ranks = (n for n, pattern in enumerate(_LIKELY_NAMES) if re.match(pattern, self.name, re.I))
        return next(ranks, len(_LIKELY_NAMES))

    def stretches_to(self, size: int) -> bool:
        """Whether it ends in an array, of which a program may send as much as it has used."""
        *_, last = self.btf.members(self.id)
        array = self.btf.resolve(last.type_id)
        fits = last.offset <= size and (size < self.size or not array.length)
        return array.kind is Kind.ARRAY and fits


class EventTypes:
    """For one map's events, which may have been copied from a value of one of `maps`."""

    def __init__(self, channel: Map, maps: Iterable[Map] = ()) -> None:
        self._channel, self._maps, self._btf = channel, maps, channel.btf
        self._origin = channel.origin
        self._guesses: dict[tuple[int, int], EventType | None] = {}

    def named(self, name: str) -> EventType:
        bare = name.strip().removeprefix("struct ").removeprefix("union ").strip()
        kinds = (Kind.STRUCT, Kind.UNION, Kind.TYPEDEF, Kind.INT)
        if self._btf and (found := self._btf.find(bare, *kinds)):
            return EventType(self._btf, found.id, bare)
        if self._locals and (found := self._locals.find(bare, *kinds)):
            return EventType(self._locals, found.id, bare)
        known = {each.name for each in (*_structs(self._btf), *_structs(self._locals))}
        raise UsageError(unknown_name("type", bare, known))

    def of(self, size: int, source: int) -> EventType | None:
        question = size, source & SPACE_MASK << SPACE_SHIFT
        if question not in self._guesses:
            if len(self._guesses) > _MOST_GUESSES_KEPT:
                self._guesses.clear()
            self._guesses[question] = self._declared(size, source) or self._guess(size)
        return self._guesses[question]

    def _declared(self, size: int, source: int) -> EventType | None:
        """The struct in the channel's definition, or that of the map which the event lay in."""
        sources = (m for m in self._maps if isinstance(m, KeyedMap) and m.has_value_at(source))
        for map_ in (self._channel, *sources):
            if (btf := map_.btf) and btf.members(type_id := map_.spec.value_type_id):
                found = EventType(btf, type_id, btf[type_id].name)
                is_scratch = len(btf.members(type_id)) == 1
                if map_ is self._channel or (not is_scratch and size <= found.size):
                    return found
        return None

    def _guess(self, size: int) -> EventType | None:
        # A map's own key or value is a poor guess, unless DWARF shows that there is no other.
        candidates = [
            each
            for each in self._own_structs(self._btf)
            if each.name not in self._map_type_names or each.unlikeliness <= 1
        ]
        if not any(each.size == size and each.unlikeliness <= 1 for each in candidates):
            candidates += self._own_structs(self._locals)
        exact = [each for each in candidates if each.size == size]
        if size <= 8:  # may as well be a plain number
            exact = [each for each in exact if each.unlikeliness < len(_LIKELY_NAMES)]
        fitting = exact or [e for e in candidates if e.unlikeliness <= 1 and e.stretches_to(size)]

        def rank(each: EventType) -> tuple[bool, int, bool]:
            like_the_map = each.name.removesuffix("_t") in self._channel.name
            return not like_the_map, each.unlikeliness, each.name in self._map_type_names

        best = min(fitting, key=rank, default=None)
        is_tied = best and any(e.name != best.name and rank(e) == rank(best) for e in fitting)
        return None if is_tied else best

    def _own_structs(self, btf: Btf | None) -> list[EventType]:
        return [
            each
            for each in _structs(btf)
            if each.unlikeliness == 0
            or not (each.name in self._kernel_names or re.match(_KERNEL_NAMES, each.name))
        ]

    @cached_property
    def _locals(self) -> Btf | None:
        from emu.ebpf.maps.dwarf_types import local_types

        return local_types(self._origin.file) if self._origin else None

    @cached_property
    def _map_type_names(self) -> set[str]:
        specs = self._origin.source.maps if self._origin else ()
        ids = (type_id for spec in specs for type_id in (spec.key_type_id, spec.value_type_id))
        return {alias.name for each in ids if self._btf for alias in self._btf.aliases(each)}

    @cached_property
    def _kernel_names(self) -> set[str]:
        """Of the types that CO-RE relocates, and of all that they lead to."""
        relocations = self._origin.source.core_relocations if self._origin else ()
        pending = [each.type_id for each in relocations]
        seen = {0}
        while pending and self._btf:
            if (type_id := pending.pop()) not in seen:
                seen.add(type_id)
                found = self._btf[type_id]
                pending += (found.target, *(member.type_id for member in found.members))
        return {self._btf[type_id].name for type_id in seen} if self._btf else set()


def _structs(btf: Btf | None) -> list[EventType]:
    """Each by its own name, or else by its typedef's."""
    if btf is None:
        return []
    return [
        EventType(btf, each.id, each.name)
        for each in btf.of_kind(Kind.STRUCT, Kind.TYPEDEF)
        if each.name
        and btf.members(each.id)
        and (each.kind is Kind.STRUCT or not btf[each.target].name)
    ]
